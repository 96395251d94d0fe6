"""A feature store that changes under its readers, whoever changes it, and one that lost a chunk."""

import shutil
from functools import partial

import numpy as np
import pytest
import zarr
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import dpmk
from dpmk.storage.features.writer import open_writer
from tests.cluster.jobs import contents
from tests.samples import labels_of
from tests.storage.kinds import ALONE, KERNEL
from tests.storage.test_every_kind import served

SETS = list(np.random.default_rng(0).normal(size=(24, 5, 3)) + labels_of(24)[:, None, None])
LABELS = labels_of(24)


def by_dpmk(path, sets):
    dpmk.write_store(path, sets, labels=LABELS, overwrite=True)


def by_zarr(path, sets, **layout):
    group = zarr.open_group(path, mode="w", zarr_format=layout.pop("zarr_format", 3))
    group.create_array("features", data=np.concatenate(sets), **{"chunks": (20, 3)} | layout)
    group.create_array("offsets", data=np.arange(25) * 5, chunks=(10,))
    group.create_array("labels", data=LABELS)


def in_place(path, sets):
    if not path.exists():
        by_dpmk(path, sets)
    zarr.open_array(path / "features", mode="r+")[:] = np.concatenate(sets)


writers = pytest.mark.parametrize("write", [by_dpmk, by_zarr, in_place])


@pytest.fixture(scope="module")
def gram(tmp_path_factory):
    by_dpmk(path := tmp_path_factory.mktemp("gram") / "sets", SETS)
    return dpmk.compute_gram(path, kernel=KERNEL)


@pytest.fixture(params=["gram", "neighbours", "index", "predict", "svm"])
def stage(request, gram, tmp_path):
    out = tmp_path / "out"
    return {
        "gram": partial(dpmk.compute_gram, out=out, kernel=KERNEL, client=ALONE),
        "neighbours": partial(dpmk.compute_neighbours, out=out, kernel=KERNEL, client=ALONE),
        "index": partial(dpmk.build_index, out=out, kernel=KERNEL, client=ALONE, n_bits=0),
        "predict": partial(dpmk.predict, dpmk.train_svm(gram, C=1), client=ALONE),
        "svm": partial(dpmk.train_svm, C=1, kernel=KERNEL, client=ALONE),
    }[request.param]


@writers
def test_no_stage_takes_a_handle_whose_store_has_changed(stage, write, tmp_path):
    write(tmp_path / "sets", SETS)
    old = dpmk.open_store(tmp_path / "sets")
    write(tmp_path / "sets", SETS[::-1])
    for use in (stage, KERNEL.fit_transform):
        with pytest.raises(dpmk.StoreError, match="has changed"):
            use(old)


@writers
def test_no_stage_ends_well_if_the_store_changes_while_it_runs(stage, write, tmp_path):
    def change(stage, done, total):
        if done == total and not changed:
            changed.append(write(tmp_path / "sets", SETS[::-1]))

    changed = []
    write(tmp_path / "sets", SETS)
    with pytest.raises(dpmk.StoreError, match="has changed"):
        stage(tmp_path / "sets", progress=change)


@writers
def test_a_change_after_the_last_tile_stops_the_commit(write, tmp_path):
    def change(stage, done, total):
        if (stage, done) == ("tiles", total):
            write(tmp_path / "sets", SETS[::-1])

    write(tmp_path / "sets", SETS)
    with pytest.raises(dpmk.StoreError, match="has changed"):
        dpmk.compute_gram(tmp_path / "sets", tmp_path / "out", KERNEL, progress=change)
    assert not dpmk.describe(tmp_path / "out")["finished"]


@writers
def test_a_pipelines_cache_does_not_outlive_the_values(write, tmp_path):
    def fitted_grids():
        pipeline = make_pipeline(KERNEL, SVC(kernel="precomputed"), memory=str(tmp_path / "cache"))
        return pipeline.fit(dpmk.open_store(tmp_path / "sets"), LABELS)[0].grids_

    write(tmp_path / "sets", SETS)
    before = fitted_grids()
    write(tmp_path / "sets", [4 * features for features in SETS])
    assert fitted_grids().finest_side == 4 * before.finest_side


def test_handles_outlive_an_append_a_failed_one_and_a_new_attribute(tmp_path):
    store = dpmk.write_store(tmp_path / "sets", SETS[:12], labels=LABELS[:12])
    zarr.open_group(tmp_path / "sets").attrs["owner"] = "me"
    old = dpmk.compute_gram(store, kernel=KERNEL, tile_size=8)
    matrix, scores = old.to_numpy(), dpmk.train_svm(old, C=1).decision_function(SETS)
    with pytest.raises(dpmk.InputError):
        dpmk.write_store(store.location, [SETS[0], [[np.nan] * 3]], labels=[0, 0], append=True)
    grown = dpmk.write_store(store.location, SETS[12:], labels=LABELS[12:], append=True)
    assert len(dpmk.compute_gram(store, kernel=KERNEL)) == 12
    assert len(dpmk.compute_gram(grown, kernel=KERNEL)) == 24

    whole = contents(old.location.path)
    np.testing.assert_array_equal(old.to_numpy(), matrix)
    np.testing.assert_array_equal(dpmk.train_svm(old, C=1).decision_function(SETS), scores)
    assert dpmk.compute_gram(grown, tmp_path / "new", against=old).shape == (24, 12)
    assert contents(old.location.path) == whole


