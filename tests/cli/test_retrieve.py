import csv
from pathlib import Path

import pytest

import dpmk
from dpmk.evaluate.retrieval.scoring import evaluate_retrieval
from tests.evaluate.stores import small_kernel, write_noisy_store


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
    assert f"Mean average precision  {expected.map:.3f}" in cli("retrieve", "--gram", grams[0]).out


def test_a_query_is_found_by_a_numeric_id(cli, grams):
    scores = dpmk.open_gram(grams[1]).to_numpy()[7]
    result = cli("retrieve", "--gram", grams[1], "--query", 7, "--top", 2, "--json").json
    assert [found["id"] for found in result["neighbours"]] == (-scores).argsort()[1:3].tolist()
    assert len(cli("retrieve", "--gram", grams[1], "--query", 7).out.splitlines()) == 11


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
    assert [line.split()[0] for line in cli(*both).out.splitlines()] == ["Gram", "named", "named"]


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
        (["--other-groups"], "no groups"),
    ],
)
def test_mistakes_are_named_and_write_nothing(cli, grams, arguments, message):
    Path("y.csv").write_text("s0-0,a")
    outcome = cli("retrieve", "--gram", grams[0], *arguments)
    assert outcome.code == 1 and message in outcome.err
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("y.csv", "s0-0,a")]
