import os
import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest

from dpmk import InputError, ingest_files
from dpmk.ingest import appending
from dpmk.storage.features import writer
from tests.storage.test_every_kind import assert_tidy, before_each_change

SIFT = np.arange(256, dtype=np.uint8).reshape(2, 128)


def save_colmap(path, *descriptors, extra_column=""):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE images (image_id INTEGER PRIMARY KEY, name);"
            f"CREATE TABLE descriptors (image_id INTEGER, rows, cols, data{extra_column});"
        )
        for number, row in enumerate(descriptors, 5):
            database.execute("INSERT INTO images VALUES (?, ?)", (number, f"db/{number}.jpg"))
            if row:
                marks = ", ?" * len(row)
                database.execute(f"INSERT INTO descriptors VALUES (?{marks})", (number, *row))


def test_colmap_is_read_and_left_untouched(source, read):
    save_colmap(source / "colmap.db", (2, 128, SIFT.tobytes()), (0, 128, None))
    assert read(source) == {"db/5.jpg": SIFT.tolist(), "db/6.jpg": []}
    assert os.listdir(source) == ["colmap.db"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((2, 128, SIFT.tobytes(), 1), "type 1"),
        ((2, 32, SIFT.tobytes(), 0), "not COLMAP's uint8"),
        (None, "has no descriptors"),
    ],
)
def test_only_colmaps_sift_is_read(source, read, row, message):
    save_colmap(source / "colmap.db", (2, 128, SIFT.tobytes(), 0), row, extra_column=", type")
    with pytest.raises(InputError, match=f"db/6.jpg.*{message}"):
        read(source)
    assert read(source, skip_bad=True) == {"db/5.jpg": SIFT.tolist()}


@pytest.mark.parametrize("n_columns", [2, 4, 6])
def test_colmaps_keypoints_are_the_positions(source, ingest, n_columns):
    save_colmap(source / "colmap.db", (2, 128, SIFT.tobytes()), (0, 128, None))
    keypoints = np.arange(2 * n_columns, dtype="<f4").reshape(2, -1) + 0.5
    with closing(sqlite3.connect(source / "colmap.db")) as database, database:
        database.execute("CREATE TABLE keypoints (image_id INTEGER PRIMARY KEY, rows, cols, data)")
        database.execute(
            "INSERT INTO keypoints VALUES (5, 2, ?, ?)", (n_columns, keypoints.tobytes())
        )
    assert ingest(source).store[0].positions.tolist() == keypoints[:, :2].tolist()


def point_set_list(sets, weight=1):
    parts = [
        struct.pack("<i", len(s)) + s.tobytes() + struct.pack("<f", weight) * len(s) for s in sets
    ]
    return struct.pack("<2i", len(sets), 4) + b"".join(parts)


def test_libpmk_lists_are_read(source, sets, read):
    (source / "a.psl").write_bytes(point_set_list([sets[0], sets[0][:0]]))
    assert read(source) == {"a.psl:0": sets[0].tolist(), "a.psl:1": []}


def test_libpmk_weights_of_1_are_no_weights(source, sets, ingest):
    (source / "a.psl").write_bytes(point_set_list(sets))
    result = ingest(source)
    assert (result.store.is_weighted, result.notes) == (False, [])


@pytest.mark.parametrize("weights", [(1, 0.5), (0.5, 1)])
def test_libpmk_files_with_and_without_weights_mix(source, sets, ingest, weights, monkeypatch):
    monkeypatch.setattr(appending, "BATCH_BYTES", 1)
    for name, weight in zip("ab", weights, strict=True):
        (source / f"{name}.psl").write_bytes(point_set_list(sets, weight))
    store = ingest(source).store
    assert store.read(0, 6).weights.tolist() == np.repeat(weights, 12).tolist()
    assert not ingest(source, feature_weights="none").store.is_weighted


def test_a_kill_while_positions_go_and_weights_come_can_be_resumed(
    source, sets, tmp_path, monkeypatch
):
    monkeypatch.setattr(appending, "BATCH_BYTES", 1)
    monkeypatch.setattr(writer, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    np.savez(source / "a.npz", features=sets[0], coords=sets[0][:, :2])
    (source / "b.psl").write_bytes(point_set_list(sets[1:2], 2))
    path, remains = tmp_path / "store", []

    def keep_what_a_kill_would_leave(place):
        if "positions" in place.address or "weights" in place.address:
            remains.append(shutil.copytree(path, tmp_path / f"left{len(remains)}"))

    with before_each_change(keep_what_a_kill_would_leave):
        ingest_files(source, path)
    assert len(remains) > 5
    for left in remains:
        found = ingest_files(source, left, append=True).store.read(0, 2)
        assert (found.positions, found.weights.tolist()) == (None, [1] * 6 + [2] * 4)
        assert_tidy(left)


def test_libpmk_weights_are_never_dropped_unasked(source, sets, tmp_path):
    for name, weight in (("plain", 1), ("heavy", 2)):
        (source / f"{name}.psl").write_bytes(point_set_list(sets, weight))
        ingest_files(source / f"{name}.psl", tmp_path / name)
    with pytest.raises(InputError, match=r"has weights, but.*`feature_weights='none'`"):
        ingest_files(source, tmp_path / "plain", append=True)
    store = ingest_files(source, tmp_path / "heavy", append=True).store
    assert store.read(0, 6).weights.tolist() == [2] * 12 + [1] * 12


def test_negative_short_and_long_libpmk_lists_are_refused(source, sets, read):
    whole = point_set_list(sets)
    faults = {
        "negative weight": point_set_list(sets, -2),
        "cut short": whole[:-1],
        "goes on": whole + b"0",
    }
    for message, content in faults.items():
        (source / "a.psl").write_bytes(content)
        with pytest.raises(InputError, match=message):
            read(source)
