"""Checksummed Zarr arrays and groups."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import google_crc32c
import numpy as np
import xxhash
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore, WrapperStore

from dpmk.errors import DamagedError, StoreError
from dpmk.storage.files.location import Location

METADATA = "zarr.json"
# Constant, so that a longer array's chunks are also valid under the shorter one's metadata.
COLUMN_CHUNK = 8192
_CHUNK_KEY = re.compile(r"(^|/)(c|\d+)([/.]\d+)*$")


def is_chunk(key: str) -> bool:
    return bool(_CHUNK_KEY.search(key))


def digest_of(*pieces: Any) -> str:
    """A name for some text, arrays and JSON values, end to end."""
    digest = xxhash.xxh3_128()
    for piece in pieces:
        if isinstance(piece, np.ndarray):
            digest.update(piece.tobytes())
        else:
            text = piece if isinstance(piece, str) else json.dumps(piece, sort_keys=True)
            digest.update(text.encode())
    return digest.hexdigest()


def group_metadata(attributes: Mapping[str, Any] | None = None) -> bytes:
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    return json.dumps(group, indent=2).encode()


def write_group(group: Location, attributes: Mapping[str, Any] | None = None) -> None:
    (group / METADATA).write(group_metadata(attributes))


def read_attributes(node: Location) -> dict[str, Any] | None:
    """A Zarr v3 node's attributes, or None if there is no such node."""
    if (content := (node / METADATA).read()) is None:
        return None
    try:
        return dict(json.loads(content).get("attributes", {}))
    except (ValueError, TypeError, AttributeError) as error:
        raise DamagedError(
            f"{node / METADATA} is not valid Zarr metadata. Restore it, or delete the store."
        ) from error


def _new_array(files: dict[str, Any], **layout: Any) -> zarr.Array:
    return zarr.create_array(
        MemoryStore(files), compressors=Crc32cCodec(), config={"write_empty_chunks": True}, **layout
    )


def write_array(
    array: Location, values: np.ndarray, dimension_names: tuple[str, ...] | None = None
) -> None:
    """Write or replace an array that fits in memory. Its metadata goes last."""
    is_text = values.dtype.kind in "OTU"
    rows = COLUMN_CHUNK if values.ndim == 1 else min(max(len(values), 1), COLUMN_CHUNK)
    files: dict[str, Any] = {}
    _new_array(
        files,
        shape=values.shape,
        chunks=(rows, *(max(side, 1) for side in values.shape[1:])),
        dtype=str if is_text else values.dtype,
        dimension_names=dimension_names,
    )[...] = values
    for key in sorted(files, key=lambda key: key == METADATA):
        (array / key).write(files[key].as_numpy_array())


def open_array(array: Location) -> zarr.Array:
    """An array that dpmk wrote, which refuses to read a missing chunk."""
    if not (array / METADATA).exists():
        raise DamagedError(f"{array} is missing.")
    with parsing(array / METADATA):
        return zarr.open_array(StrictStore(array), mode="r", zarr_format=3)


def read_array(array: Location) -> np.ndarray:
    """All of an array that dpmk wrote."""
    return read_selection(open_array(array), ...)


def read_selection(array: zarr.Array, selection: Any) -> np.ndarray:
    """Part of an array. Text comes as Python strings, which scikit-learn takes as labels."""
    with parsing(array.store_path):
        values = np.asarray(array[selection])
    return values.astype(object) if values.dtype.kind in "TU" else values


@contextmanager
def parsing(place: object) -> Iterator[None]:
    """Report any failure as damage: each codec and each field of metadata fails in its own way."""
    try:
        yield
    except (StoreError, MemoryError):
        raise
    except Exception as error:
        raise DamagedError(f"Cannot read {place}: {str(error).rstrip('.')}.") from error


class StrictStore(WrapperStore):
    """Zarr reads a missing chunk as fill values. dpmk writes every chunk, so that is damage."""

    def __init__(self, root: Location) -> None:
        super().__init__(root.zarr_store())
        self.root = root

    async def get(self, key: str, *args: Any, **options: Any) -> Any:
        content = await super().get(key, *args, **options)
        if content is None and is_chunk(key):
            raise DamagedError(f"{self.root / key} is missing.")
        return content


def write_raw_metadata(array: Location, **layout: Any) -> None:
    """Describe an array whose chunks go through `write_chunk`.

    Those skip Zarr's pipeline, which copies each chunk and runs on one thread per process.
    """
    files: dict[str, Any] = {}
    _new_array(files, chunk_key_encoding={"name": "default", "separator": "/"}, **layout)
    (array / METADATA).write(files[METADATA].as_numpy_array())


def write_chunk(chunk: Location, *pieces: np.ndarray) -> int:
    """Write contiguous arrays end to end, as Zarr's `bytes` and `crc32c` codecs would."""
    contents = [piece.reshape(-1).view(np.uint8) for piece in pieces]
    checksum = 0
    for content in contents:
        checksum = google_crc32c.extend(checksum, content)
    chunk.write(*contents, checksum.to_bytes(4, "little"))
    return checksum


def passes_checksum(content: bytes) -> bool:
    """Whether a chunk ends in the CRC32C of the rest of it."""
    body = np.frombuffer(content, np.uint8)[:-4]
    return google_crc32c.value(body).to_bytes(4, "little") == content[-4:]


def read_chunk(chunk: Location, n_bytes: int | None = None) -> tuple[np.ndarray, int]:
    """A chunk's bytes, and their checksum."""
    if (content := chunk.read()) is None:
        raise DamagedError(f"{chunk} is missing.")
    if n_bytes not in (None, len(content) - 4) or not passes_checksum(content):
        raise DamagedError(f"{chunk} fails its checksum.")
    return np.frombuffer(content, np.uint8)[:-4], int.from_bytes(content[-4:], "little")
