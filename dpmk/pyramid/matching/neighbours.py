"""Each set's k best neighbours, kept up to date as tiles arrive in any order."""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid.native.jit import compiled, inlined, read_only

NOBODY = -1


class Candidates(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    scores: np.ndarray


class BestNeighbours:
    """The best k of each row: by float32 score and, among equals, the earlier set.

    Each row is a heap with its worst neighbour first.
    """

    def __init__(self, n_rows: int, k: int) -> None:
        self.positions = np.full((n_rows, k), NOBODY, np.int32)
        self.scores = np.full((n_rows, k), -np.inf, np.float32)

    @classmethod
    def above(cls, floors: np.ndarray, k: int) -> "BestNeighbours":
        """An empty ranking that turns away scores below each row's floor."""
        ranking = cls(len(floors), k)
        ranking.scores[:] = np.nextafter(floors, np.float32(-np.inf))[:, None]
        return ranking

    def floors(self, rows: range) -> np.ndarray:
        """The score that a newcomer must at least equal."""
        return self.scores[rows.start : rows.stop, 0].copy()

    def offer_tile(self, tile: np.ndarray, first_row: int, first_column: int) -> None:
        """Offer pairs that were not offered before. NaN marks one to pass over."""
        rows = slice(first_row, first_row + len(tile))
        _offer_tile(tile, first_column, self.positions[rows], self.scores[rows], False)

    def offer_mirrored(self, tile: np.ndarray, first_row: int) -> None:
        """As `offer_tile(tile.T, 0, first_row)`, but in the order of memory."""
        _offer_tile(tile, first_row, self.positions, self.scores, True)

    def offer(self, candidates: Candidates) -> None:
        """Offer distinct pairs, grouped by row, whether or not they were offered before."""
        if len(candidates.columns):
            holder = np.full(candidates.columns.max() + 1, NOBODY, np.int32)
            candidates = Candidates(*map(read_only, candidates))
            _offer_pairs(candidates, holder, self.positions, self.scores)

    def candidates(self, first_row: int = 0) -> Candidates:
        rows, places = np.nonzero(self.positions != NOBODY)
        shifted = (rows + first_row).astype(np.int32)
        return Candidates(shifted, self.positions[rows, places], self.scores[rows, places])

    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """Positions and scores (rows, k), best first."""
        order = np.lexsort((self.positions, -self.scores))
        positions = np.take_along_axis(self.positions, order, axis=1)
        return positions, np.take_along_axis(self.scores, order, axis=1)


@compiled
def _offer_tile(
    tile: np.ndarray, first: int, positions: np.ndarray, scores: np.ndarray, mirrored: bool
) -> None:
    for row in range(len(tile)):
        for column in range(tile.shape[1]):
            owner, other = (column, row) if mirrored else (row, column)
            if tile[row, column] >= scores[owner, 0]:
                _push(positions[owner], scores[owner], first + other, tile[row, column])


@compiled
def _offer_pairs(
    candidates: Candidates, holder: np.ndarray, positions: np.ndarray, scores: np.ndarray
) -> None:
    for index in range(len(candidates.rows)):
        row, column = candidates.rows[index], candidates.columns[index]
        if index == 0 or row != candidates.rows[index - 1]:
            for position in positions[row]:
                if 0 <= position < len(holder):
                    holder[position] = row
        if holder[column] != row:
            _push(positions[row], scores[row], column, candidates.scores[index])


@inlined
def _push(positions: np.ndarray, scores: np.ndarray, position: int, score: float) -> None:
    if not _is_worse(scores[0], positions[0], score, position):
        return
    place = 0
    while 2 * place + 1 < len(scores):
        child = 2 * place + 1
        if child + 1 < len(scores):
            child += _is_worse(
                scores[child + 1], positions[child + 1], scores[child], positions[child]
            )
        if not _is_worse(scores[child], positions[child], score, position):
            break
        positions[place], scores[place] = positions[child], scores[child]
        place = child
    positions[place], scores[place] = position, score


@inlined
def _is_worse(score: float, position: int, other_score: float, other_position: int) -> bool:
    return score < other_score or (score == other_score and position > other_position)
