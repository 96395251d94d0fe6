"""Pyramid match hashing: a shortlist by Hamming distance, narrowed and then reranked exactly."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from dpmk.pyramid.by_set import SetSignature, split
from dpmk.pyramid.matrix import map_on_threads
from dpmk.search import codes
from dpmk.search.exact import Queries
from dpmk.search.hamming import FEWEST_SETS_LISTED, InvertedFile, file_codes
from dpmk.search.metric import Metric
from dpmk.search.rerank import Reranker
from dpmk.search.sharing import share
from dpmk.storage.index import Catalogue
from dpmk.storage.records import Records

# For each candidate that is reranked. Each stage then loses a like share of the neighbours.
_SHORTLISTED, _SCANNED = 12, 96
_FEW_QUERIES, _CANDIDATES_WORTH_A_THREAD = 4, 48


class HashedSearch:
    """Holds the codes in memory. Signatures are read only for the candidates."""

    def __init__(
        self, catalogue: Catalogue, metric: Metric | None, memory: float, n_threads: int
    ) -> None:
        self._catalogue, self._metric, self._n_threads = catalogue, metric, n_threads
        recipe, columns = catalogue.recipe, catalogue.columns
        self._projector = codes.Projector(recipe.grids, recipe.n_bits, metric)
        self._codes = catalogue.read(catalogue.parts, "codes", np.uint8)
        self._terms = catalogue.read(catalogue.parts, "terms", np.float32)
        # An index that was built without faiss has not filed its codes.
        filing = columns if "lists" in columns else file_codes(self._codes, {})
        self._file = InvertedFile(self._codes, filing["centres"], filing["lists"])
        self._records, self._reranker = Records(catalogue, memory), Reranker(recipe.grids)

    def search(
        self, queries: Sequence[Queries], k: int, n_candidates: int
    ) -> tuple[np.ndarray, np.ndarray]:
        found = [row for part in queries for row in self._search_part(part, k, n_candidates)]
        positions, scores = map(np.array, zip(*found, strict=True))
        return positions, scores

    def candidates(self, queries: Queries, count: int) -> list[np.ndarray]:
        """What `search` would rerank for each query."""
        offsets = self._offsets(split(queries.signatures), queries.embeddings)
        return map_on_threads(partial(self._candidates, count=count), offsets, self._n_threads)

    def _offsets(self, sets: list[SetSignature], embeddings: np.ndarray | None) -> np.ndarray:
        return self._projector.project(sets, embeddings) - self._catalogue.recipe.centre

    def _search_part(
        self, queries: Queries, k: int, n_candidates: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        sets, embeddings = split(queries.signatures), queries.embeddings
        offsets = self._offsets(sets, embeddings)

        # Many queries get a thread each. A few share the threads, if their steps are long enough.
        across = self._n_threads if len(sets) > _FEW_QUERIES else 1
        within = max(min(self._n_threads // across, n_candidates // _CANDIDATES_WORTH_A_THREAD), 1)

        def best(row: int) -> tuple[np.ndarray, np.ndarray]:
            positions = self._candidates(offsets[row], n_candidates, within)
            own = None if embeddings is None else embeddings[row : row + 1]
            scores = self._scores(sets[row], own, positions, within)
            order = np.lexsort((positions, -scores))[:k]
            return positions[order], scores[order]

        return map_on_threads(best, range(len(sets)), across)

    def _candidates(self, offset: np.ndarray, count: int, n_threads: int = 1) -> np.ndarray:
        n_shortlisted = min(count * _SHORTLISTED, len(self._codes))
        n_scanned = max(count * _SCANNED, FEWEST_SETS_LISTED // 2)
        shortlist = self._file.nearest(codes.sign_bits(offset), n_shortlisted, n_scanned, n_threads)
        estimate = partial(codes.estimate, offset, self._codes, self._terms)
        estimates = np.concatenate(share(estimate, shortlist, n_threads))
        return shortlist[np.argpartition(-estimates, count - 1)[:count]]

    def _scores(
        self,
        query: SetSignature,
        embedding: np.ndarray | None,
        positions: np.ndarray,
        n_threads: int,
    ) -> np.ndarray:
        addresses, _buffers = self._records.locate(positions)
        scores = np.concatenate(share(partial(self._reranker.score, query), addresses, n_threads))
        if self._metric is None or embedding is None:
            return scores
        return self._metric.stretch.scores(scores[None], embedding, self._embeddings[positions])[0]

    @cached_property
    def _embeddings(self) -> np.ndarray:
        return self._catalogue.read(self._catalogue.parts, "embeddings", np.float32)
