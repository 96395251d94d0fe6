"""Pyramid match hashing: a shortlist by Hamming distance, narrowed and then reranked exactly."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from dpmk.metric.applying import Metric
from dpmk.pyramid.matching.matrix import map_on_threads
from dpmk.pyramid.matching.neighbours import BestNeighbours, Candidates
from dpmk.pyramid.matching.panels import build_panels
from dpmk.pyramid.matching.tiles import Matcher
from dpmk.pyramid.signing.by_set import SetSignature, regroup, split
from dpmk.search import codes
from dpmk.search.exact import Queries
from dpmk.search.hamming import FEWEST_SETS_LISTED, InvertedFile, file_codes
from dpmk.storage.index import Catalogue

# For each candidate that is reranked. Each stage then loses a like share of the neighbours.
_SHORTLISTED, _SCANNED = 12, 96
_BYTES_BY_SET = 3  # for each stored byte, since every set then has its own copy of each key


class HashedSearch:
    """Holds the codes in memory and, if they fit in `memory`, the signatures that it has read."""

    def __init__(
        self, catalogue: Catalogue, metric: Metric | None, memory: float, n_threads: int
    ) -> None:
        self._catalogue, self._metric, self._n_threads = catalogue, metric, n_threads
        recipe, columns = catalogue.recipe, catalogue.columns
        self._projector = codes.Projector(recipe.grids, recipe.n_bits, metric)
        self._codes, self._terms = catalogue.table("codes"), catalogue.table("terms")
        # An index that was built without faiss has not filed its codes.
        filing = columns if "lists" in columns else file_codes(self._codes, {})
        self._file = InvertedFile(self._codes, filing["centres"], filing["lists"])
        self._kept: dict[int, SetSignature] | None = {} if fits(catalogue, memory) else None

    def search(
        self, queries: Sequence[Queries], k: int, n_candidates: int
    ) -> tuple[np.ndarray, np.ndarray]:
        found = [self._search_part(part, k, n_candidates) for part in queries]
        positions, scores = map(np.vstack, zip(*found, strict=True))
        return positions, scores

    def candidates(self, queries: Queries, count: int) -> list[np.ndarray]:
        """What `search` would rerank for each query."""
        projections = self._projector.project(split(queries.signatures), queries.embeddings)
        offsets = projections - self._catalogue.recipe.centre
        return map_on_threads(partial(self._candidates, count=count), offsets, self._n_threads)

    def _candidates(self, offset: np.ndarray, count: int) -> np.ndarray:
        n_shortlisted = min(count * _SHORTLISTED, len(self._codes))
        n_scanned = max(count * _SCANNED, FEWEST_SETS_LISTED // 2)
        shortlist = self._file.nearest(codes.sign_bits(offset), n_shortlisted, n_scanned)
        estimates = codes.estimate(offset, self._codes, self._terms, shortlist)
        return shortlist[np.argpartition(-estimates, count - 1)[:count]]

    def _search_part(self, queries: Queries, k: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        sets, candidates = split(queries.signatures), self.candidates(queries, count)
        signatures = self._signatures(np.unique(candidates))

        def rerank(row: int) -> np.ndarray:
            (query,) = [queries.signatures] if len(sets) == 1 else regroup([sets[row]])
            matcher = Matcher(self._catalogue.recipe.grids, build_panels([query]))
            others = regroup([signatures[one] for one in candidates[row].tolist()], among=sets[row])
            tile = np.vstack([matcher.values(part) for part in others]).T
            if self._metric and queries.embeddings is not None:
                sides = queries.embeddings[row : row + 1], self._embeddings[candidates[row]]
                tile = self._metric.map.scores(tile, *sides)
            return tile[0]

        scores = map_on_threads(rerank, range(len(sets)), self._n_threads)
        best, rows = (
            BestNeighbours(len(sets), k),
            np.arange(len(sets), dtype=np.int32).repeat(count),
        )
        best.offer(
            Candidates(rows, np.concatenate(candidates, dtype=np.int32), np.concatenate(scores))
        )
        return best.ranked()

    def _signatures(self, rows: np.ndarray) -> dict[int, SetSignature]:
        """Those of at least these sets. A partition that can be kept is kept whole."""
        store, found = self._catalogue.signatures, {} if self._kept is None else self._kept
        rows = np.array([row for row in rows.tolist() if row not in found], np.int64)
        owners = store.partition_of(rows)

        def read(owner: int) -> None:
            own = (
                rows[owners == owner]
                if self._kept is None
                else np.array(store.partitions[owner].sets)
            )
            found.update(zip(own.tolist(), store.of_rows(own), strict=True))

        map_on_threads(read, np.unique(owners), self._n_threads)
        return found

    @cached_property
    def _embeddings(self) -> np.ndarray:
        return self._catalogue.table("embeddings")


def fits(catalogue: Catalogue, memory: float) -> bool:
    """Whether hashing can keep all of an index's signatures in so many bytes."""
    return (
        _BYTES_BY_SET * sum(part.blob["bytes"] for part in catalogue.signatures.partitions) < memory
    )
