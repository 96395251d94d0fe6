import os
import signal
import subprocess
import sys
import uuid

import numpy as np
import pytest
import zarr

import dpmk
from dpmk.storage.features.writer import open_writer
from dpmk.storage.files import growing
from dpmk.storage.files.location import Location


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(growing, "CHUNK_BYTES", 96)


@pytest.fixture(params=["disk", "url"])
def path(request, tmp_path):
    return tmp_path / "run#1.zarr" if request.param == "disk" else f"memory://{uuid.uuid4()}/s.zarr"


def make_sets(*sizes, seed=0):
    random = np.random.default_rng(seed)
    return [random.standard_normal((size, 3), np.float32) for size in sizes]


def contents(sets):
    return [np.asarray(features).tolist() for features in sets]


def test_streamed_sets_and_columns_come_back(path):
    sets = make_sets(0, 5, 20, 0, 8, 1)
    ids = ["007", "é", "c", "d", "e", "f"]
    store = dpmk.write_store(path, iter(sets), ids, labels=range(6), groups=list("aabbcc"))
    assert contents(store) == contents(sets)
    assert store.dtype == np.float32
    assert (store.ids.tolist(), store.labels.tolist()) == (ids, [0, 1, 2, 3, 4, 5])
    assert store.groups.tolist() == list("aabbcc")


def test_plain_zarr_reads_and_extends_a_store(tmp_path):
    sets = make_sets(3, 9, 4)
    dpmk.write_store(tmp_path / "s", sets[:2])
    root = zarr.open_group(tmp_path / "s")
    root["features"].append(sets[2])
    root["offsets"].append(np.array([16]))
    root.attrs["owner"] = "me"
    assert contents(dpmk.write_store(tmp_path / "s", sets, append=True)) == contents(sets + sets)
    assert zarr.open_group(tmp_path / "s").attrs["owner"] == "me"


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (np.uint8(200), np.float32(0.5), np.float32),
        (np.float32(0.5), np.float64(0.1), np.float64),
        (np.uint8(200), np.int8(-1), np.int16),
        (np.float32(0.5), np.int64(2**24 + 1), np.float64),
        (np.float32(0.5), np.int64(3), np.float32),
        (np.True_, np.uint8(2), np.uint8),
    ],
)
def test_mixed_dtypes_keep_every_value(path, first, second, dtype):
    sets = [np.full((40, 3), first), np.full((2, 3), second)]
    store = dpmk.write_store(path, sets)
    assert (store.dtype, contents(store)) == (dtype, contents(sets))
    assert Location.of(path).names() == ["features", "offsets", "zarr.json"]


BAD_INPUTS = [
    ({"sets": [np.ones((30, 3)), [[1, 2, 3], [1, np.nan, 3]]]}, "set 'y', row 1"),
    ({"sets": [np.ones((30, 3)), np.ones((1, 4))]}, "set 'y' has features of dimension 4"),
    ({"sets": [np.full((1, 3), 2**53 + 1), np.full((1, 3), 0.5)]}, "cannot hold exactly"),
    ({"sets": [np.ones((30, 3)), np.ones(3)]}, "set 1 has shape"),
    ({"ids": ["x", "x"]}, "share the id 'x'"),
    ({"ids": ["x", None]}, "set 1 has no id"),
    ({"ids": ["x"]}, "more sets than the 1 ids"),
    ({"ids": ["x", "y", "z"]}, "2 sets, but 3 ids"),
]


@pytest.mark.parametrize(("change", "message"), BAD_INPUTS)
def test_bad_input_leaves_nothing_and_harms_nothing(tmp_path, change, message):
    bad = {"sets": make_sets(30, 2), "ids": ["x", "y"]} | change
    with pytest.raises(dpmk.InputError, match=message):
        dpmk.write_store(tmp_path / "s", **bad)
    assert os.listdir(tmp_path) == []
    old = make_sets(4, 7)
    dpmk.write_store(tmp_path / "s", old, ids=["a", "b"])
    for mode in ("append", "overwrite"):
        with pytest.raises(dpmk.InputError, match=message):
            dpmk.write_store(tmp_path / "s", **bad, **{mode: True})
        assert contents(dpmk.open_store(tmp_path / "s")) == contents(old)
        assert zarr.open_group(tmp_path / "s")["features"].shape == (11, 3)
    assert os.listdir(tmp_path) == ["s"]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({}, "need them too"),
        ({"labels": ["cat"]}, "cannot hold 'cat'"),
        ({"labels": [1], "groups": ["g"]}, "have none"),
        ({"labels": [1], "sets": [[[0.1, 0.2, 0.3]]]}, "cannot hold exactly"),
    ],
)
def test_appended_sets_must_fit_the_stored_ones(tmp_path, new, message):
    dpmk.write_store(tmp_path, make_sets(2), labels=[0])
    with pytest.raises(dpmk.InputError, match=message):
        dpmk.write_store(tmp_path, **{"sets": make_sets(1)} | new, append=True)
    assert dpmk.open_store(tmp_path).labels.tolist() == [0]


