"""The chunks of a Gram matrix: writing them, reading them, and knowing which are done."""

from dataclasses import dataclass

import numpy as np

from dpmk.errors import DamagedError
from dpmk.storage.arrays import open_array, read_chunk, write_chunk, write_raw_metadata
from dpmk.storage.journal import Journal, Plan
from dpmk.storage.location import Location


@dataclass(frozen=True)
class GramChunks:
    journal: Journal
    plan: Plan

    def write_metadata(self) -> None:
        write_raw_metadata(
            self.journal.root / "gram",
            shape=(self.plan.n_rows, self.plan.n_columns),
            chunks=(self.plan.chunk, self.plan.chunk),
            dtype=np.float32,
            fill_value=np.nan,
            dimension_names=("row", "column"),
        )

    def check_metadata(self) -> None:
        """dpmk reads chunks without it, but plain Zarr does not."""
        place, plan = self.journal.root / "gram", self.plan
        array = open_array(place)
        layout = array.shape, array.chunks, array.dtype
        if layout != ((plan.n_rows, plan.n_columns), (plan.chunk, plan.chunk), np.float32):
            raise DamagedError(f"The metadata of {place} does not fit its chunks.")

    def write(self, row: int, column: int, values: np.ndarray) -> None:
        """Write a whole chunk, NaN wherever it overhangs the matrix."""
        write_chunk(self._file(row, column), values)

    def read(self, row: int, column: int) -> np.ndarray:
        """The part of a chunk that is inside the matrix."""
        side = self.plan.chunk
        try:
            values = read_chunk(self._file(row, column), np.float32, (side, side))
            values = values[: self.plan.n_rows - row * side, : self.plan.n_columns - column * side]
            if np.isnan(values.max()):
                raise DamagedError(f"{self._file(row, column)} is incomplete.")
        except DamagedError as error:
            self.report_damage(row, column)
            raise DamagedError(f"{error} Run its `dpmk gram` again to mend it.") from error
        return values

    def report_damage(self, row: int, column: int) -> None:
        self.journal.report_damage(f"{row}.{column}")

    def intact(self) -> np.ndarray:
        """Which chunks exist and have not been reported as damaged."""
        intact = np.zeros(self.plan.chunk_grid, bool)
        for row, found in enumerate(intact):
            names = (self.journal.root / f"gram/c/{row}").names()
            found[[int(name) for name in names if name.isdecimal() and int(name) < len(found)]] = 1
        for subject in self.journal.notes("damaged"):
            if "." in subject:
                row, column = map(int, subject.split("."))
                intact[row : row + 1, column : column + 1] = False
        return intact

    def record_tile(self, rows: range, columns: range) -> None:
        subject = f"{rows.start}-{rows.stop}-{columns.start}-{columns.stop}"
        self.journal.note("done", subject).write(b"")

    def done(self) -> np.ndarray:
        """Which chunks are whole for this plan. One at an edge may stem from a smaller matrix."""
        done = np.zeros(self.plan.chunk_grid, bool)
        for subject in self.journal.notes("done"):
            top, bottom, left, right = map(int, subject.split("-"))
            mark_done(done, self.plan, range(top, bottom), range(left, right))
        if finished := self.journal.finished_plan():
            mark_done(done, self.plan, range(finished.n_rows), range(finished.n_columns))
        return done & self.intact()

    def _file(self, row: int, column: int) -> Location:
        return self.journal.root / f"gram/c/{row}/{column}"


def mark_done(done: np.ndarray, plan: Plan, rows: range, columns: range) -> None:
    """Mark the chunks that a tile covers whole, and their mirror images."""

    def chunks(sets: range, n_sets: int) -> slice:
        return slice(
            sets.start // plan.chunk, None if sets.stop >= n_sets else sets.stop // plan.chunk
        )

    across, down = chunks(rows, plan.n_rows), chunks(columns, plan.n_columns)
    done[across, down] = True
    if plan.is_square:
        done[down, across] = True
