"""COLMAP's SQLite database: for each image, row-major blobs of descriptors and of keypoints."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from dpmk.columns import as_text
from dpmk.errors import InputError
from dpmk.ingest.findings import Bad, Finding, FoundSet, folder_of
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile

_SIFT_TYPE = 0
_BLOB_COLUMNS = {"image_id", "rows", "cols", "data"}


def read(file: SourceFile, options: Options) -> Iterator[Finding]:
    # Even a read-only connection makes files beside a database in COLMAP's write-ahead mode.
    has_log = any(os.path.exists(f"{file.path}-{log}") for log in ("wal", "journal"))
    address = f"{Path(file.path).as_uri()}?mode=ro{'' if has_log else '&immutable=1'}"
    with closing(sqlite3.connect(address, uri=True)) as database:
        if not (columns := _columns(database, "descriptors")) >= _BLOB_COLUMNS:
            raise InputError("it has no table of descriptors, as a COLMAP database does.")
        kind = "descriptors.type" if "type" in columns else _SIFT_TYPE  # older ones hold only SIFT
        has_keypoints = _columns(database, "keypoints") >= _BLOB_COLUMNS
        for number, name, *descriptors in database.execute(
            f"SELECT images.image_id, name, {kind}, rows, cols, data FROM images "
            "LEFT JOIN descriptors USING (image_id) ORDER BY images.image_id"
        ):
            found = _image(as_text(name), *descriptors)
            if has_keypoints and isinstance(found, FoundSet):
                found.extras = _positions(database, number, len(found.features))
            yield found


def _columns(database: sqlite3.Connection, table: str) -> set[str]:
    return {row[1] for row in database.execute(f"PRAGMA table_info({table})")}


def _positions(database: sqlite3.Connection, image: int, size: int) -> dict[str, np.ndarray]:
    """A keypoint is x and y in float32, and then perhaps its shape."""
    query = "SELECT cols, data FROM keypoints WHERE image_id = ? AND rows = ? AND cols >= 2"
    for cols, data in database.execute(query, (image, size)):
        if data and len(data) == 4 * size * cols:
            return {"positions": np.frombuffer(data, "<f4").reshape(size, cols)[:, :2]}
    return {}


def _image(name: str, kind: int, rows: int | None, cols: int, data: bytes | None) -> Finding:
    if rows is None:
        return Bad(f"image {name!r} has no descriptors. Extract them with COLMAP.")
    if rows and kind != _SIFT_TYPE:
        return Bad(
            f"image {name!r} has descriptors of type {kind}, but dpmk reads only SIFT (type 0), "
            "whose values are plain bytes. Export them with pycolmap's to_float()."
        )
    if min(rows, cols) < 0 or (rows and not cols) or len(data or b"") != rows * cols:
        return Bad(
            f"image {name!r} has {len(data or b''):,} bytes for {rows} x {cols} descriptors, "
            "so they are not COLMAP's uint8."
        )
    return FoundSet(name, np.frombuffer(data or b"", np.uint8).reshape(rows, cols), folder_of(name))
