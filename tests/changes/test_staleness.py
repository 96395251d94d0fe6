import shlex
import shutil

import numpy as np
import pytest
import zarr

import dpmk
from tests.cluster.jobs import assert_refused
from tests.samples import clustered_sets

GRAM = "--gram", "s.gram.zarr"
QUERY = "files/a/p0-0.npy"


def follow(cli, *stage):
    """The stage stops, and works after the command that it gives."""
    refused = cli(*stage, "--json")
    assert refused.code == 1 and "is out of date" in refused.err
    assert cli(*shlex.split(refused.err.splitlines()[-1])[1:]).code == 0
    return cli(*stage)


def test_every_stage_stops_after_a_removal(cli, files):
    assert cli("gram", "--store", "s.zarr").code == 0
    dpmk.remove_sets("s.zarr", groups="p1")
    stages = ["svm"], ["retrieve"], ["retrieve", "--query", "a/p0-0.npy"], ["map"]
    for stage in (*stages, ["learn", "--out", "m"]):
        assert "has lost 4 set(s), such as 'b/p1-1.npy'" in cli(*stage, *GRAM).err
    assert "out of date" in cli("gram", "--store", "s.zarr", "--against", "s.gram.zarr").err
    assert "out of date" in cli("info", "s.gram.zarr").out
    assert dpmk.open_gram("s.gram.zarr").shape == (24, 24)


@pytest.mark.parametrize(
    "flags",
    [
        ("--kernel", "pmk", "--levels", 3, "--weights", "1,0.2,0.1", "--no-normalize"),
        ("--top-k", 3, "--rerank", "matching", "--trees", 2, "--kernel", "auto"),
    ],
)
def test_the_command_that_is_given_brings_it_up_to_date(cli, files, flags):
    assert cli("gram", "--store", "s.zarr", "--out", "my result", *flags).code == 0
    zarr.open_array("s.zarr/labels", mode="r+")[0] = "c"
    assert follow(cli, "retrieve", "--gram", "my result").code == 0


def test_an_open_index_notices_a_removal(cli, files):
    index = dpmk.build_index("s.zarr", kernel=dpmk.DAPMK(), n_bits=0)
    assert index.ids[index.search(QUERY, 1).positions] == "a/p0-0.npy"
    dpmk.remove_sets("s.zarr", "a/p0-0.npy")
    with pytest.raises(dpmk.StaleError):
        index.search(QUERY)
    assert dpmk.open_index(index.location, allow_stale=True).search(QUERY).scores.max() == 1
    assert (
        "a/p0-0" not in follow(cli, "search", "--index", index.location, QUERY).out.split("Next")[0]
    )


def test_each_store_of_an_index_updates_its_own_sets(tmp_path):
    sets = clustered_sets(30)
    first, second = (
        dpmk.write_store(tmp_path / n, own) for n, own in [("a", sets[:10]), ("b", sets[10:20])]
    )
    index = dpmk.build_index(first, tmp_path / "i", dpmk.DAPMK(), n_bits=64)
    dpmk.build_index(second, index.location, append=True)
    dpmk.remove_sets(first, 4)
    dpmk.remove_sets(second, 5)
    dpmk.write_store(first.location, sets[20:], append=True)
    for store in (first, second):
        with pytest.raises(dpmk.StaleError, match=store.location.address):
            dpmk.open_index(index.location).search(sets)
        updated = dpmk.build_index(store.location, index.location, append=store is second)
    kept = [number for number in range(30) if number not in (4, 15)]
    found = updated.search([sets[number] for number in kept], 1, rerank="matching")
    assert updated.ids[found.positions[:, 0]].tolist() == kept and len(updated) == 28


def test_a_rectangular_result_follows_the_run_of_its_columns(cli, files):
    dpmk.compute_gram("s.zarr")
    new = dpmk.write_store("new.zarr", clustered_sets(6, seed=3), labels=list("abcabc"))
    stage = "retrieve", "--gram", dpmk.compute_gram(new, against="s.gram.zarr").location
    dpmk.remove_sets("s.zarr", "a/p0-0.npy")
    assert "s.gram.zarr has changed" in follow(cli, *stage).err
    assert follow(cli, *stage).code == 0


def test_growth_and_copies_are_not_stale(cli, files, tmp_path):
    dpmk.compute_gram("s.zarr")
    for name in ("both/s.zarr", "both/s.gram.zarr", "alone/s.gram.zarr"):
        shutil.copytree(name.partition("/")[2], name)
    np.save(files / "a/p0-99.npy", np.ones((2, 6), np.float32))
    dpmk.ingest_files("files", "s.zarr", sync=True)
    grown = cli("retrieve", *GRAM)
    assert grown.code == 0 and "lacks 1 newer set(s)" in grown.err

    dpmk.remove_sets("s.zarr", "a/p0-0.npy")
    alone, both = (cli("retrieve", "--gram", f"{name}/s.gram.zarr") for name in ("alone", "both"))
    assert (alone.code, both.code) == (0, 0)
    assert "is a copy" in alone.err and "is a copy" not in both.err
    dpmk.remove_sets("both/s.zarr", "a/p3-3.npy")
    assert follow(cli, "retrieve", "--gram", "both/s.gram.zarr").code == 0


def test_another_store_does_not_take_over_a_result(cli, files, tmp_path):
    store, out = dpmk.open_store("s.zarr"), dpmk.compute_gram("s.zarr").location
    dpmk.write_store("part.zarr", store[1:])
    command = "gram", "--store", "part.zarr", "--out", out
    assert_refused(cli(*command), "computed from", "--overwrite")
    shutil.rmtree("s.zarr")  # so it has only moved
    assert cli(*command, "--json").json["pairs_matched"] == 0
