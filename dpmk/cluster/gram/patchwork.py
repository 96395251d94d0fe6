"""A matrix's values, put together from its old version and from strips for the changed sets."""

from dataclasses import dataclass

import numpy as np

from dpmk.storage.results.chunks import GramChunks


@dataclass(frozen=True)
class Strip:
    """Some rows of a matrix, or some of its columns."""

    chunks: GramChunks
    sets: np.ndarray

    def within(self, span: range) -> tuple[np.ndarray, np.ndarray]:
        """The strip's sets that lie in a span: their places in it, and in the strip."""
        own = np.arange(*self.sets.searchsorted([span.start, span.stop]))
        return self.sets[own] - span.start, own


@dataclass(frozen=True)
class Patchwork:
    old: GramChunks
    row_places: np.ndarray
    column_places: np.ndarray
    new_rows: Strip | None
    new_columns: Strip | None

    def values(self, rows: range, columns: range) -> np.ndarray:
        down, across = np.array(rows), np.array(columns)
        old_rows, old_columns = self.row_places[down], self.column_places[across]
        values = self.old.select(_without_gaps(old_rows), _without_gaps(old_columns))
        if strip := self.new_columns:
            there, own = strip.within(columns)
            values[:, there] = strip.chunks.select(down, own)
            if self.old.plan.is_square:
                there, own = strip.within(rows)
                values[there] = strip.chunks.select(across, own).T
        if strip := self.new_rows:
            there, own = strip.within(rows)
            values[there] = strip.chunks.select(own, across)
        return values


def _without_gaps(places: np.ndarray) -> np.ndarray:
    """A new set borrows its neighbour's place for now, as whole runs are the quickest to copy."""
    is_old = places >= 0
    return places[
        np.maximum.accumulate(np.where(is_old, np.arange(len(places)), is_old.argmax()))
    ].clip(0)
