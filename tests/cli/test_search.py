import csv

import numpy as np
import pytest

import dpmk
from tests.samples import clustered_sets

SETS = clustered_sets(140)
IDS = ["=1+1", "bell\a", *(f"set {n}" for n in range(2, 140))]
SMALL = "--components", 3, "--projections", 2, "--bits", 1024


@pytest.fixture
def built(cli):
    dpmk.write_store("sets.zarr", SETS, ids=IDS, labels=[f"class {n % 3}" for n in range(140)])
    dpmk.write_store("queries.zarr", SETS[:2], ids=["first", "second"])
    return cli("index", "--store", "sets.zarr", "--out", "index.zarr", *SMALL, "--json").json


def search(cli, *arguments):
    return cli("search", "--index", "index.zarr", *arguments)


def test_an_index_reports_its_recall_and_search_says_what_ran(cli, built):
    assert (built["n_sets"], built["n_added"]) == (140, 140)
    assert cli("info", "index.zarr", "--verify", "--json").json["recall"] == built["recall"] > 0.9
    for method, ran in (("auto", "exact"), ("exact", "exact"), ("hash", "hash")):
        found = search(
            cli, "--store", "queries.zarr", "--top", 3, "--method", method, "--json"
        ).json
        assert found["method"] == ran
        first = found["results"][0]
        assert (first["query"], first["ids"][0], first["scores"][0]) == ("first", "=1+1", 1)
        assert first["labels"] == ["class 0"] * 3


def test_users_text_stays_text_on_the_screen_and_in_the_table(cli, built):
    shown = search(cli, "--store", "queries.zarr", "--method", "hash", "--candidates", 0.25).out
    assert "bell\\x07" in shown
    assert "reranking 35 of 140 sets" in shown
    assert search(cli, "--store", "queries.zarr", "--top", 2, "--out", "found.csv").code == 0
    with open("found.csv") as table:
        rows = list(csv.reader(table))
    assert rows[:2] == [
        ["query", "rank", "id", "score", "label"],
        ["first", "1", "'=1+1", "1.0", "class 0"],
    ]
    assert len(rows) == 5


def test_query_files_are_read_as_the_indexed_ones_were(cli, tmp_path):
    def write(name, sets):
        rows = [f"{y};bag {n};{x}" for n, one in enumerate(sets) for x, y in one[:, :2]]
        (tmp_path / name).write_text("\n".join(["y;name;x", *rows]))

    write("sets.csv", SETS[3:20])
    write("new.csv", SETS[9:10])
    assert cli("ingest", "sets.csv", "--id-column", "name", "--store", "sets.zarr").code == 0
    assert "17 (17 added)" in cli("index", "--store", "sets.zarr", "--out", "index.zarr").out
    best = search(cli, "new.csv", "--top", 1, "--json").json["results"][0]
    assert (best["ids"], best["scores"]) == (["bag 6"], [1])
    assert "Choose another path" in search(cli, "new.csv", "--out", "new.csv").err


def test_mistakes_get_a_message(cli, built):
    dpmk.write_store("flat.zarr", [np.ones((3, 2))])
    for arguments, message in (
        ((), "either as files or with --store"),
        (("--store", "missing.zarr"), "no feature store"),
        (("missing.npy",), "missing.npy"),
        (("--store", "flat.zarr"), "dimension 2"),
        (("--store", "queries.zarr", "--top", 0), "neighbours"),
        (("--store", "queries.zarr", "--out", "index.zarr/x.csv"), "would change the input"),
    ):
        outcome = search(cli, *arguments)
        assert outcome.code == 1
        assert message in outcome.err
    assert "Expected a" in cli("search", "--index", "sets.zarr", "--store", "sets.zarr").err


def test_a_query_file_that_needs_options_is_sent_to_ingest(cli, built, tmp_path):
    (tmp_path / "q.csv").write_text("name,x\na,1\n")
    error = search(cli, "q.csv").err
    assert "Name it in --id-column" in error
    assert "belong to `dpmk ingest`" in error
