"""One pass over some of a collection's sets: a store's on Dask, and others on threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dpmk.cluster.pieces import Piece, read_partitions
from dpmk.progress import Progress, Tally, silent
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.partitions import partition
from dpmk.storage.features.store import FeatureStore
from dpmk.threads import one_blas_thread

if TYPE_CHECKING:  # this loads Dask, which sets in memory do not need
    from dpmk.cluster.connect import ClientLike


@dataclass(frozen=True)
class Reader:
    sets: Sets
    client: "ClientLike"
    n_threads: int
    progress: Progress = silent

    def each_partition(
        self, grids: Grids, rows: np.ndarray, work: Callable[[Piece], Any], stage: str
    ) -> Iterator[tuple[slice, np.ndarray, Any]]:
        """For each partition that holds any of some ascending rows, in any order.

        Gives where its rows are among `rows`, where they are in it, and the work's result.
        """

        def places(part: range) -> slice:
            return slice(*rows.searchsorted([part.start, part.stop]))

        grids.check_sets(self.sets)
        parts = [part for part in partition(self.sets.sizes, grids) if len(rows[places(part)])]
        for part, _, result in self._results(parts, work, stage):
            yield places(part), rows[places(part)] - part.start, result

    def _results(self, parts: list[range], work: Callable, stage: str) -> Iterator[tuple]:
        if not isinstance(self.sets, FeatureStore):
            tally = Tally(self.progress, stage, sum(map(len, parts)))
            with one_blas_thread(), ThreadPoolExecutor(self.n_threads) as pool:
                batches = ([part] for part in parts)
                for (result,) in pool.map(partial(read_partitions, (self.sets, work)), batches):
                    tally.add(len(result[0]))
                    yield result
            return
        from dpmk.cluster.connect import connect
        from dpmk.cluster.partitions import map_partitions

        # A local cluster's threads fill the cores already.
        with connect(self.client) as cluster, one_blas_thread(cluster.is_local):
            yield from map_partitions(cluster, self.sets, parts, work, stage, self.progress)
