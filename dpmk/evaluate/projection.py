"""Each set's kernel values against a few fixed sets, times a matrix, a partition at a time.

That is both a model's prediction and the landmark feature map.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from dpmk.progress import Progress, silent
from dpmk.pyramid.matrix import Columns, map_on_threads
from dpmk.pyramid.sets import Sets, read_finite
from dpmk.pyramid.signatures import check_sets, partition, sign
from dpmk.storage.features import FeatureStore
from dpmk.storage.journal import hash_sets

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike

Projected = tuple[np.ndarray, np.ndarray]
"""The outputs (sets, outputs), and a hash of each set's values."""

_building_panels = threading.Lock()


@dataclass(frozen=True)
class Projection:
    columns: Columns
    matrix: np.ndarray  # (columns, outputs), whose dtype the results take

    def of_partition(self, sets: Sets, part: range) -> Projected:
        features = read_finite(sets, part.start, part.stop)
        rows = sign(self.columns.grids, sets, part, features)
        with _building_panels:  # or each thread would build its own
            _ = self.columns.blocks
        # Rounded as in a stored Gram, so that both give the same answers.
        outputs = self.columns.match([rows], np.float32) @ self.matrix
        return outputs, hash_sets(features, sets.sizes[part.start : part.stop])

    def in_memory(self, sets: Sets, n_threads: int) -> np.ndarray:
        """The outputs, on threads."""
        outputs = self._empty(len(sets))

        def fill(part: range) -> None:
            outputs[part.start : part.stop] = self.of_partition(sets, part)[0]

        map_on_threads(fill, self._partitions(sets), n_threads)
        return outputs

    def on_cluster(
        self,
        store: FeatureStore,
        rows: np.ndarray,
        client: "ClientLike",
        progress: Progress = silent,
    ) -> Projected:
        """For some ascending rows. Workers read the store, and are sent the columns once."""
        outputs, hashes, n_done = self._empty(len(rows)), np.empty(len(rows), np.uint64), 0

        def places(part: range) -> slice:
            return slice(*rows.searchsorted([part.start, part.stop]))

        parts = [part for part in self._partitions(store) if len(rows[places(part)])]
        progress("sets", 0, len(rows))
        for part, found in self._run(store, parts, client):
            wanted = rows[places(part)] - part.start
            outputs[places(part)], hashes[places(part)] = (array[wanted] for array in found)
            n_done += len(wanted)
            progress("sets", n_done, len(rows))
        return outputs, hashes

    def _run(
        self, store: FeatureStore, parts: list[range], client: "ClientLike"
    ) -> Iterator[tuple[range, Projected]]:
        from dpmk.cluster import preflight
        from dpmk.cluster.connect import connect
        from dpmk.cluster.window import broadcast, run_tasks

        with connect(client) as cluster, ExitStack() as stack:
            if cluster.is_local:  # its threads fill the cores already
                stack.enter_context(threadpool_limits(1))
            else:
                stack.enter_context(cluster.requiring(preflight.same_store(store)))
            yield from run_tasks(cluster, _project, broadcast(cluster, _Job(self, store)), parts)

    def _partitions(self, sets: Sets) -> list[range]:
        check_sets(sets, self.columns.grids)
        return partition(sets.sizes, self.columns.grids)

    def _empty(self, n_sets: int) -> np.ndarray:
        return np.empty((n_sets, self.matrix.shape[1]), self.matrix.dtype)


@dataclass(frozen=True)
class _Job:
    projection: Projection
    store: FeatureStore


def _project(job: _Job, part: range) -> Projected:
    return job.projection.of_partition(job.store, part)
