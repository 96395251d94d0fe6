"""What is settled about a job before any worker is needed: its grids, chunks and partitions."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dpmk.cluster import planning
from dpmk.cluster.request import Request
from dpmk.errors import DamagedError
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.signatures import check_sets, partition
from dpmk.storage.journal import Journal, Plan

NO_HASHES = np.empty(0, np.uint64)


@dataclass(frozen=True)
class Layout:
    """Continues the `earlier` plan of its journal, or starts afresh if that is None."""

    request: Request
    journal: Journal
    earlier: Plan | None
    grids: Grids
    chunk: int
    partitions: list[range]

    def plan(self, hashes: np.ndarray = NO_HASHES) -> Plan:
        """A first run's plan for sets with these hashes."""
        return self.request.plan(0, self.grids, hashes, self.chunk)


def lay_out(request: Request, earlier: Plan | None) -> Layout:
    store, journal = request.store, Journal(request.out)
    grids = _choose_grids(request, journal, earlier)
    if earlier and store.dimension != grids.dimension and not request.against:
        raise request.conflict("the features' dimension has changed")
    check_sets(store, grids)
    chunk = earlier.chunk if earlier else _choose_chunk(request, grids)
    planning.check_chunk_count(max(len(store), request.n_columns), chunk)
    return Layout(request, journal, earlier, grids, chunk, partition(store.sizes, grids, chunk))


def _choose_grids(request: Request, journal: Journal, earlier: Plan | None) -> Grids:
    if earlier:
        with suppress(DamagedError):
            return journal.grids(earlier)
    grids = fit_grids(request.kernel, request.store)
    if earlier and grids.digest != earlier.grids:
        raise request.conflict("its grids are damaged, and cannot be chosen again")
    return grids


def _choose_chunk(request: Request, grids: Grids) -> int:
    chunk = planning.choose_chunk(request.store.sizes, grids, request.tile_size)
    if request.against and not request.tile_size:  # the columns' sets must fit in a tile too
        return min(chunk, request.against.plan.chunk)
    return chunk
