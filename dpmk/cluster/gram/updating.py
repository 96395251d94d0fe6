"""Matching only the sets that have changed: as rows against all columns, and the other way round.

Each of the two is a rectangular job of its own, with a journal inside that of the main job.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpmk.cluster.connect import Cluster
from dpmk.cluster.gram.changes import Changes
from dpmk.cluster.gram.outputs import MatrixOutput, NeighboursOutput, Output
from dpmk.cluster.gram.patchwork import Patchwork, Strip
from dpmk.cluster.gram.tasks import Side, Workspace
from dpmk.cluster.window import broadcast, run_tasks
from dpmk.pyramid.matching.neighbours import NOBODY, Candidates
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

    def patchwork(self) -> Patchwork:
        changes, strips = self.changes, []
        for sets, job in self._jobs():
            if job:
                self.fill(MatrixOutput(job))
            strips.append(Strip(job.chunks, sets) if job else None)
        old = GramChunks(changes.old.published.place("gram"), changes.old.plan)
        return Patchwork(old, changes.rows, changes.columns, strips[0], strips[1])

    def mend(self, output: NeighboursOutput) -> None:
        """Offer the best of the new pairs."""
        plan = self.workspace.plan
        for axis, (sets, job) in enumerate(self._jobs()):
            if job:
                self.fill(part := NeighboursOutput(job))
                *pairs, scores = part.best.candidates()
                pairs[axis] = sets[pairs[axis]].astype(np.int32)
                is_other = pairs[0] != (pairs[1] if plan.is_square else NOBODY)
                output.best.offer(Candidates(*(own[is_other] for own in (*pairs, scores))))

    def _jobs(self) -> list[tuple[np.ndarray, Workspace | None]]:
        both = {"rows": self.changes.rows_to_match, "columns": self.changes.columns_to_match}
        return [(sets, self._job(name, sets) if len(sets) else None) for name, sets in both.items()]

    def _job(self, side: str, sets: np.ndarray) -> Workspace:
        whole, plan = self.workspace, self.workspace.plan
        job, size = replace(whole), dict[str, Any]({f"n_{side}": len(sets)})
        setattr(job, side, self._subset(getattr(whole, side), sets))
        top_k = plan.top_k and plan.n_kept + 1  # a set may meet itself here
        against = digest_of(plan.digest, side, sets)
        job.plan = replace(plan, against=against, top_k=top_k, candidates=None, **size)
        job.journal = Journal(whole.journal.note(side, job.plan.digest))
        job.journal.claim(job.plan)
        return job

    def _subset(self, side: Side, sets: np.ndarray) -> Side:
        """Some of its sets, in partitions of their own. The commit deletes those."""
        whole = self.workspace
        parts = partition(side.sizes[sets], whole.grids, whole.plan.chunk)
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
