"""Matching only the sets that have changed: as rows against all columns, and the other way round.

Each of the two is a rectangular job of its own, with a journal inside that of the main job.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpmk.cluster.connect import Cluster
from dpmk.cluster.gram.changes import Changes
from dpmk.cluster.gram.outputs import MatrixOutput, NeighboursOutput, Output
from dpmk.cluster.gram.patchwork import Source
from dpmk.cluster.gram.tasks import Side, Workspace
from dpmk.cluster.window import broadcast, run_tasks
from dpmk.pyramid.matching.neighbours import Candidates
from dpmk.pyramid.signing.merging import gather_from
from dpmk.pyramid.signing.partitions import partition
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.publishing.entries import Entry
from dpmk.storage.results.chunks import GramChunks
from dpmk.storage.results.journal import Journal
from dpmk.storage.signatures import edges_of, partitions_of, write_signatures


@dataclass
class Update:
    workspace: Workspace
    changes: Changes
    cluster: Cluster
    fill: Callable[[Output], None]
    """Computes the tiles that an output lacks."""

    def sources(self) -> list[Source]:
        """Of a matrix's values: its old version, and strips that are matched now."""
        changes, plan = self.changes, self.workspace.plan
        old = GramChunks(changes.old.published.place("gram"), changes.old.plan)
        sources = [Source(old, changes.rows, changes.columns)]
        for axis, sets, job in self._jobs():
            self.fill(MatrixOutput(job))
            places = [np.arange(plan.n_rows), np.arange(plan.n_columns)]
            places[axis] = np.where(
                np.isin(places[axis], sets), sets.searchsorted(places[axis]), -1
            )
            sources.append(source := Source(job.chunks, places[0], places[1]))
            if plan.is_mirrored:
                sources.append(replace(source, is_turned=True))
        return sources

    def mend(self, output: NeighboursOutput) -> None:
        """Offer the best of the new pairs."""
        plan = self.workspace.plan
        for axis, sets, job in self._jobs():
            job.ranks_columns = plan.is_mirrored
            self.fill(part := NeighboursOutput(job))
            lists, others, scores = part.best.candidates()
            of_rows = lists < job.plan.n_rows
            pairs = [lists[of_rows], others[of_rows]]
            pairs[axis] = sets[pairs[axis]]
            mirrored = sets[lists[~of_rows] - job.plan.n_rows], others[~of_rows], scores[~of_rows]
            for rows, columns, values in (*pairs, scores[of_rows]), mirrored:
                is_other = (rows != columns) | (not plan.is_square)
                places = (own[is_other].astype(np.int32) for own in (rows, columns))
                output.best.offer(Candidates._make((*places, values[is_other])))

    def _jobs(self) -> Iterator[tuple[int, np.ndarray, Workspace]]:
        """Each with the axis along which it has only some sets, and those."""
        for axis, sets in enumerate((self.changes.rows_to_match, self.changes.columns_to_match)):
            if len(sets):
                yield axis, sets, self._job(("rows", "columns")[axis], sets)

    def _job(self, side: str, sets: np.ndarray) -> Workspace:
        whole, plan = self.workspace, self.workspace.plan
        job, size = replace(whole), dict[str, Any]({f"n_{side}": len(sets)})
        setattr(job, side, self._subset(getattr(whole, side), sets))
        top_k = plan.top_k and plan.n_ranked + 1  # a set may meet itself here
        against = digest_of(plan.digest, side, sets)
        job.plan = replace(plan, against=against, top_k=top_k, candidates=None, **size)
        job.journal = Journal(whole.journal.note(side, job.plan.digest))
        job.journal.claim(job.plan)
        return job

    def _subset(self, side: Side, sets: np.ndarray) -> Side:
        """Some of its sets, in partitions of their own. The commit deletes those."""
        whole = self.workspace
        # Picking sets out of many partitions takes a while, so each thread gets some.
        n_shares = min(len(side.partitions) // 8, sum(self.cluster.threads().values()))
        most = whole.plan.chunk
        while most % 2 == 0 and most * n_shares > len(sets) * 1.5:
            most //= 2
        parts = partition(side.sizes[sets], whole.grids, most)
        tasks = [sets[part.start : part.stop].tolist() for part in parts]
        shared = broadcast(self.cluster, (side, whole.rows.root))
        blobs = {task[0]: blob for task, blob in run_tasks(self.cluster, _extract, shared, tasks)}
        partitions = partitions_of(blobs[task[0]] for task in tasks)
        return Side(whole.rows.root, partitions, side.sizes[sets])


def _extract(shared: tuple, sets: list[int]) -> Entry:
    side, root = shared
    parts = side.partitions
    signatures = gather_from(lambda owner: side.read(parts[owner]), edges_of(parts), np.array(sets))
    return write_signatures(root, digest_of(*signatures), signatures)
