"""The chunks of a Gram matrix: writing them, reading them, and knowing which are done."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from dpmk.errors import DamagedError
from dpmk.storage.files.arrays import read_chunk, write_chunk, write_raw_metadata
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.entries import Entry
from dpmk.storage.results.journal import Journal, Plan


@dataclass(frozen=True)
class GramChunks:
    array: Location
    plan: Plan

    def write_metadata(self) -> Entry:
        shape, chunks = [self.plan.n_rows, self.plan.n_columns], [self.plan.chunk] * 2
        layout = {"shape": shape, "chunks": chunks, "dtype": "float32"}
        write_raw_metadata(
            self.array, **layout, fill_value=np.nan, dimension_names=("row", "column")
        )
        return layout

    def write(self, row: int, column: int, values: np.ndarray) -> None:
        """Write a whole chunk, NaN wherever it overhangs the matrix."""
        write_chunk(self._file(row, column), values)

    def read(self, row: int, column: int) -> np.ndarray:
        """The part of a chunk that is inside the matrix."""
        side, file = self.plan.chunk, self._file(row, column)
        values = read_chunk(file, 4 * side**2)[0].view(np.float32).reshape(side, side)
        values = values[: self.plan.n_rows - row * side, : self.plan.n_columns - column * side]
        if np.isnan(values.max()):
            raise DamagedError(f"{file} is incomplete.")
        return values

    def intact(self, journal: Journal) -> np.ndarray:
        """Which chunks exist, and were not marked by a writer to be computed again."""
        intact = np.zeros(self.plan.chunk_grid, bool)
        for row, found in enumerate(intact):
            names = (self.array / f"c/{row}").names()
            found[[int(name) for name in names if name.isdecimal() and int(name) < len(found)]] = 1
        for subject in journal.notes("damaged"):
            if "." in subject:
                row, column = map(int, subject.split("."))
                intact[row : row + 1, column : column + 1] = False
        return intact

    def of_full_size(self) -> np.ndarray:
        sizes = {key: size for key, (size, _) in self.array.stamps().items()}
        found = [sizes.get(f"c/{row}/{column}") for row, column in np.ndindex(self.plan.chunk_grid)]
        return (
            np.array(found).reshape(self.plan.chunk_grid) == 4 * self.plan.chunk**2 + 4
        )  # and a CRC

    def done(self, journal: Journal) -> np.ndarray:
        """Which chunks are whole for this plan. One at an edge may stem from a smaller matrix."""
        done = journal.done_before(self.plan)
        for subject in journal.notes("done"):
            top, bottom, left, right = map(int, subject.split("-"))
            self.plan.mark_done(done, range(top, bottom), range(left, right))
        return done & self.intact(journal)

    def _file(self, row: int, column: int) -> Location:
        return self.array / f"c/{row}/{column}"


def copy_cells(
    read: Callable[[int, int], np.ndarray],
    side: int,
    rows: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
    each: Callable = map,
) -> np.ndarray:
    """Fill `out` with any rows and columns of a chunked matrix. `each` maps over the chunks."""

    def copy(pair: tuple[tuple, tuple]) -> None:
        (row, from_rows, to_rows), (column, from_columns, to_columns) = pair
        if not isinstance(to_rows, slice) and not isinstance(to_columns, slice):
            to_rows = to_rows[:, None]
        values = read(row, column)[from_rows]
        is_run = isinstance(from_columns, slice)
        values = values[:, from_columns] if is_run else values.take(from_columns, 1, mode="clip")
        out[to_rows, to_columns] = values

    list(each(copy, product(_by_chunk(rows, side), _by_chunk(columns, side))))
    return out


def _by_chunk(positions: np.ndarray, side: int) -> Iterator[tuple[int, Any, Any]]:
    """Each chunk that holds some positions, where they are in it, and where they go."""
    order = np.argsort(positions // side, kind="stable")
    chunks, starts = np.unique(positions[order] // side, return_index=True)
    for chunk, places in zip(chunks, np.split(order, starts[1:]), strict=False):
        yield int(chunk), _as_slice(positions[places] % side), _as_slice(places)


def _as_slice(indices: np.ndarray) -> slice | np.ndarray:
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