def test_an_append_hides_no_later_edit(tmp_path):
    by_dpmk(tmp_path / "sets", SETS)
    old = dpmk.open_store(tmp_path / "sets")
    dpmk.write_store(old.location, SETS[:1], labels=[0], append=True)
    zarr.open_array(tmp_path / "sets/features", mode="r+")[0] = 7
    with pytest.raises(dpmk.StoreError, match="has changed"):
        dpmk.compute_gram(old)


def test_a_store_that_is_opened_during_an_append_serves_a_job(gram, tmp_path, monkeypatch):
    monkeypatch.setattr("dpmk.storage.files.growing.CHUNK_BYTES", 24 * 7)
    dpmk.write_store(tmp_path / "sets", SETS)
    with open_writer(tmp_path / "sets", append=True) as writer:
        store = dpmk.open_store(tmp_path / "sets")
        writer.add(np.concatenate(SETS), [5] * 24, {})
        found = dpmk.compute_gram(store, kernel=KERNEL)
    np.testing.assert_array_equal(found.to_numpy(), gram.to_numpy())


@writers
def test_the_users_own_arrays_disturb_nothing_and_are_kept(write, tmp_path):
    write(tmp_path / "sets", SETS)
    store = dpmk.open_store(tmp_path / "sets")
    out = dpmk.compute_gram(store, kernel=KERNEL).location.path
    for place in (tmp_path / "sets", out):
        zarr.open_group(place).create_array("scores", data=LABELS)
    dpmk.compute_gram(store, kernel=KERNEL)
    np.testing.assert_array_equal(zarr.open_array(out / "scores"), LABELS)


def test_plain_zarr_may_give_a_store_other_labels(tmp_path):
    by_dpmk(tmp_path, SETS)
    zarr.open_group(tmp_path).create_array("labels", data=LABELS / 2, overwrite=True)
    np.testing.assert_array_equal(dpmk.open_store(tmp_path).labels, LABELS / 2)


@pytest.mark.parametrize(
    ("layout", "chunk", "lost"),
    [
        ({}, "c/1/0", "4, 5, 6, 7"),
        ({"chunks": (18, 3), "fill_value": -1}, "c/1/0", "4, 5, 6"),
        ({"zarr_format": 2}, "1.0", "4, 5, 6, 7"),
        ({"chunks": (5, 3), "shards": (20, 3)}, "c/1/0", "4, 5, 6, 7"),
    ],
    ids=["plain", "fill value", "version 2", "shards"],
)
def test_sets_that_a_lost_chunk_left_blank_are_named(tmp_path, layout, chunk, lost):
    by_zarr(tmp_path / "sets", SETS, **layout)
    (tmp_path / "sets/features" / chunk).unlink()
    with pytest.raises(dpmk.DamagedError, match=f"fill value: {lost}\\."):
        dpmk.compute_gram(tmp_path / "sets")
    assert dpmk.verify(tmp_path / "sets")


def test_lost_chunks_are_noticed_in_the_other_layouts_and_in_the_offsets(tmp_path):
    zarr.create_array(tmp_path / "cube", data=np.array(SETS), chunks=(2, 5, 3))
    for number, features in enumerate(SETS):
        zarr.open_group(tmp_path / "each").create_array(f"set{number}", data=features)
    by_zarr(tmp_path / "flat", SETS)
    for chunk, named in (
        ("cube/c/1/0/0", "2, 3"),
        ("each/set7/c/0/0", "'set7'"),
        ("flat/offsets/c/0", "offsets"),
    ):
        (tmp_path / chunk).unlink()
        with pytest.raises(dpmk.DamagedError, match=named):
            list(dpmk.open_store(tmp_path / chunk[:4]))


def test_blank_sets_that_were_written_hide_no_lost_one(tmp_path):
    for number in range(20):
        layout = {"data": np.zeros((2, 3)), "config": {"write_empty_chunks": True}}
        zarr.open_group(tmp_path).create_array(f"set{number}", **layout)
    assert dpmk.verify(tmp_path) == []
    (tmp_path / "set19/c/0/0").unlink()
    assert "'set19'" in dpmk.verify(tmp_path)[0]


def test_absent_chunks_and_blank_sets_are_legal_apart(tmp_path):
    sets = np.array(SETS)
    sets[3, :3] = 0  # rows 15 to 17 are one chunk, which Zarr does not write
    by_zarr(tmp_path / "sparse", sets, chunks=(3, 3))
    assert not (tmp_path / "sparse/features/c/5/0").exists()
    np.testing.assert_array_equal(dpmk.open_store(tmp_path / "sparse")[:], sets)
    sets[3] = 0
    by_zarr(tmp_path / "blank", sets)
    np.testing.assert_array_equal(dpmk.open_store(tmp_path / "blank")[:], sets)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_plain_store_on_a_web_server_or_in_a_zip_file_gives_its_matrix(
    gram, tmp_path, zarr_format
):
    by_zarr(tmp_path / "sets.zarr", SETS, zarr_format=zarr_format)
    archive = shutil.make_archive(tmp_path / "sets", "zip", tmp_path / "sets.zarr")
    assert dpmk.compute_gram(archive, kernel=KERNEL).location.path == tmp_path / "sets.gram.zarr"
    with served(tmp_path) as url:
        for number, place in enumerate([f"{url}/sets.zarr", archive, f"zip://::{archive}"]):
            found = dpmk.compute_gram(place, tmp_path / str(number), KERNEL)
            np.testing.assert_array_equal(found.to_numpy(), gram.to_numpy())
        with pytest.raises(dpmk.StoreError, match="no feature store"):
            dpmk.open_store(f"{url}/typo.zarr")
