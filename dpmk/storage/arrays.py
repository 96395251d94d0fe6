"""Checksummed Zarr arrays and groups, and the header that marks a store as dpmk's own."""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import google_crc32c
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore, WrapperStore

from dpmk.errors import DamagedError, DpmkError, StoreError
from dpmk.storage.location import Location

FORMAT_VERSION = 1
METADATA = "zarr.json"
# Constant, so that a longer array's chunks are also valid under the shorter one's metadata.
COLUMN_CHUNK = 8192
_CHUNK_KEY = re.compile(r"(^|/)c([/.]\d+)+$")
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db"}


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
        raise DamagedError(f"{node / METADATA} is not valid Zarr metadata.") from error


def write_header(root: Location, kind: str, **fields: Any) -> None:
    """Write a store's root. It is one atomic write, so it can serve as the commit."""
    write_group(root, {"dpmk": {"kind": kind, "format": FORMAT_VERSION, **fields}})


def read_header(root: Location) -> dict[str, Any] | None:
    """What `write_header` wrote, or None where dpmk wrote nothing."""
    header = (read_attributes(root) or {}).get("dpmk")
    if not isinstance(header, dict):
        return None
    if not isinstance(header.get("kind"), str) or "format" not in header:
        raise DamagedError(f"The header in {root / METADATA} is damaged.")
    if header["format"] != FORMAT_VERSION:
        raise StoreError(
            f"{root} has format {header['format']}, but this dpmk reads format "
            f"{FORMAT_VERSION}. Upgrade dpmk."
        )
    return header


def require_header(root: Location, *kinds: str) -> dict[str, Any]:
    """The header of a store that must be of one of these kinds."""
    header = read_header(root)
    if header is None and not root.exists():
        raise StoreError(f"There is nothing at {root}.")
    if header is None or header["kind"] not in kinds:
        found = _a_store(header["kind"]) if header else "something else"
        raise StoreError(f"Expected {_a_store(*kinds)} at {root}, but found {found}.")
    return header


def _a_store(*kinds: str) -> str:
    return f"{'an' if kinds[0][0] in 'aeiou' else 'a'} {' or '.join(kinds)} store"


def check_output(root: Location, kinds: Collection[str], members: Collection[str] | None) -> bool:
    """Whether an output exists already. Refuses a place that holds anything but dpmk's `kinds`.

    Give the `members` that such a store may have if it is about to be replaced.
    """
    if root.path and root.path.is_file():
        raise StoreError(f"{root} is a file, and dpmk will not replace it. Choose another path.")
    names = set(root.names()) - _DESKTOP_LITTER
    if not names:
        return False
    header = read_header(root)
    if header is None or header["kind"] not in kinds:
        found = _a_store(header["kind"]) if header else "files that dpmk did not write"
        raise StoreError(f"{root} holds {found}, so it is left alone. Choose another path.")
    if members is not None and (foreign := sorted(names - {METADATA, *members})):
        raise StoreError(
            f"{root} holds {foreign[0]}, which dpmk did not write. Move it or choose another path."
        )
    return True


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
    try:
        return zarr.open_array(strict_store(array), mode="r", zarr_format=3)
    except DpmkError:
        raise
    except Exception as error:  # each field of the metadata fails in its own way
        raise DamagedError(f"Cannot read {array / METADATA}: {error}") from error


def read_array(array: Location) -> np.ndarray:
    """All of an array that dpmk wrote."""
    return read_selection(open_array(array), ...)


def read_selection(array: zarr.Array, selection: Any) -> np.ndarray:
    """Part of an array. Text comes as Python strings, which scikit-learn takes as labels."""
    try:
        values = np.asarray(array[selection])
    except (DpmkError, MemoryError):
        raise
    except Exception as error:  # each codec fails in its own way
        raise DamagedError(f"Cannot read {array.store_path}: {error}") from error
    return values.astype(object) if values.dtype.kind in "TU" else values


def write_arrays(
    group: Location, arrays: Mapping[str, np.ndarray], attributes: Mapping[str, Any]
) -> None:
    """Write a group of small arrays. Its metadata goes last, so a group that opens is whole."""
    for name, values in arrays.items():
        write_array(group / name, values)
    write_group(group, {**attributes, "arrays": list(arrays)})


def read_arrays(group: Location) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and attributes that `write_arrays` wrote."""
    if "arrays" not in (attributes := read_attributes(group) or {}):
        raise DamagedError(f"{group} is missing.")
    return {name: read_array(group / name) for name in attributes.pop("arrays")}, attributes


class _StrictStore(WrapperStore):
    """Zarr reads a missing chunk as fill values. dpmk writes every chunk, so that is damage."""

    async def get(self, key: str, *args: Any, **options: Any) -> Any:
        content = await super().get(key, *args, **options)
        if content is None and _CHUNK_KEY.search(key):
            raise DamagedError(f"Chunk {key} of {self._store} is missing.")
        return content


def strict_store(root: Location) -> WrapperStore:
    return _StrictStore(root.zarr_store())


def write_raw_metadata(array: Location, **layout: Any) -> None:
    """Describe an array whose chunks go through `write_chunk`.

    Those skip Zarr's pipeline, which copies each chunk and runs on one thread per process.
    """
    files: dict[str, Any] = {}
    _new_array(files, chunk_key_encoding={"name": "default", "separator": "/"}, **layout)
    (array / METADATA).write(files[METADATA].as_numpy_array())


def write_chunk(chunk: Location, *pieces: np.ndarray) -> None:
    """Write contiguous arrays end to end, as Zarr's `bytes` and `crc32c` codecs would."""
    contents = [piece.reshape(-1).view(np.uint8) for piece in pieces]
    checksum = 0
    for content in contents:
        checksum = google_crc32c.extend(checksum, content)
    chunk.write(*contents, checksum.to_bytes(4, "little"))


def passes_checksum(content: bytes) -> bool:
    """Whether a chunk ends in the CRC32C of the rest of it."""
    body = np.frombuffer(content, np.uint8)[:-4]
    return google_crc32c.value(body).to_bytes(4, "little") == content[-4:]


def read_chunk(chunk: Location, dtype: Any, shape: tuple[int, ...] = (-1,)) -> np.ndarray:
    if (content := chunk.read()) is None:
        raise DamagedError(f"{chunk} is missing.")
    body = np.frombuffer(content, np.uint8)[:-4]
    whole = shape == (-1,) or len(body) == math.prod(shape) * np.dtype(dtype).itemsize
    if not whole or not passes_checksum(content):
        raise DamagedError(f"{chunk} fails its checksum.")
    return body.view(dtype).reshape(shape)
