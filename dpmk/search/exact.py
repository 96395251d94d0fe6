"""Exact search: the tile routine over all of an index, one block of columns at a time."""

import threading
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.cluster.cache import SharedCache
from dpmk.metric.applying import Metric
from dpmk.pyramid.matching.matrix import map_on_threads
from dpmk.pyramid.matching.neighbours import BestNeighbours
from dpmk.pyramid.matching.panels import Panels, build_panels
from dpmk.pyramid.matching.tiles import Matcher
from dpmk.pyramid.signing.signatures import MAX_PARTITION_SETS, Signatures
from dpmk.storage.index import Catalogue

BLOCK_SETS, BLOCK_BYTES = 16384, 2**28
# A lone query looks its bins up once in each block, so those that are kept are wider still.
_KEPT_WIDENING = 4
_FEWEST_SETS_FOR_A_THREAD = 4096
FEW_QUERIES = 64


class Queries(NamedTuple):
    """One partition of query sets, and under a metric their embeddings."""

    signatures: Signatures
    embeddings: np.ndarray | None
    seen: np.ndarray  # which of them the metric learned from

    @classmethod
    def of(cls, signatures: Signatures, metric: Metric | None) -> "Queries":
        if metric is None:
            return cls(signatures, None, np.zeros(len(signatures.sizes), bool))
        return cls(signatures, *metric.embed([signatures]))

    @property
    def n_sets(self) -> int:
        return len(self.signatures.sizes)


class ExactSearch:
    """Keeps the panels of the first blocks, up to `memory` bytes, and streams the others."""

    def __init__(
        self, catalogue: Catalogue, metric: Metric | None, memory: float, n_threads: int
    ) -> None:
        self._catalogue, self._metric, self._n_threads = catalogue, metric, n_threads
        self._grids, self._partitions = catalogue.recipe.grids, catalogue.signatures.partitions
        n_sets = np.array([len(part.sets) for part in self._partitions])
        n_bytes = np.array([part.blob["bytes"] for part in self._partitions])
        is_kept = 2 * n_bytes.cumsum() < memory  # panels are up to twice as large as signatures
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
            block, own = self._blocks[number], queries[row]
            if number >= self._n_kept and firsts[-1] <= FEW_QUERIES:
                tile, embeddings = self._stream(block, own.signatures), self._embeddings(block)
            else:
                cache = self._kept if number < self._n_kept else passing
                panels, embeddings = cache.get(number, lambda: self._load(block))
                tile = Matcher(self._grids, panels).values(own.signatures)
            if self._metric and own.embeddings is not None:
                tile = self._metric.map.scores(tile, own.embeddings, embeddings)
            with lock:
                best.offer_tile(tile, firsts[row], self._partitions[block.start].sets.start)

        map_on_threads(
            rank, product(range(len(self._blocks)), range(len(queries))), self._n_threads
        )
        return best.ranked()

    def _load(self, block: slice) -> tuple[Panels, Any]:
        signatures = list(map(self._catalogue.signatures.read, self._partitions[block]))
        return build_panels(signatures), self._embeddings(block)

    def _stream(self, block: slice, queries: Signatures) -> np.ndarray:
        """Panels that serve only a few queries are not worth building: the queries get them."""
        matcher = Matcher(self._grids, build_panels([queries]))
        parts = map(self._catalogue.signatures.read, self._partitions[block])
        return np.vstack([matcher.values(part) for part in parts]).T.copy()

    def _embeddings(self, block: slice) -> Any:
        return self._catalogue.table("embeddings", block) if self._metric else None
