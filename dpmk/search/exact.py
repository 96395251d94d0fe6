"""Exact search: the tile routine over all of an index, one block of columns at a time."""

import threading
from collections.abc import Sequence
from itertools import product

import numpy as np

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.cluster.cache import SharedCache
from dpmk.metric.applying import Metric
from dpmk.pyramid.matching.neighbours import BestNeighbours
from dpmk.pyramid.matching.panels import build_panels
from dpmk.pyramid.signing.signatures import MAX_PARTITION_SETS
from dpmk.search.scoring import Queries, Scorer
from dpmk.storage.index import Catalogue
from dpmk.threads import map_on_threads

BLOCK_SETS, BLOCK_BYTES = 16384, 2**28
# A lone query looks its bins up once in each block, so those that are kept are wider still.
_KEPT_WIDENING = 4
_FEWEST_SETS_FOR_A_THREAD = 4096
FEW_QUERIES = 64


class ExactSearch:
    """Keeps the panels of the first blocks, up to `memory` bytes, and streams the others."""

    def __init__(
        self, catalogue: Catalogue, metric: Metric | None, memory: float, n_threads: int
    ) -> None:
        self._catalogue, self._scorer = catalogue, Scorer(catalogue, metric)
        self._partitions, self._n_threads = catalogue.signatures.partitions, n_threads
        n_sets = np.array([len(part.sets) for part in self._partitions])
        n_bytes = np.array([part.blob["bytes"] for part in self._partitions])
        is_kept = 2 * n_bytes.cumsum() < memory  # panels are up to twice as large as signatures
        self.kept_bytes = 2 * n_bytes[is_kept].sum()
        share = max(-(-len(catalogue) // n_threads) + MAX_PARTITION_SETS, _FEWEST_SETS_FOR_A_THREAD)
        widening = np.where(is_kept, _KEPT_WIDENING, 1)
        limits = (n_sets // widening, BLOCK_SETS), (n_bytes // widening, BLOCK_BYTES)
        self._blocks = list(group_into_blocks(*limits, (n_sets, share)))
        self._n_kept = sum(is_kept[block].all() for block in self._blocks)
        self._kept = SharedCache(np.inf, lambda _: 0)

    def search(self, queries: Sequence[Queries], k: int) -> tuple[np.ndarray, np.ndarray]:
        firsts = offsets_of([part.n_sets for part in queries])
        best, lock = BestNeighbours(firsts[-1], k), threading.Lock()
        passing = SharedCache(1, lambda _: 1)

        def rank(task: tuple[int, int]) -> None:
            number, row = task
            parts, own = self._partitions[self._blocks[number]], queries[row]
            read, first = self._catalogue.signatures.read, parts[0].sets.start
            if number >= self._n_kept and firsts[-1] <= FEW_QUERIES:
                spans = ((read(part), slice(part.sets.start, part.sets.stop)) for part in parts)
                tile = np.hstack([self._scorer.scores(own, [part], span) for part, span in spans])
            else:
                cache = self._kept if number < self._n_kept else passing
                panels = cache.get(number, lambda: build_panels(list(map(read, parts))))
                tile = self._scorer.scores(own, panels, slice(first, parts[-1].sets.stop))
            with lock:
                best.offer_tile(tile, firsts[row], first)

        map_on_threads(
            rank, product(range(len(self._blocks)), range(len(queries))), self._n_threads
        )
        return best.ranked()
