"""Whatever file of a result is lost or spoiled, no wrong value is read, and a run mends it."""

import shutil

import numpy as np
import pytest

import dpmk
from dpmk.storage.files.arrays import write_array
from dpmk.storage.files.location import Location
from tests.cluster.jobs import (
    GRAM,
    MORE_SETS,
    N_TILES,
    SETS,
    assert_matrix,
    assert_neighbours,
    assert_refused,
    contents,
    expected,
    tiles,
)
from tests.samples import flip_a_bit


def delete(file):
    file.unlink()


def truncate(file):
    file.write_bytes(b"")


def test_a_deleted_chunk_is_refused_and_costs_one_tile(cli, out):
    (out / "gram/c/1/3").unlink()
    with pytest.raises(dpmk.DamagedError, match="1 missing"):
        dpmk.open_gram(out)
    assert tiles(cli(*GRAM)) == (1, N_TILES - 1)
    assert_matrix(out, expected())


@pytest.mark.parametrize("spoil", [flip_a_bit, truncate])
def test_a_rerun_finds_a_spoiled_chunk_by_itself_and_it_costs_one_tile(cli, out, spoil):
    spoil(out / "gram/c/4/0")
    before = contents(out)
    with pytest.raises(dpmk.DamagedError, match="checksum"):
        dpmk.open_gram(out).to_numpy()
    assert contents(out) == before
    assert tiles(cli(*GRAM)) == (1, N_TILES - 1)
    assert_matrix(out, expected())


@pytest.mark.parametrize("spoil", [flip_a_bit, delete, truncate])
def test_verify_finds_all_damage_and_the_next_run_mends_it(cli, out, spoil):
    whole = contents(out, but="zarr.json")
    first, second = sorted(path.name for path in out.glob("signatures/*/"))[:2]
    spoiled = [f"signatures/{first}/c/0", f"signatures/{second}/zarr.json", "gram/zarr.json"]
    spoiled += ["gram/c/2/0", "gram/c/2/1", "ids/c/0", "grids/*/weights/c/0"]
    for pattern in spoiled:
        spoil(next(out.glob(pattern)))
    assert len(dpmk.verify(out)) == len(spoiled)
    assert tiles(cli(*GRAM)) == (2, N_TILES - 2)
    assert contents(out, but="zarr.json") == whole


def test_corrupt_set_hashes_are_mended_and_hide_no_change(cli, store, out):
    flip_a_bit(out / "sets/hashes/c/0")
    assert len(dpmk.verify(out)) == 1
    dpmk.write_store("changed.zarr", SETS[::-1])
    assert_refused(cli("gram", "--store", "changed.zarr", "--out", out), "was computed from")
    assert tiles(cli(*GRAM)) == (0, N_TILES)
    assert dpmk.verify(out) == []


def test_ids_that_a_killed_run_half_replaced_are_refused(out):
    write_array(Location.of("other-ids"), np.arange(len(SETS)) / 2)
    shutil.copy("other-ids/c/0", out / "ids/c/0")  # floats, under the integers' metadata
    with pytest.raises(dpmk.DamagedError, match="ids"):
        dpmk.open_gram(out)


def test_growth_mends_a_chunk_that_was_cut_short(cli, store, out):
    truncate(out / "gram/c/1/0")
    dpmk.write_store(store, MORE_SETS, append=True)
    assert tiles(cli(*GRAM)) == (12, 9)
    assert_matrix(out, expected(SETS + MORE_SETS))


def test_growth_mends_the_signatures_that_it_finds_corrupt(cli, store, out):
    for file in out.glob("signatures/*/c/0"):
        flip_a_bit(file)
    dpmk.write_store(store, MORE_SETS, append=True)
    assert tiles(cli(*GRAM)) == (11, 10)
    assert_matrix(out, expected(SETS + MORE_SETS))


def test_a_run_against_corrupt_signatures_names_the_job_to_mend(cli, out):
    flip_a_bit(next(out.glob("signatures/*/c/0")))
    assert_refused(cli(*GRAM, "--against", out), str(out), "mend")
    assert tiles(cli(*GRAM)) == (0, N_TILES)
    assert_matrix(cli(*GRAM, "--against", out).json["out"], expected())


def test_corrupt_neighbours_are_refused_and_computed_again(cli, store):
    path = store.with_name("features.top3.zarr")
    assert cli(*GRAM, "--top-k", 3).code == 0
    flip_a_bit(path / "scores/c/0/0")
    with pytest.raises(dpmk.DamagedError):
        dpmk.open_neighbours(path)
    assert len(dpmk.verify(path)) == 1
    assert tiles(cli(*GRAM, "--top-k", 3)) == (N_TILES, 0)
    assert_neighbours(path, expected(), 3)


def test_corrupt_features_end_the_job_clearly(cli, store):
    flip_a_bit(store / "features/c/0/0")
    assert_refused(cli(*GRAM), "features.zarr")


def test_a_chunk_lost_during_the_run_is_written_again(store, tmp_path):
    def lose_a_row(stage, done, total):
        if (stage, done) == ("tiles", total) and not lost:
            lost.append(shutil.rmtree(tmp_path / "out/gram/c/0"))

    lost = []
    gram = dpmk.compute_gram(store, "out", tile_size=8, progress=lose_a_row)
    assert gram.report.tiles_computed == N_TILES + 5
    assert_matrix(gram, expected())
