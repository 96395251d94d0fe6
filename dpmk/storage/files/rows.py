"""Reading rows of a large Zarr array.

Zarr spends 0.3 ms on each chunk and copies it twice, mostly on one thread for the whole process.
So chunks of the usual layouts on a disk are decoded here, by the same codecs.
Anything else, and any chunk that is missing or does not decode, goes through Zarr.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr

from dpmk.storage.files.arrays import passes_checksum, read_selection
from dpmk.storage.files.location import Location
from dpmk.storage.files.zarr_internals import chunk_key, metadata_of

_DECOMPRESSORS = {"zstd": numcodecs.Zstd, "blosc": numcodecs.Blosc}
_LITTLE_ENDIAN = ({"name": "bytes"}, {"name": "bytes", "configuration": {"endian": "little"}})


class RowReader:
    """Keeps the last chunk that was read in part, so that small reads decode it only once."""

    def __init__(self, array: zarr.Array, location: Location) -> None:
        self.array, self._location = array, location
        self.chunk_rows = max(array.chunks[0], 1)
        self._decode = _plain_decoder(array) if location.path else None
        self._shape, self._dtype = array.chunks, array.dtype
        self._lock = threading.Lock()
        self._kept = (-1, np.empty(0))
        self._exists: dict[int, bool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RowReader, (self.array, self._location)

    def read(self, start: int, stop: int) -> np.ndarray:
        side = self.chunk_rows
        if not self._decode and stop - start >= side:
            return read_selection(self.array, slice(start, stop))
        rows = np.empty((stop - start, *self.array.shape[1:]), self.array.dtype)
        for index in range(start // side, -(-stop // side) if stop > start else 0):
            first = index * side
            place = rows[max(first - start, 0) : first + side - start]
            chunk = self._load(index) if len(place) == side else self._kept_chunk(index)
            place[...] = chunk[max(start - first, 0) :][: len(place)]
        return rows

    def lacks_chunk(self, start: int, stop: int) -> bool:
        """Whether a file of these rows is absent."""
        side, corner = (self.array.shards or self._shape)[0], (0,) * (self.array.ndim - 1)
        indices = range(start // side, -(-stop // side))
        for index in set(indices) - self._exists.keys():
            self._exists[index] = (
                self._location / chunk_key(self.array, (index, *corner))
            ).exists()
        return not all(self._exists[index] for index in indices)

    def _kept_chunk(self, index: int) -> np.ndarray:
        with self._lock:
            if self._kept[0] != index:
                self._kept = -1, np.empty(0)  # so that two huge ones are never held
                self._kept = index, self._load(index)
            return self._kept[1]

    def _load(self, index: int) -> np.ndarray:
        array, side = self.array, self.chunk_rows
        if self._decode:
            key = chunk_key(array, (index,) + (0,) * (len(self._shape) - 1))
            with suppress(OSError, ValueError, RuntimeError):
                content = self._decode(Path(self._location.address, key).read_bytes())
                return np.frombuffer(content, self._dtype).reshape(self._shape)
        return read_selection(array, slice(index * side, (index + 1) * side))


def _plain_decoder(array: zarr.Array) -> Callable[[bytes], Any] | None:
    """For whole rows in C order: Zstd, Blosc or no compression, and then perhaps a checksum."""
    metadata = metadata_of(array)
    if array.chunks[1:] != array.shape[1:] or not array.dtype.isnative:
        return None
    if metadata["zarr_format"] == 2:
        is_plain = metadata["order"] == "C" and not metadata["filters"]
        names = [getattr(compressor, "codec_id", "") for compressor in array.compressors]
    else:
        is_plain = metadata["codecs"][0] in _LITTLE_ENDIAN
        names = [codec["name"] for codec in metadata["codecs"][1:]]
    has_checksum = names[-1:] == ["crc32c"] and metadata["zarr_format"] == 3
    names = names[:-1] if has_checksum else names
    if not is_plain or names not in ([], ["zstd"], ["blosc"]):
        return None
    decompressor = _DECOMPRESSORS[names[0]]() if names else None

    def decode(content: bytes) -> Any:
        body = np.frombuffer(content, np.uint8)[: -4 if has_checksum else None]
        if has_checksum and not passes_checksum(content):
            raise ValueError("The chunk fails its checksum.")
        return decompressor.decode(body) if decompressor else body

    return decode
