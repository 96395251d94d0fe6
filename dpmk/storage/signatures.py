"""A partition's signatures as a Zarr array of bytes, in a single chunk."""

from contextlib import suppress

import numpy as np

from dpmk.errors import DamagedError
from dpmk.pyramid.signatures import Signatures
from dpmk.storage.arrays import read_attributes, read_chunk, write_chunk, write_raw_metadata
from dpmk.storage.location import Location


def write_signatures(array: Location, signatures: Signatures) -> None:
    lengths = np.array([field.size for field in signatures], np.int64)
    write_chunk(array / "c/0", lengths, *signatures)
    shape = (lengths.nbytes + signatures.nbytes,)
    attributes = {"bytes": signatures.nbytes}
    write_raw_metadata(array, shape=shape, chunks=shape, dtype=np.uint8, attributes=attributes)


def stored_bytes(array: Location) -> int | None:
    """The size of the signatures here, or None if they were not written whole."""
    with suppress(DamagedError):
        n_bytes = (read_attributes(array) or {}).get("bytes")
        return n_bytes if (array / "c/0").exists() else None
    return None


def read_signatures(array: Location) -> Signatures:
    content = read_chunk(array / "c/0", np.uint8)
    dtypes = np.int64, np.int64, np.uint64, np.uint32, np.uint16  # widest first, so all are aligned
    fields, offset = [], 8 * len(dtypes)
    for dtype, length in zip(dtypes, content[:offset].view(np.int64), strict=True):
        fields.append(np.frombuffer(content, dtype, length, offset))
        offset += fields[-1].nbytes
    sizes, starts, *rest = fields
    return Signatures(sizes, starts.reshape(-1, 2), *rest)
