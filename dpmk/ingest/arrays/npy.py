"""Arrays in .npy and .npz files, read a slice at a time and never unpickled."""

import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from dpmk.errors import InputError
from dpmk.ingest.arrays.views import UNNAMED
from dpmk.ingest.findings import BATCH_BYTES, check_claim

MOST_COMPRESSION = 1100  # Deflate cannot shrink anything more than 1,032 times


@contextmanager
def open_numpy(path: str) -> Iterator[dict[str, "NpyArray"]]:
    size = os.path.getsize(path)
    with open(path, "rb") as stream:
        is_archive = stream.read(2) == b"PK"
        stream.seek(0)
        with zipfile.ZipFile(stream) if is_archive else nullcontext() as archive:
            if archive is None:
                yield {UNNAMED: NpyArray(lambda: stream, size, "its array", path)}
            else:
                yield dict(_members(archive, size))


def _members(archive: zipfile.ZipFile, size: int) -> Iterator[tuple[str, "NpyArray"]]:
    for member in archive.infolist():
        if (name := member.filename.removesuffix(".npy")) != member.filename:
            most = min(member.file_size, size * MOST_COMPRESSION)
            yield name, NpyArray(partial(archive.open, member), most, f"array {name!r}")


class NpyArray:
    """np.load would read all of an archive's array, and a memory map keeps what it has read."""

    def __init__(
        self, open_stream: Callable[[], IO[bytes]], size: int, name: str, path: str | None = None
    ) -> None:
        self._open, self._name, self._path = open_stream, name, path
        stream = open_stream()
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self._is_fortran, self.dtype = read_header(stream)
        self._start = stream.tell()
        self._stream: IO[bytes] | None = None
        if not self.dtype.hasobject:
            check_claim(math.prod(self.shape) * self.dtype.itemsize, size - self._start, name)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if self.dtype.hasobject:
            raise InputError(
                f"{self._name} holds pickled objects, which can run code when they are loaded. "
                "Save the sets with numpy.savez(path, *sets), and text with .astype(str)."
            )
        if not self._is_fortran or len(self.shape) < 2:
            n_rows = self.shape[0] if self.shape else 1
            start, stop, _ = rows.indices(n_rows)
            values = self._read(start, (max(stop - start, 0), *self.shape[1:]))
            if stop == n_rows:
                self._stream = None  # an archive may have very many members
            return values
        if self._path:
            return np.array(np.load(self._path, mmap_mode="r")[rows], order="C")
        return self._whole_fortran[rows]

    @cached_property
    def _whole_fortran(self) -> np.ndarray:
        return self._read(0, self.shape[::-1]).T

    def _read(self, first_row: int, shape: tuple[int, ...]) -> np.ndarray:
        values = np.empty(shape, self.dtype)
        content: Any = values.reshape(-1).view(np.uint8)
        stream: Any = self._stream or self._open()
        self._stream = stream
        stream.seek(self._start + first_row * math.prod(shape[1:]) * self.dtype.itemsize)
        for start in range(0, len(content), BATCH_BYTES):
            piece = content[start : start + BATCH_BYTES]
            if stream.readinto(piece) != len(piece):
                raise InputError(f"{self._name} is cut short.")
        return values