def test_a_store_is_replaced_only_when_asked_and_may_be_its_own_source(path):
    sets = make_sets(20, 3)
    store = dpmk.write_store(path, sets, labels=[1, 2])
    with pytest.raises(dpmk.StoreError, match="overwrite"):
        dpmk.write_store(path, sets)
    store = dpmk.write_store(path, (2 * features for features in store), overwrite=True)
    assert contents(store) == contents(2 * features for features in sets)
    assert store.labels is None


def test_a_store_on_s3_is_extended_and_replaced(s3):
    sets = make_sets(20, 3, 9)
    dpmk.write_store(f"{s3}/s", sets[:2], ids=["a", "b"])
    store = dpmk.write_store(f"{s3}/s", sets[2:], ids=["c"], append=True)
    assert (contents(store), store.ids.tolist()) == (contents(sets), ["a", "b", "c"])
    assert contents(dpmk.write_store(f"{s3}/s", iter(store), overwrite=True)) == contents(sets)
    assert Location.of(s3).names() == ["s"]


def test_other_files_are_never_emptied(tmp_path):
    dpmk.write_store(tmp_path / "s", make_sets(2))
    (tmp_path / "s" / "thesis.txt").write_text("mine")
    for place in (tmp_path, tmp_path / "s", tmp_path / "s" / "thesis.txt"):
        with pytest.raises(dpmk.StoreError, match="another path"):
            dpmk.write_store(place, make_sets(2), overwrite=True)
    assert (tmp_path / "s" / "thesis.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda chunk: chunk.write_bytes(chunk.read_bytes()[::-1])]
)
def test_a_harmed_chunk_is_noticed_even_if_it_held_zeros(tmp_path, harm):
    dpmk.write_store(tmp_path, [np.zeros((10, 3), np.float32)])
    harm(tmp_path / "features/c/1/0")
    with pytest.raises(dpmk.DamagedError):
        dpmk.open_store(tmp_path)[0]
    with pytest.raises(dpmk.DamagedError):
        dpmk.write_store(tmp_path, make_sets(1), append=True)


def test_a_second_writer_is_refused(tmp_path):
    dpmk.write_store(tmp_path, make_sets(2))
    with open_writer(tmp_path, append=True) as writer:
        writer.add(make_sets(30)[0], [30], {})
        with pytest.raises(dpmk.StoreError, match="Another job"):
            dpmk.write_store(tmp_path, make_sets(5), append=True)
        assert dpmk.open_store(tmp_path).sizes.tolist() == [2]
    assert dpmk.open_store(tmp_path).sizes.tolist() == [2, 30]


KILLED_WRITER = """
import os, sys, numpy, dpmk, dpmk.storage.files.growing
dpmk.storage.files.growing.CHUNK_BYTES = 96
def sets():
    yield numpy.ones((50, 3), "f4")
    os.kill(os.getpid(), 9)
dpmk.write_store(sys.argv[1], sets(), **{sys.argv[2]: True})
"""


@pytest.mark.parametrize(("old", "mode"), [(0, "append"), (2, "append"), (2, "overwrite")])
def test_a_kill_shows_only_the_old_sets_and_leaves_no_lock(tmp_path, old, mode):
    sets, path = make_sets(*[5] * old), tmp_path / "s"
    if sets:
        dpmk.write_store(path, sets)
    killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, path, mode])
    assert killed.returncode == -signal.SIGKILL
    if sets:
        assert contents(dpmk.open_store(path)) == contents(sets)
    else:
        with pytest.raises(dpmk.StoreError, match="unfinished"):
            dpmk.open_store(path)
    more = make_sets(9, seed=1)
    assert contents(dpmk.write_store(path, more, append=True)) == contents(sets + more)
    assert os.listdir(tmp_path) == ["s"]
