"""Reading a finished Gram matrix."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

import numpy as np

from dpmk.errors import DamagedError, InputError
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.publishing.published import Published, open_published
from dpmk.storage.results.chunks import GramChunks, copy_cells
from dpmk.storage.results.journal import RESULT_KINDS, Journal
from dpmk.storage.results.matrix import Matrix
from dpmk.storage.results.neighbours import Neighbours
from dpmk.storage.results.result import Result


class Gram(Result, Matrix):
    """A stored kernel matrix: square, or new sets (rows) against an earlier run's (columns).

    It is read only when it is used. `np.asarray(gram)` reads all of it, and `gram[:3, :3]` or
    `gram["a.jpg", "b.jpg"]` a part. `ids`, `labels` and `groups` describe the rows, and
    `column_ids`, `column_labels` and `column_groups` the columns.
    """

    def __init__(self, published: Published) -> None:
        super().__init__(published)
        self.shape = (self.plan.n_rows, self.plan.n_columns)
        self.chunks = GramChunks(published.place("gram"), self.plan)

    def to_numpy(self, rows: Any = None, columns: Any = None) -> np.ndarray:
        return self._read(rows, columns, np.float64)

    def to_distances(self, rows: Any = None, columns: Any = None) -> np.ndarray:
        """sqrt(2 - 2K), for estimators with `metric="precomputed"`."""
        return self._as_distances(self.to_numpy(rows, columns))

    def row_blocks(self) -> Iterator[tuple[range, np.ndarray]]:
        for start in range(0, len(self), self.plan.chunk):
            rows = range(start, min(start + self.plan.chunk, len(self)))
            yield rows, self._read(rows, None, np.float32)

    def to_dask(self) -> Any:
        """A lazy float32 Dask array that, unlike `from_zarr`, refuses a missing chunk."""
        import dask.array

        return dask.array.map_blocks(
            partial(_read_block, self.published, self.chunks),
            name=f"gram-{self.header['generation']}-{self.header['lineage']}",
            chunks=dask.array.core.normalize_chunks(self.plan.chunk, self.shape),
            meta=np.empty((0, 0), np.float32),
        )

    def _read(self, rows: Any, columns: Any, dtype: Any) -> np.ndarray:
        rows, columns = map(np.ravel, self.positions_of(rows, columns))
        with self.published.reading(), ThreadPoolExecutor() as pool:
            matrix = np.empty((len(rows), len(columns)), dtype)
            copy_cells(self.chunks.read, self.plan.chunk, rows, columns, matrix, pool.map)
        self.published.latest()  # a replacement's values must not pass for this matrix's
        return matrix


def _read_block(
    published: Published, chunks: GramChunks, block_id: tuple[int, int] = (0, 0)
) -> np.ndarray:
    with published.reading():
        values = chunks.read(*block_id).copy()
    published.latest()
    return values


def open_gram(path: "PathLike | Gram") -> Gram:
    """Open a finished matrix. An unfinished or damaged one is refused, and a stale one warns."""
    if not isinstance(path, Gram):
        (path := open_published(path, _whole_gram, "gram")).note_if_stale()
    return path


def up_to_date_gram(path: "PathLike | Gram") -> Gram:
    if not isinstance(path, str | os.PathLike | Location | Gram):
        raise InputError(
            f"A metric belongs to one fitted kernel, so it needs a Gram from `compute_gram`, not a "
            f"{type(path).__name__}."
        )
    gram = path if isinstance(path, Gram) else open_published(path, _whole_gram, "gram")
    gram.check_up_to_date()
    return gram


def _whole_gram(published: Published) -> Gram:
    gram = Gram(published)
    with published.reading():
        if gram.location.can_list and (lost := ~gram.chunks.intact(Journal(gram.location))).any():
            raise DamagedError(f"{gram.location} has {lost.sum()} missing or corrupt chunk(s).")
    return gram


def open_result(path: "PathLike | Result") -> Gram | Neighbours:
    """Open a finished job's output, of either kind."""

    def build(published: Published) -> Gram | Neighbours:
        return _whole_gram(published) if published.kind == "gram" else Neighbours(published)

    return (
        cast(Gram, path) if isinstance(path, Result) else open_published(path, build, *RESULT_KINDS)
    )
