"""The job on a local cluster: one matrix however it is cut, and what a second run does."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

import dpmk
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.header import write_header
from tests.cluster.jobs import (
    GRAM,
    MORE_SETS,
    N_SETS,
    N_TILES,
    OUT,
    SETS,
    assert_matrix,
    assert_refused,
    contents,
    expected,
    tiles,
)
from tests.samples import labels_of


def plain_store(path, sets, chunk_rows=1000, zarr_format=3, **columns):
    group = zarr.open_group(Path(path), mode="w", zarr_format=zarr_format)
    features = np.concatenate(sets)
    group.create_array("features", data=features, chunks=(chunk_rows, features.shape[1]))
    for name, values in {"offsets": np.cumsum([0, *map(len, sets)]), **columns}.items():
        group.create_array(name, data=np.array(values))
    return path


@pytest.mark.parametrize(
    ("chunk_rows", "zarr_format", "tile_size", "workers"),
    [(7, 3, 5, 3), (100, 2, 13, 2), (10_000, 3, None, 1), (64, 3, 1000, 4)],
)
def test_the_matrix_is_the_estimators_however_it_is_cut(
    tmp_path, chunk_rows, zarr_format, tile_size, workers
):
    store = plain_store(tmp_path / "plain.zarr", SETS, chunk_rows, zarr_format)
    cluster = dpmk.ClusterSettings(workers=workers)
    matrix = dpmk.compute_gram(store, client=cluster, tile_size=tile_size).to_numpy()
    np.testing.assert_array_equal(matrix, dpmk.DAPMK().fit_transform(SETS).astype(np.float32))
    np.testing.assert_array_equal(matrix, matrix.T)


def test_tiles_of_several_chunks_give_the_same_matrix_and_grow(tmp_path):
    sets = list(np.random.default_rng(0).normal(size=(1700, 2, 3)))
    kernel = dpmk.DAPMK(n_components=2, n_projections=2)
    store = dpmk.write_store(tmp_path / "many.zarr", sets[:1100])
    gram = dpmk.compute_gram(store, kernel=kernel, tile_size=1024)
    np.testing.assert_array_equal(gram.to_numpy(), kernel.fit_transform(store).astype(np.float32))

    store = dpmk.write_store(store.location, sets[1100:], append=True)
    gram = dpmk.compute_gram(store, kernel=kernel, tile_size=1024)
    assert (gram.report.tiles_computed, gram.report.tiles_reused) == (2, 1)
    fresh = dpmk.DAPMK(grids=gram.grids).fit_transform(sets)
    np.testing.assert_array_equal(gram.to_numpy(), fresh.astype(np.float32))


@pytest.mark.parametrize(
    "sets",
    [
        [SETS[0]],
        [np.empty((0, 3))] * 3,
        [features[:1, :1].astype(np.float16) for features in SETS[:9]],
        [features > 0 for features in SETS[:9]],
        [(features * 1000).astype(np.int64) for features in SETS[:9]],
    ],
    ids=["one set", "all empty", "one half each", "boolean", "integer"],
)
def test_unusual_sets_are_ordinary_input(tmp_path, sets):
    gram = dpmk.compute_gram(dpmk.write_store(tmp_path / "sets.zarr", sets), tile_size=4)
    matrix = dpmk.DAPMK().fit_transform(sets).astype(np.float32)
    np.testing.assert_array_equal(gram.to_numpy(), matrix)


def test_a_finished_job_computes_and_changes_nothing(cli, out):
    before = contents(out, but="zarr.json")  # which records where the store is now
    again = cli(*GRAM)
    assert (tiles(again), again.json["signatures_computed"]) == ((0, N_TILES), 0)
    assert contents(out, but="zarr.json") == before


def test_changed_labels_cost_no_tile(cli, store, out):
    ids, groups = [f"set {i}" for i in range(N_SETS)], np.arange(N_SETS) // 2
    dpmk.write_store(store, SETS, ids, labels_of(N_SETS), groups, overwrite=True)
    assert tiles(cli(*GRAM)) == (0, N_TILES)
    gram = dpmk.open_gram(out)
    assert gram.ids.tolist() == ids
    np.testing.assert_array_equal([gram.labels, gram.groups], [labels_of(N_SETS), groups])

    dpmk.write_store(store, SETS, overwrite=True)
    assert tiles(cli(*GRAM)) == (0, N_TILES)
    assert dpmk.open_gram(out).labels is None


def test_one_value_edited_in_place_is_noticed(cli, store, out):
    features = zarr.open_array(store / "features", mode="r+")
    row = sum(map(len, SETS[:20]))
    features[row, 0] = np.nextafter(features[row, 0], np.float32(np.inf))
    assert "has other features for 1 set(s), such as 20" in cli("retrieve", "--gram", out).err
    assert cli(*GRAM).json["pairs_matched"] == len(SETS)
    assert_matrix(out, expected(dpmk.open_store(store)))

    assert tiles(cli(*GRAM, "--overwrite")) == (N_TILES, 0)
    assert_matrix(out, dpmk.DAPMK().fit_transform(dpmk.open_store(store)).astype(np.float32))


@pytest.mark.parametrize(
    ("sets", "n_new"),
    [
        (SETS[:-1], 0),
        ([SETS[1], SETS[0], *SETS[2:]], 0),
        ([SETS[n] for n in np.random.default_rng(0).permutation(36)], 0),
        ([*SETS[:-1], SETS[-1][:-1], *MORE_SETS], 8),
        ([-features for features in SETS], 35),
    ],
    ids=["fewer", "swapped", "shuffled", "changed and grown", "all changed"],
)
def test_other_sets_are_never_mixed_with_old_tiles(cli, store, out, sets, n_new):
    dpmk.write_store(store, sets, overwrite=True)
    assert cli(*GRAM).json["sets_added"] == n_new
    assert_matrix(out, expected(sets))
    assert dpmk.verify(out) == []


@pytest.mark.parametrize(
    ("flags", "change"),
    [
        (["--levels", 5], "--levels was 6 and is now 5"),
        (["--kernel", "pmk"], "--kernel was dapmk and is now pmk"),
        (["--finest-side", 2, "--projections", 3], "--finest-side was auto and is now 2.0"),
        (["--no-normalize"], "--normalize was True and is now False"),
        (["--top-k", 3], "--top-k was unset and is now 3"),
    ],
)
def test_other_parameters_are_never_mixed_with_old_tiles(cli, out, flags, change):
    before = contents(out)
    assert_refused(cli(*GRAM, "--out", out, *flags), change, "--overwrite")
    assert contents(out) == before


def test_other_grids_with_the_same_parameters_are_refused(store, out):
    with pytest.raises(dpmk.StoreError, match="the grids have changed"):
        dpmk.compute_gram(store, kernel=dpmk.DAPMK().fit(MORE_SETS).grids_)


def test_tiles_that_lost_their_plan_are_not_adopted_by_another(cli, out):
    write_header(Location.of(out), {"kind": "gram", "finished": None})
    assert_refused(cli(*GRAM, "--seed", 1), "damaged", "--overwrite")
    assert cli(*GRAM, "--seed", 1, "--overwrite").code == 0
    assert_matrix(out, expected(seed=1))


def test_growth_computes_only_new_rows_and_columns(cli, store, out):
    untouched = [out / f"gram/c/{row}/{column}" for row in range(4) for column in range(4)]
    written = [chunk.stat().st_ino for chunk in untouched]
    dpmk.write_store(store, MORE_SETS, append=True)

    grown = cli(*GRAM)
    assert tiles(grown) == (11, 10)
    assert grown.json["signatures_computed"] == 6  # the empty set is known
    assert [chunk.stat().st_ino for chunk in untouched] == written
    assert_matrix(out, expected(SETS + MORE_SETS))
    assert dpmk.verify(out) == []

    assert cli(*GRAM, "--grids", out, "--out", "fresh.zarr").code == 0
    assert_matrix("fresh.zarr", expected(SETS + MORE_SETS))


def spoiled(value):
    sets = [features.astype(np.float64) for features in SETS]
    sets[33][1, 2] = value
    return sets


@pytest.mark.parametrize(
    ("sets", "columns", "message"),
    [
        (spoiled(np.nan), {}, "set 33 of {}, row 1"),
        (spoiled(-np.inf), {}, "set 33 of {}, row 1"),
        (spoiled(1e200), {}, "set 33 of {}, row 1"),
        (SETS[:2], {"offsets": [0, 9, 3]}, "offsets of {} go backwards"),
        (SETS[:2], {"offsets": [0, 1, 2]}, "offsets of {} run from 0 to 2"),
        (SETS[:2], {"ids": [7, 7]}, "of {} share the id 7"),
        (SETS[2:3], {"offsets": [0]}, "{} holds no sets"),
    ],
    ids=["nan", "infinite", "huge", "backwards", "short", "same ids", "no sets"],
)
def test_bad_input_is_named_and_leaves_nothing(cli, sets, columns, message):
    path = Path(plain_store("features.zarr", sets, **columns)).resolve()
    assert_refused(cli(*GRAM), message.format(path))
    assert os.listdir() == ["features.zarr"]


@pytest.mark.parametrize("flags", [(), ("--overwrite",)], ids=["growth", "overwrite"])
def test_bad_input_leaves_the_old_matrix(cli, store, out, flags):
    plain_store(store, [*SETS, np.full((1, 6), np.nan, np.float32)])
    assert_refused(cli(*GRAM, *flags), "set 36", "NaN")
    assert_matrix(out, expected())
    assert sorted(os.listdir()) == [OUT, "features.zarr"]


def test_bad_input_that_only_a_worker_sees_leaves_a_given_folder_empty(cli, out):
    plain_store("bad.zarr", spoiled(np.nan))
    os.mkdir("mine")
    for place in ("mine", "new.zarr"):
        assert_refused(cli("gram", "--store", "bad.zarr", "--grids", out, "--out", place), "NaN")
    assert os.listdir("mine") == []
    assert not os.path.exists("new.zarr")


@pytest.mark.parametrize("flags", [(), ("--overwrite",)], ids=["plain", "overwrite"])
def test_a_place_that_is_not_a_jobs_own_is_never_emptied(cli, store, tmp_path, flags):
    Path("thesis").mkdir()
    Path("thesis/draft.tex").write_text("years of work")
    plain_store("theirs.zarr", SETS)
    shutil.copytree(store, "other-features.zarr")
    os.symlink("thesis", "link")
    before = contents(tmp_path)
    places = "thesis", "thesis/draft.tex", "link", "theirs.zarr", "other-features.zarr", "."
    for place in (*places, store, store / "inside", "thesis/draft.tex/inside"):
        assert_refused(cli(*GRAM, "--out", place, *flags))
    assert contents(tmp_path) == before


def test_overwrite_spares_a_file_that_was_put_in_the_output(cli, store, out):
    def add_notes(stage, done, total):
        (out / "notes.txt").write_text("mine")

    dpmk.compute_gram(store, overwrite=True, progress=add_notes)
    assert_refused(cli(*GRAM, "--overwrite"), "notes.txt")
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["run#1.zarr", "run?a;b", "run [1]*", "ränn $HOME"])
def test_any_file_name_is_only_a_name(cli, store, name):
    Path("run").mkdir()
    Path("run/kept").touch()
    for flags in ((), ("--overwrite",)):
        assert cli(*GRAM[:3], "--out", name, *flags).code == 0
    assert_matrix(name, expected())
    assert sorted(os.listdir()) == sorted(["features.zarr", "run", name])
    assert os.listdir("run") == ["kept"]


def test_a_dry_run_writes_nothing_and_foresees_the_tiles_and_the_disk(cli, store):
    estimate = cli(*GRAM, "--dry-run").json
    assert os.listdir() == ["features.zarr"]
    assert estimate["tiles"] == estimate["tiles_to_compute"] == cli(*GRAM).json["tiles_computed"]
    on_disk = sum(len(content) for name, content in contents(Path(OUT)).items() if "/c/" in name)
    grids = sum(map(len, contents(Path(OUT) / "grids").values()))
    columns = sum(len(c) for name, c in contents(Path(OUT)).items() if name[:3] in ("ids", "set"))
    assert estimate["disk_bytes"] == pytest.approx(on_disk - grids - columns, rel=0.3)

    assert cli(*GRAM, "--dry-run").json["tiles_to_compute"] == 0
    dpmk.write_store(store, MORE_SETS, append=True)
    assert cli(*GRAM, "--dry-run").json["tiles_to_compute"] == cli(*GRAM).json["tiles_computed"]


def test_a_job_too_large_for_the_disk_is_refused_without_waiting_for_workers(
    cli, store, monkeypatch
):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    outcome = cli(*GRAM, "--scheduler-file", "not-yet.json", "--wait-timeout", 0)
    assert_refused(outcome, "1.0 kB is free", "--top-k")
    assert os.listdir() == ["features.zarr"]


def test_more_chunks_than_the_limit_are_refused(cli):
    dpmk.write_store("features.zarr", np.zeros((8193, 1, 1)))
    assert_refused(cli("gram", "--store", "features.zarr", "--tile-size", 1), "8,192 sets")
