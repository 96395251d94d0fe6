"""The last stage of a top-k job with `rerank`: workers order each row's candidates exactly."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpmk.blocks import group_into_blocks
from dpmk.cluster.connect import Cluster
from dpmk.cluster.gram.changes import Changes
from dpmk.cluster.shortlists import Shortlist, rerank
from dpmk.cluster.window import broadcast, run_tasks
from dpmk.errors import DamagedError
from dpmk.exact.reranking import MEASURES
from dpmk.progress import Progress
from dpmk.storage.features.originals import Originals
from dpmk.storage.files.arrays import digest_of, read_chunk, write_chunk
from dpmk.storage.results.journal import Journal, Plan
from dpmk.storage.results.neighbours import CANDIDATES, NEIGHBOURS

_FEATURE_PAIRS_PER_TASK = 2**29  # a few seconds
_MOST_ROWS_PER_TASK = 256


class Ranked(NamedTuple):
    positions: np.ndarray
    scores: np.ndarray


@dataclass
class Reranker:
    plan: Plan
    journal: Journal
    rows: Originals
    columns: Originals

    def run(
        self,
        candidates: np.ndarray,
        changes: Changes | None,
        cluster: Cluster,
        progress: Progress,
    ) -> Ranked:
        shape = len(candidates), self.plan.n_neighbours
        ranked, pending = Ranked(np.empty(shape, np.int32), np.empty(shape)), []
        for shortlist in _shortlists(candidates, changes):
            if len(shortlist.candidates):
                pending.append(shortlist)
            elif shortlist.known:
                row = shortlist.query
                ranked.positions[row], ranked.scores[row] = zip(*shortlist.known, strict=True)
        work = [self.rows.sizes[row] * self.columns.sizes[own].sum() for row, own, _ in pending]
        limits = (work, _FEATURE_PAIRS_PER_TASK), ([1] * len(work), _MOST_ROWS_PER_TASK)
        tasks, n_done = [pending[block] for block in group_into_blocks(*limits)], 0
        progress("reranking", 0, len(pending))
        for task, found in run_tasks(cluster, Reranker.rank, broadcast(cluster, self), tasks):
            rows, n_done = [shortlist.query for shortlist in task], n_done + len(task)
            ranked.positions[rows], ranked.scores[rows] = found
            progress("reranking", n_done, len(pending))
        return ranked

    def rank(self, task: list[Shortlist]) -> Ranked:
        """A worker notes its answer, which a rerun of a killed job then finds."""
        rows, k = np.array([shortlist.query for shortlist in task]), self.plan.n_neighbours
        note = self.journal.note("reranked", digest_of(self.plan.digest, rows))
        with suppress(DamagedError):
            positions, scores = read_chunk(note)[0].reshape(2, len(rows), -1)
            return Ranked(positions.view(np.int64), scores.view(np.float64))
        measure = MEASURES[str(self.plan.rerank)]
        found = Ranked(*rerank(measure, self.rows.read(rows), task, self.columns, k))
        self.journal.check_current(self.plan)
        write_chunk(note, *found)
        return found


def _shortlists(candidates: np.ndarray, changes: Changes | None) -> list[Shortlist]:
    """While a row's best are still candidates, only its new candidates can displace them."""
    shortlists = [Shortlist(row, own) for row, own in enumerate(candidates)]
    if not changes:
        return shortlists
    with suppress(DamagedError):
        old_before, old_best, scores = map(changes.old.published.read, (CANDIDATES[0], *NEIGHBOURS))
        for row in np.flatnonzero(changes.rows >= 0).tolist():
            place, own = changes.rows[row], candidates[row]
            before, best = map(changes.new_columns, (np.sort(old_before[place]), old_best[place]))
            is_in_order = (np.diff(before[before >= 0]) > 0).all()  # which settles ties
            is_long_enough = len(best) == len(before) or len(best) >= changes.plan.n_neighbours
            if is_in_order and is_long_enough and np.isin(best, own).all():
                known = list(zip(best.tolist(), scores[place].tolist(), strict=True))
                shortlists[row] = Shortlist(row, own[~np.isin(own, before)], known)
    return shortlists
