"""How a job's sets differ from those of its last whole result, and what of that still holds."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpmk.cluster.gram.job import Job
from dpmk.errors import DamagedError
from dpmk.pyramid.matching.neighbours import NOBODY, BestNeighbours, Candidates
from dpmk.storage.features.origins import earlier_places
from dpmk.storage.results.journal import Plan
from dpmk.storage.results.neighbours import CANDIDATES, NEIGHBOURS, SPARES
from dpmk.storage.results.result import Result

_MOST_SCATTER = 4  # old chunks that a new one draws on, along a side. More cost as much as matching


@dataclass
class Changes:
    """`rows` and `columns` give each set's place in the `old` result, or -1 for a new set."""

    plan: Plan
    old: Result
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, job: Job, hashes: np.ndarray) -> "Changes | None":
        if not (old := job.finished):
            return None
        plan = job.plan
        rows, columns = np.arange(plan.n_rows), np.arange(plan.n_columns)
        if job.only_extends(hashes):
            rows[old.plan.n_rows :], columns[old.plan.n_columns :] = -1, -1
            return cls(plan, old, rows, columns)
        rows = earlier_places(old.hashes, old.ids, hashes, job.store.ids)
        if (against := job.against) and plan.against != old.plan.against:
            columns[:] = -1
            with suppress(DamagedError):
                if (known := old.column_hashes) is not None:
                    columns = earlier_places(known, old.column_ids, against.hashes, against.ids)
        return cls(plan, old, rows, columns if against else rows)

    @cached_property
    def rows_to_match(self) -> np.ndarray:
        """With all columns. Where the values are mirrored, they are matched as columns instead."""
        return np.flatnonzero(self._are_rows_unknown & (not self.plan.is_mirrored))

    @cached_property
    def columns_to_match(self) -> np.ndarray:
        return np.flatnonzero(self._are_rows_unknown if self.plan.is_mirrored else self.columns < 0)

    @property
    def _are_rows_unknown(self) -> np.ndarray:
        return self.survivors.is_short if self.plan.top_k else self.rows < 0

    @property
    def n_pairs(self) -> int:
        n_rows, n_columns = len(self.rows_to_match), len(self.columns_to_match)
        return n_rows * self.plan.n_columns + n_columns * self.plan.n_rows

    @property
    def can_be_patched(self) -> bool:
        """In less time than all pairs take."""
        is_scattered = not self.plan.top_k and any(
            map(self._is_scattered, (self.rows, self.columns))
        )
        return self.n_pairs < self.plan.n_pairs and not is_scattered

    @cached_property
    def survivors(self) -> "Survivors":
        return Survivors(self)

    def new_columns(self, positions: np.ndarray) -> np.ndarray:
        """Where some of the old columns are now, or NOBODY."""
        return self._new_columns[positions]

    @cached_property
    def _new_columns(self) -> np.ndarray:
        places = np.full(self.old.plan.n_columns + 1, NOBODY, np.int32)
        places[self.columns[self.columns >= 0]] = np.flatnonzero(self.columns >= 0)
        return places

    def _is_scattered(self, places: np.ndarray) -> bool:
        kept, side = np.flatnonzero(places >= 0), self.plan.chunk
        pairs = np.unique(np.column_stack([kept, places[kept]]) // side, axis=0)
        return len(pairs) > _MOST_SCATTER * -(-len(places) // side)


class Survivors:
    """The old neighbours that are still there.

    Any other old pair ranks behind the end of its row's old list, which is that row's *bound*. So a
    new list is sure down to the bound, and a row whose survivors are too few is matched afresh.
    """

    def __init__(self, changes: Changes) -> None:
        plan, old = changes.plan, changes.old
        positions, scores = (table[changes.rows] for table in _old_lists(old))
        positions[changes.rows < 0] = NOBODY
        lengths = (positions != NOBODY).sum(axis=1)
        last = np.arange(plan.n_rows), (lengths - 1).clip(0)
        # Among equal scores the earlier set wins, so the bound is the first of all later sets.
        later = changes.new_columns(np.arange(old.plan.n_columns + 1)).astype(np.uint32)
        self._bound_places = np.minimum.accumulate(later[::-1])[::-1][positions[last] + 1]
        self._bounds = np.where(lengths > 0, scores[last], np.inf)
        is_whole = (lengths == old.plan.n_columns - plan.is_square) & (changes.rows >= 0)
        self._bounds[is_whole] = -np.inf
        self._positions, self._scores = changes.new_columns(positions), scores
        n_sure = self._are_sure(self._positions, scores).sum(axis=1)
        self.is_short = (n_sure < plan.n_kept) & ~is_whole | (changes.rows < 0)
        self._bounds[self.is_short] = -np.inf

    def offer_to(self, best: BestNeighbours) -> None:
        rows, ranks = np.nonzero(self._positions != NOBODY)
        pairs = self._positions[rows, ranks], self._scores[rows, ranks]
        best.offer(Candidates(rows.astype(np.int32), *pairs))

    def sure_ones(self, positions: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_sure = self._are_sure(positions, scores)
        return np.where(is_sure, positions, NOBODY), np.where(is_sure, scores, -np.inf)

    def _are_sure(self, positions: np.ndarray, scores: np.ndarray) -> np.ndarray:
        bounds, places = self._bounds[:, None], self._bound_places[:, None]
        return (positions != NOBODY) & (
            (scores > bounds) | (scores == bounds) & (positions < places)
        )


def _old_lists(old: Result) -> tuple[np.ndarray, np.ndarray]:
    """Positions and scores, with the spare ones. What is damaged is left out."""
    positions = [np.empty((len(old), 0), np.int32)]
    scores = [np.empty((len(old), 0), np.float32)]
    with suppress(DamagedError):
        for names in CANDIDATES if old.plan.rerank else NEIGHBOURS, SPARES:
            if names[0] in old.published.manifest:
                found, values = map(old.published.read, names)
                positions.append(found)
                scores.append(values)
    positions.append(np.full((len(old), 1), NOBODY, np.int32))  # so that no list is without a place
    scores.append(np.full((len(old), 1), -np.inf, np.float32))
    return np.hstack(positions), np.hstack(scores)
