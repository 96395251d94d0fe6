"""Exact search: the tile routine over all of an index, one block of columns at a time."""

import threading
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from dpmk.cluster.cache import SharedCache
from dpmk.pyramid.matrix import map_on_threads
from dpmk.pyramid.neighbours import BestNeighbours
from dpmk.pyramid.panels import Panels, build_panels
from dpmk.pyramid.sets import offsets_of
from dpmk.pyramid.signatures import MAX_PARTITION_SETS, Signatures
from dpmk.pyramid.tiles import Matcher
from dpmk.search.metric import Metric
from dpmk.storage.index import Catalogue
from dpmk.storage.journal import Part

BLOCK_SETS, BLOCK_BYTES = 16384, 2**28
# A lone query looks its bins up once in each block, so those that are kept are wider still.
_KEPT_WIDENING = 4
_FEWEST_SETS_FOR_A_THREAD = 4096
FEW_QUERIES = 64


class Queries(NamedTuple):
    """One partition of query sets, and under a metric their embeddings."""

    signatures: Signatures
    embeddings: np.ndarray | None

    @property
    def n_sets(self) -> int:
        return len(self.signatures.sizes)


class _Block(NamedTuple):
    panels: Panels
    embeddings: np.ndarray | None


class ExactSearch:
    """Keeps the panels of the first blocks, up to `memory` bytes, and streams the others."""

    def __init__(
        self, catalogue: Catalogue, metric: Metric | None, memory: float, n_threads: int
    ) -> None:
        self._catalogue, self._metric, self._n_threads = catalogue, metric, n_threads
        self._grids = catalogue.recipe.grids
        ends, parts = offsets_of(catalogue.columns["bytes"]), catalogue.parts
        # Panels are up to twice as large as the signatures.
        n_parts = int(np.sum(2 * ends[catalogue.edges[1:]] < memory))
        share = max(-(-len(catalogue) // n_threads) + MAX_PARTITION_SETS, _FEWEST_SETS_FOR_A_THREAD)
        widest = min(BLOCK_SETS * _KEPT_WIDENING, share), BLOCK_BYTES * _KEPT_WIDENING
        kept = list(_group_into_blocks(parts[:n_parts], ends, *widest))
        self.blocks = [*kept, *_group_into_blocks(parts[n_parts:], ends, BLOCK_SETS, BLOCK_BYTES)]
        self._n_kept, self.n_streamed = len(kept), len(catalogue) - int(catalogue.edges[n_parts])
        self._kept = SharedCache(np.inf, lambda _: 0)

    def search(self, queries: Sequence[Queries], k: int) -> tuple[np.ndarray, np.ndarray]:
        firsts = offsets_of(np.array([part.n_sets for part in queries]))
        best, lock = BestNeighbours(firsts[-1], k), threading.Lock()
        passing = SharedCache(1, lambda _: 1)

        def rank(task: tuple[int, int]) -> None:
            number, row = task
            if number >= self._n_kept and firsts[-1] <= FEW_QUERIES:
                tiles = self.stream(self.blocks[number], queries[row])
            else:
                cache = self._kept if number < self._n_kept else passing
                block = cache.get(number, lambda: self.load(self.blocks[number]))
                tiles = iter([(self.blocks[number][0].sets.start, self.match(block, queries[row]))])
            for first_column, tile in tiles:
                with lock:
                    best.offer_tile(tile, firsts[row], first_column)

        map_on_threads(rank, product(range(len(self.blocks)), range(len(queries))), self._n_threads)
        return best.ranked()

    def load(self, parts: list[Part]) -> _Block:
        panels = build_panels([self._catalogue.signatures(part) for part in parts])
        return _Block(panels, self._embeddings(parts))

    def match(self, block: _Block, queries: Queries) -> np.ndarray:
        tile = np.empty((queries.n_sets, len(block.panels.sizes)), np.float32)
        Matcher(self._grids, block.panels).match(queries.signatures, tile)
        return self._under_metric(tile, queries, block.embeddings)

    def stream(self, parts: list[Part], queries: Queries) -> Iterator[tuple[int, np.ndarray]]:
        """Panels that serve only a few queries are not worth building: the queries get them."""
        matcher = Matcher(self._grids, build_panels([queries.signatures]))
        for part in parts:
            tile = np.empty((len(part.sets), queries.n_sets), np.float32)
            matcher.match(self._catalogue.signatures(part), tile)
            embeddings = self._embeddings([part])
            yield part.sets.start, self._under_metric(tile.T.copy(), queries, embeddings)

    def _embeddings(self, parts: list[Part]) -> np.ndarray | None:
        return self._catalogue.read(parts, "embeddings", np.float32) if self._metric else None

    def _under_metric(
        self, tile: np.ndarray, queries: Queries, columns: np.ndarray | None
    ) -> np.ndarray:
        if self._metric is None or queries.embeddings is None or columns is None:
            return tile
        return self._metric.stretch.scores(tile, queries.embeddings, columns)


def _group_into_blocks(
    parts: list[Part], ends: np.ndarray, most_sets: int, most_bytes: int
) -> Iterator[list[Part]]:
    block = parts[:1]
    for part in parts[1:]:
        start, stop = block[0].sets.start, part.sets.stop
        if stop - start > most_sets or ends[stop] - ends[start] > most_bytes:
            yield block
            block = []
        block.append(part)
    if block:
        yield block
