"""A matrix's values, put together from its old version and from strips for the changed sets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dpmk.pyramid.native.jit import compiled, read_only
from dpmk.storage.results.chunks import GramChunks


@dataclass(frozen=True)
class Source:
    """Stored chunks, and where each row and each column of the new matrix is in them, or -1."""

    chunks: GramChunks
    rows: np.ndarray
    columns: np.ndarray
    is_turned: bool = False
    """Whether its rows are the new matrix's columns."""


def patch_together(
    sources: list[Source], bands: Iterable[tuple[range, range]], buffer: np.ndarray
) -> Iterator[tuple[range, np.ndarray]]:
    """Each band's rows and values. Successive bands share old chunks, which are read once."""
    side = sources[0].chunks.plan.chunk
    readers = [lru_cache(3 * (buffer.shape[1] // side + 2))(one.chunks.read) for one in sources]
    for rows, columns in bands:
        for source, read in zip(sources, readers, strict=True):
            spans = (columns, rows) if source.is_turned else (rows, columns)
            down, across = (
                source.rows[spans[0].start : spans[0].stop],
                source.columns[spans[1].start : spans[1].stop],
            )
            runs = _runs(across, side)
            for row in np.unique(down[down >= 0] // side).tolist():
                own = np.where(down // side == row, down % side, -1)
                for column, some in runs.items():
                    values = read_only(read(row, column))
                    _copy(values, own, some, buffer, source.is_turned)
        yield rows, buffer[: len(rows), : len(columns)]


def _runs(places: np.ndarray, side: int) -> dict[int, np.ndarray]:
    """For each chunk, its runs of columns: where each starts, where it goes, and its length."""
    targets = np.flatnonzero(places >= 0)
    chunks, inside = np.divmod(places[targets], side)
    is_next = (np.diff(targets) == 1) & (np.diff(inside) == 1) & (np.diff(chunks) == 0)
    firsts = np.flatnonzero(np.append(True, ~is_next)[: len(targets)])
    runs = np.column_stack([inside[firsts], targets[firsts], np.diff(firsts, append=len(targets))])
    return {chunk: runs[chunks[firsts] == chunk] for chunk in np.unique(chunks).tolist()}


@compiled
def _copy(
    values: np.ndarray, rows: np.ndarray, runs: np.ndarray, out: np.ndarray, is_turned: bool
) -> None:
    for row in range(len(rows)):
        for run in range(len(runs) if rows[row] >= 0 else 0):
            start, target, length = runs[run, 0], runs[run, 1], runs[run, 2]
            source = values[rows[row], start : start + length]
            if is_turned:
                for index in range(length):
                    out[target + index, row] = source[index]
            else:
                place = out[row, target : target + length]
                for index in range(length):
                    place[index] = source[index]
