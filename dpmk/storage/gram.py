"""Reading a finished Gram matrix."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np

from dpmk.errors import DamagedError, InputError, StoreError
from dpmk.storage.chunks import GramChunks
from dpmk.storage.location import PathLike
from dpmk.storage.result import Result


class Gram(Result):
    """A stored kernel matrix: square, or new sets (rows) against an earlier run's (columns)."""

    KIND = "gram"

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self.shape = (self.plan.n_rows, self.plan.n_columns)
        self._chunks = GramChunks(self.journal, self.plan)
        if n_lost := np.count_nonzero(~self._chunks.intact()):
            raise DamagedError(
                f"{self.location} has {n_lost} missing or corrupt chunk(s). "
                "Run its `dpmk gram` again to mend it."
            )

    def to_numpy(self, rows: Any = None, columns: Any = None) -> np.ndarray:
        """The chosen rows and columns (slices, positions or masks), as C-order float64."""
        return _read(self._chunks, rows, columns, np.float64)

    def to_distances(self, rows: Any = None, columns: Any = None) -> np.ndarray:
        """sqrt(2 - 2K), for estimators with `metric="precomputed"`."""
        return self._as_distances(self.to_numpy(rows, columns))

    def row_blocks(self) -> Iterator[tuple[range, np.ndarray]]:
        """The matrix as float32, one band of chunks at a time."""
        for start in range(0, len(self), self.plan.chunk):
            rows = range(start, min(start + self.plan.chunk, len(self)))
            yield rows, _read(self._chunks, rows, None, np.float32)

    def to_dask(self) -> Any:
        """A lazy float32 Dask array that, unlike `from_zarr`, refuses a missing chunk."""
        import dask.array

        return dask.array.map_blocks(
            _read_block,
            self._chunks,
            chunks=dask.array.core.normalize_chunks(self.plan.chunk, self.shape),
            meta=np.empty((0, 0), np.float32),
        )


def _read_block(chunks: GramChunks, block_id: tuple[int, int] = (0, 0)) -> np.ndarray:
    with _unreplaced(chunks):
        return chunks.read(*block_id).copy()


@contextmanager
def _unreplaced(chunks: GramChunks) -> Iterator[None]:
    """Values from a later --overwrite must not pass for those of this object's sets and grids."""
    _check_plan(chunks)
    yield
    _check_plan(chunks)


def _check_plan(chunks: GramChunks) -> None:
    if chunks.journal.plan(chunks.plan.number) != chunks.plan:
        raise StoreError(f"{chunks.journal.root} was replaced or removed. Open it again.")


def _read(chunks: GramChunks, rows: Any, columns: Any, dtype: Any) -> np.ndarray:
    plan = chunks.plan
    rows, columns = _positions(rows, plan.n_rows), _positions(columns, plan.n_columns)
    matrix = np.empty((len(rows), len(columns)), dtype)

    def copy(pair: tuple[tuple, tuple]) -> None:
        (row, from_rows, to_rows), (column, from_columns, to_columns) = pair
        if not isinstance(to_rows, slice) and not isinstance(to_columns, slice):
            to_rows = to_rows[:, None]
        matrix[to_rows, to_columns] = chunks.read(row, column)[from_rows][:, from_columns]

    pairs = product(_by_chunk(rows, plan.chunk), _by_chunk(columns, plan.chunk))
    with _unreplaced(chunks), ThreadPoolExecutor() as pool:
        list(pool.map(copy, pairs))
    return matrix


def _positions(selection: Any, length: int) -> np.ndarray:
    if selection is None or isinstance(selection, slice):
        return np.arange(length)[selection or slice(None)]
    wanted = np.ravel(selection)
    try:
        return np.arange(length)[wanted if len(wanted) else []]
    except IndexError as error:
        raise InputError(f"Cannot select from {length} sets: {error}") from error


def _by_chunk(positions: np.ndarray, side: int) -> Iterator[tuple[int, Any, Any]]:
    """Each chunk that holds some positions, where they are in it, and where they go."""
    order = np.argsort(positions // side, kind="stable")
    chunks, starts = np.unique(positions[order] // side, return_index=True)
    for chunk, places in zip(chunks, np.split(order, starts[1:]), strict=False):
        yield int(chunk), _as_slice(positions[places] % side), _as_slice(places)


def _as_slice(indices: np.ndarray) -> slice | np.ndarray:
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices


def open_gram(path: "PathLike | Gram") -> Gram:
    """Open a finished matrix. An unfinished or damaged one is refused."""
    return path if isinstance(path, Gram) else Gram(path)
