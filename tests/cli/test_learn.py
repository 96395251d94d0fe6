import pytest

import dpmk
from tests.search.samples import KERNEL, distracted_sets

SETS, CLASSES = distracted_sets(160)
IDS = [f"set {n}" for n in range(160)]


@pytest.fixture(scope="module")
def gram(tmp_path_factory):
    store = dpmk.write_store(tmp_path_factory.mktemp("learn") / "s", SETS, ids=IDS, labels=CLASSES)
    return dpmk.compute_gram(store, kernel=KERNEL)


def test_a_metric_from_half_the_labels_serves_every_stage(cli, gram):
    learned = cli(
        "learn", "--gram", gram.location, "--out", "m.zarr", "--holdout", 0.5, "--json"
    ).json
    assert (learned["n_basis"], learned["n_held_out"]) == (80, 80)
    assert learned["held_out_after"] > learned["held_out_before"]
    plain = cli("retrieve", "--gram", gram.location, "--json").json
    better = cli("retrieve", "--gram", gram.location, "--metric", "m.zarr", "--json").json
    assert better["map"] > plain["map"] + 0.1
    store = gram.header["store"]
    assert cli("index", "--store", store, "--out", "i.zarr", "--metric", "m.zarr").code == 0
    outcome = cli("search", "--index", "i.zarr", "--store", store, "--json")
    assert sum(result["seen_by_metric"] for result in outcome.json["results"]) == 80
    assert "labels of 80 queries" in outcome.err


def test_labels_and_pairs_come_from_tables(cli, gram, tmp_path):
    labels = [f"{IDS[n]},{CLASSES[n]}" for n in range(50)]
    (tmp_path / "labels.csv").write_text("\n".join(["id,label", *labels]))
    shown = cli("learn", "--gram", gram.location, "--out", "a", "--labels", "labels.csv").out
    assert "50 in the basis" in shown
    pairs = [f"{IDS[a]};{IDS[b]};{int((a - b) % 4 == 0)}" for a in range(30) for b in range(a)]
    for out, header in (("b", []), ("c", ["one;other;similar"])):
        (tmp_path / "pairs.csv").write_text("\n".join(header + pairs))
        learned = cli(
            "learn", "--gram", gram.location, "--out", out, "--pairs", "pairs.csv", "--json"
        )
        assert learned.json["n_basis"] == 30
    assert (
        "none.csv" in cli("learn", "--gram", gram.location, "--out", "d", "--pairs", "none.csv").err
    )
