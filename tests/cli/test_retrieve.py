import csv
import shlex
from pathlib import Path

import numpy as np
import pytest

import dpmk
from dpmk.evaluate.retrieval.scoring import evaluate_retrieval
from tests.evaluate.stores import gram_with_values, small_kernel, write_noisy_store


@pytest.fixture(scope="module")
def grams(tmp_path_factory):
    """The paths of a labelled Gram, and of one with neither labels nor ids."""
    folder = tmp_path_factory.mktemp("retrieve")
    bare = write_noisy_store(folder / "bare.zarr", 30, seed=1, ids=None, labels=None)
    stores = write_noisy_store(folder / "named.zarr", 30), bare
    return [dpmk.compute_gram(store, kernel=small_kernel()).location for store in stores]


def test_scores_are_printed_as_json_and_as_text(cli, grams):
    expected = evaluate_retrieval(grams[0], ks=[3])
    result = cli("retrieve", "--gram", grams[0], "--top", 3, "--json").json
    assert (result["map"], result["precision_at"]["3"]) == (expected.map, expected.precision_at[3])
    assert list(result["per_class"]) == ["ant", "bee", "cow"]
    assert result["interval"]["map"] == pytest.approx(expected.interval["map"])
    for name in ("baseline", "chance"):
        assert result[name]["precision_at"]["3"] == getattr(expected, name)["precision_at"][3]
    shown = (
        expected.map,
        *expected.interval["map"],
        expected.baseline["map"],
        expected.chance["map"],
    )
    line = "Mean average precision {:.3f} {:.3f} to {:.3f} {:.3f} {:.3f}".format(*shown)
    assert line in " ".join(cli("retrieve", "--gram", grams[0]).out.split())


def test_the_own_group_is_left_out_unless_asked_for(cli, grams):
    Path("y.csv").write_text(
        "id,label,group\n" + "\n".join(f"{i},{i % 3},{i % 6}" for i in range(30))
    )
    command = "retrieve", "--gram", grams[1], "--labels", "y.csv"
    for flags, n_right, n_all in [
        ((), 5, 25),
        (("--other-groups",), 5, 25),
        (("--own-group",), 9, 29),
    ]:
        result = cli(*command, *flags, "--json").json
        assert result["chance"]["precision_at"]["1"] == pytest.approx(n_right / n_all)
        assert (result["other_groups"], len(result["per_group"])) == (n_all == 25, 6)
        assert ("left out" in cli(*command, *flags).out) == (n_all == 25)
    assert (
        "give --own-group"
        in cli(*command, "--label-column", "group", "--group-column", "group").err
    )
    assert cli("retrieve", "--gram", grams[0], "--other-groups").code == 0


@pytest.mark.parametrize(("flags", "count"), [(["--expand"], 5), (["--expand-by", 2], 2)])
def test_scores_and_listings_are_expanded(cli, grams, flags, count):
    result = cli("retrieve", *flags, "--gram", grams[0], "--out", "n.csv", "--json").json
    assert result["map"] == evaluate_retrieval(grams[0], expand=count).map
    expected = dpmk.rank_neighbours(grams[0], "s0-0", expand=count).scores[0]
    listed = cli("retrieve", *flags, "--gram", grams[0], "--query", "s0-0", "--json").json
    exported = list(csv.DictReader(Path("n.csv").read_text().splitlines()))[:10]
    for rows in (listed["neighbours"], exported):
        assert [float(row["score"]) for row in rows] == pytest.approx(expected)


def test_where_pooling_wins_a_better_command_is_named(cli):
    store, new = write_noisy_store("my sets.zarr", 60), write_noisy_store("new.zarr", 30, seed=1)
    gram = dpmk.compute_gram(store, kernel=small_kernel())
    Path("my sets.auto.gram.zarr").mkdir()
    out = "my sets.auto2.gram.zarr"
    better = ["dpmk", "gram", "--store", str(store.location), "--kernel", "auto", "--out", out]
    result = cli("retrieve", "--gram", gram.location, "--json").json
    assert result["baseline"]["map"] > result["map"]
    assert shlex.split(result["advice"]) == better
    assert result["advice"] in cli("retrieve", "--gram", gram.location).out
    lists = dpmk.compute_neighbours(new, against=gram, k=20)
    advice = shlex.split(cli("retrieve", "--gram", lists.location, "--json").json["advice"])
    then = ["&&", "dpmk", "gram", "--store", str(new.location), "--against", out]
    assert advice == [*better, *then, "--out", "new.against-auto.neighbours.zarr", "--top-k", "20"]


def test_where_the_kernel_wins_there_is_no_advice(cli):
    labels = np.arange(30) % 3
    gram = gram_with_values(Path(), labels[:, None] == labels, labels)
    assert cli("retrieve", "--gram", gram.location, "--json").json["advice"] is None
    assert "higher" not in cli("retrieve", "--gram", gram.location).out


def test_a_query_is_found_by_a_numeric_id(cli, grams):
    scores = dpmk.open_gram(grams[1]).to_numpy()[7]
    result = cli("retrieve", "--gram", grams[1], "--query", 7, "--top", 2, "--json").json
    assert [found["id"] for found in result["neighbours"]] == (-scores).argsort()[1:3].tolist()
    assert (
        len(cli("retrieve", "--gram", grams[1], "--query", 7).out.split("\n\n")[0].splitlines())
        == 11
    )


def test_neighbours_are_exported_without_labels_but_scores_need_them(cli, grams):
    assert cli("retrieve", "--gram", grams[1], "--out", "n.csv", "--top", 4).code == 0
    assert len(list(csv.DictReader(Path("n.csv").read_text().splitlines()))) == 120
    assert "--labels" in cli("retrieve", "--gram", grams[1]).err
    Path("y.csv").write_text("\n".join(f"{i},{i % 3}" for i in range(30)))
    result = cli("retrieve", "--gram", grams[1], "--labels", "y.csv", "--json").json
    assert result["map"] == evaluate_retrieval(grams[1], [0, 1, 2] * 10).map


def test_several_grams_share_a_table_and_a_plot(cli, grams):
    both = "retrieve", "--gram", grams[0], "--gram", grams[0]
    assert len(cli(*both, "--plot", "p.png", "--json").json["results"]) == 2
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    table = cli(*both).out.split("\n\n")[1].splitlines()
    assert [line.split()[0] for line in table] == ["Gram", *["named", "95%", "mean", "chance"] * 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--query", "nobody"], "has no set 'nobody'"),
        (["--top", 0], "whole number"),
        (["--plot", "p.bmp"], "must end in"),
        (["--plot", "p.png", "--matrix-plot", "p.png"], "same path"),
        (["--query", "s0-1", "--plot", "p.png"], "came from images"),
        (["--labels", "y.csv", "--out", "y.csv"], "would change the input"),
        (["--labels", "missing.csv"], "missing.csv"),
        (["--label-column", "y"], "--labels"),
        (["--other-groups", "--query", "s0-1"], "belongs to scoring"),
        (["--expand-by", -1], "whole number"),
    ],
)
def test_mistakes_are_named_and_write_nothing(cli, grams, arguments, message):
    Path("y.csv").write_text("s0-0,a")
    outcome = cli("retrieve", "--gram", grams[0], *arguments)
    assert outcome.code == 1 and message in outcome.err
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("y.csv", "s0-0,a")]
