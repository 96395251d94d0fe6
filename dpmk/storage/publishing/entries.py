"""The entries of a manifest: how each sort of member is written, described and checked.

- A *small array* lies under its own name, where plain Zarr finds it. Its entry has a checksum.
- A *large array*, such as the features or a matrix, grows in place. Its entry has only its layout.
- *Blobs* of bytes and *grids* are named by their content, so they are never changed. They go
  straight to their `path`, where a rerun finds them and they are in no other version's way.
"""

from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import zarr

from dpmk.errors import DamagedError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kinds import grids_from
from dpmk.storage.files.arrays import (
    digest_of,
    open_array,
    parsing,
    read_array,
    read_attributes,
    read_chunk,
    read_selection,
    write_array,
    write_chunk,
    write_group,
    write_raw_metadata,
)
from dpmk.storage.files.location import Location
from dpmk.storage.files.zarr_internals import metadata_of

Entry: TypeAlias = dict[str, Any]


def array_entry(values: np.ndarray) -> Entry:
    if values.dtype.kind in "OTU":
        return {"shape": list(values.shape), "checksum": digest_of(values.tolist())}
    native = values.astype(values.dtype.newbyteorder("="), copy=False)
    return {"shape": list(values.shape), "checksum": digest_of(native.dtype.name, native)}


def read_small_array(place: Location, entry: Entry) -> np.ndarray:
    array = open_array(place)
    if entry.get("may_be_longer") or list(array.shape) == entry["shape"]:
        values = read_selection(array, tuple(map(slice, entry["shape"])))
        if array_entry(values).items() <= entry.items():
            return values
    raise DamagedError(f"{place} is not the array that was stored.")


def layout_entry(array: zarr.Array) -> Entry:
    return {"shape": list(array.shape), "chunks": list(array.chunks), "dtype": str(array.dtype)}


def check_layout(place: Location, entry: Entry, array: zarr.Array) -> None:
    """It may have grown since."""
    found, codec = layout_entry(array), metadata_of(array)["codecs"][0]
    is_swapped = codec.get("configuration", {}).get("endian") == "big"
    is_shorter = any(now < then for now, then in zip(found["shape"], entry["shape"], strict=False))
    if is_shorter or is_swapped or {**found, "shape": entry["shape"]} != entry:
        raise DamagedError(f"The metadata of {place} does not fit its chunks.")


def write_blob(root: Location, path: str, *pieces: np.ndarray) -> Entry:
    """A Zarr array of one chunk, which is read without Zarr's cost of a few milliseconds."""
    shape = (sum(piece.nbytes for piece in pieces),)
    checksum = write_chunk(root / f"{path}/c/0", *pieces)
    write_raw_metadata(root / path, shape=shape, chunks=shape, dtype=np.uint8)
    return {"path": path, "bytes": shape[0], "crc": checksum}


def find_blob(root: Location, path: str) -> Entry | None:
    """What an earlier run wrote here, if it is whole."""
    with suppress(DamagedError):
        content, checksum = read_chunk(root / f"{path}/c/0")
        check_blob_metadata(root / path, len(content))
        return {"path": path, "bytes": len(content), "crc": checksum}
    return None


def check_blob_metadata(place: Location, n_bytes: int) -> None:
    layout = {"shape": [n_bytes], "chunks": [n_bytes], "dtype": "uint8"}
    if layout_entry(open_array(place)) != layout:
        raise DamagedError(f"The metadata of {place} does not fit its chunk.")


def read_blob(root: Location, entry: Entry) -> np.ndarray:
    content, checksum = read_chunk(root / f"{entry['path']}/c/0")
    if checksum != entry.get("crc", checksum):
        raise DamagedError(f"{root / entry['path']} is not the array that was stored.")
    return content


def write_grids(root: Location, grids: Grids) -> Entry:
    """The arrays are stored, since NumPy does not promise its random streams."""
    entry, arrays = grids_entry(grids.digest), grids.arrays()
    try:
        read_grids(root, entry)
    except DamagedError:
        for name, values in arrays.items():
            write_array(root / entry["path"] / name, values)
        attributes = {**grids.attributes(), "digest": grids.digest, "arrays": list(arrays)}
        write_group(root / entry["path"], attributes)
    return entry


def grids_entry(digest: str) -> Entry:
    return {"path": f"grids/{digest}", "digest": digest}


def read_grids(root: Location, entry: Entry) -> Grids:
    group = root / entry["path"]
    if (attributes := read_attributes(group)) is None:
        raise DamagedError(f"{group} is missing.")
    with parsing(group):
        digest, names = attributes.pop("digest"), attributes.pop("arrays")
        grids = grids_from({name: read_array(group / name) for name in names}, attributes)
        if not grids.digest == digest == entry["digest"]:
            raise DamagedError(f"The grids at {group} fail their checksum.")
    return grids
