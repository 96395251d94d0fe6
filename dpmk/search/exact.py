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
from dpmk.pyramid.signatures import Signatures
from dpmk.pyramid.tiles import Matcher
from dpmk.search.metric import Metric
from dpmk.storage.index import Catalogue
from dpmk.storage.journal import Part

# A lone query looks its bins up once in each block, so these are wider than a Gram job's.
BLOCK_SETS = 16384
BLOCK_BYTES = 2**28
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
        # Panels are up to twice as large as the signatures.
        costs = 2 * catalogue.columns["bytes"]
        self.blocks = list(_group_into_blocks(catalogue.parts, catalogue.columns["bytes"]))
        ends = [block[-1].sets.stop for block in self.blocks]
        self._n_kept = int(np.sum(offsets_of(costs)[ends] <= memory))
        self.n_streamed = len(catalogue) - ([0, *ends])[self._n_kept]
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


def _group_into_blocks(parts: list[Part], set_bytes: np.ndarray) -> Iterator[list[Part]]:
    ends, block = offsets_of(set_bytes), parts[:1]
    for part in parts[1:]:
        start, stop = block[0].sets.start, part.sets.stop
        if stop - start > BLOCK_SETS or ends[stop] - ends[start] > BLOCK_BYTES:
            yield block
            block = []
        block.append(part)
    yield block
