import os
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest

from dpmk import InputError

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


def point_set_list(sets, weight=1):
    parts = [
        struct.pack("<i", len(s)) + s.tobytes() + struct.pack("<f", weight) * len(s) for s in sets
    ]
    return struct.pack("<2i", len(sets), 4) + b"".join(parts)


def test_libpmk_lists_are_read(source, sets, read):
    (source / "a.psl").write_bytes(point_set_list([sets[0], sets[0][:0]]))
    assert read(source) == {"a.psl:0": sets[0].tolist(), "a.psl:1": []}


def test_weighted_short_and_long_libpmk_lists_are_refused(source, sets, read):
    whole = point_set_list(sets)
    faults = {"weights": point_set_list(sets, 2), "cut short": whole[:-1], "goes on": whole + b"0"}
    for message, content in faults.items():
        (source / "a.psl").write_bytes(content)
        with pytest.raises(InputError, match=message):
            read(source)
