"""Zarr arrays that grow at their end, and never round what they are given."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from dpmk.storage.files.arrays import COLUMN_CHUNK, open_array, read_selection
from dpmk.storage.files.location import Location

CHUNK_BYTES = 4 << 20


class GrowingArray:
    """Rows wait in memory until they fill a chunk, so that each chunk is encoded once."""

    def __init__(self, location: Location, before_write: Callable[[], None]) -> None:
        self.location, self._before_write = location, before_write
        with location.explaining("open"):
            array = zarr.open_array(location.zarr_store(read_only=False), mode="r+")
        self._array = array.with_config({"write_empty_chunks": True})
        self.dtype = np.dtype(object) if array.dtype.kind in "TU" else array.dtype
        self.row_shape = array.shape[1:]
        self.chunk_rows = array.chunks[0]
        self._waiting: np.ndarray = np.empty((self.chunk_rows, *self.row_shape), self.dtype)
        self._n_waiting = 0

    @staticmethod
    def create(
        location: Location, dtype: np.dtype, *row_shape: int, is_large: bool = False
    ) -> None:
        """Make an array with no rows, in place of whatever was there."""
        layout: dict[str, Any] = {"chunks": (COLUMN_CHUNK,), "compressors": Crc32cCodec()}
        if is_large:
            rows = max(CHUNK_BYTES // (math.prod(row_shape) * dtype.itemsize), 1)
            codecs = BloscCodec(cname="lz4", clevel=1), Crc32cCodec()
            layout = {"chunks": (rows, *row_shape), "compressors": codecs}
        location.remove()
        with location.explaining("write"):
            zarr.create_array(
                location.zarr_store(read_only=False),
                shape=(0, *row_shape),
                dtype=str if dtype.kind == "O" else dtype.newbyteorder("="),
                **layout,
            )

    def __len__(self) -> int:
        return self._array.shape[0] + self._n_waiting

    def read(self, start: int, stop: int) -> np.ndarray:
        self.flush()
        return read_selection(open_array(self.location), slice(start, stop))

    def extend(self, rows: np.ndarray) -> None:
        while len(rows):
            room = self.chunk_rows - len(self) % self.chunk_rows
            if room == self.chunk_rows <= len(rows):
                taken = len(rows) - len(rows) % room
                self._write(rows[:taken])
            else:
                taken = min(room, len(rows))
                self._waiting[self._n_waiting : self._n_waiting + taken] = rows[:taken]
                self._n_waiting += taken
                if taken == room:
                    self.flush()
            rows = rows[taken:]

    def flush(self) -> None:
        rows, self._n_waiting = self._waiting[: self._n_waiting], 0
        if len(rows):
            self._write(rows)

    def truncate(self, length: int) -> None:
        self._n_waiting = 0
        if self._array.shape[0] > length:
            with self.location.explaining("write"):
                self._array.resize((length, *self.row_shape))

    def _write(self, rows: np.ndarray) -> None:
        self._before_write()
        with self.location.explaining("write"):
            self._array.append(rows)


def exactly_as(values: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """The same numbers in another dtype, or None if that would change any."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        # Both tests are needed: comparing rounds large integers, and casting back unwraps signs.
        pairs = (cast, values), (cast.astype(values.dtype), values)
        return cast if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs) else None
