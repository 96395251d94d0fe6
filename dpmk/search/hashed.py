"""Pyramid match hashing: a shortlist by Hamming distance, narrowed and then reranked exactly."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dpmk.blocks import group_into_blocks
from dpmk.metric.applying import Metric
from dpmk.pyramid.matching.neighbours import BestNeighbours, Candidates
from dpmk.pyramid.signing.by_set import SetSignature, regroup, split
from dpmk.search import codes
from dpmk.search.hamming import FEWEST_SETS_LISTED, InvertedFile, file_codes
from dpmk.search.scoring import Queries, Scorer
from dpmk.storage.index import Catalogue
from dpmk.threads import map_on_threads

# For each candidate that is reranked. Each stage then loses a like share of the neighbours.
_SHORTLISTED, _SCANNED = 12, 96
_MOST_CANDIDATES_HELD = 2**14  # where signatures cannot be kept; a batch shares its reads
_BYTES_BY_SET = 3  # for each stored byte, since every set then has its own copy of each key


class HashedSearch:
    """Holds the codes in memory and, if they fit in `memory`, the signatures that it has read."""

    def __init__(
        self, catalogue: Catalogue, metric: Metric | None, memory: float, n_threads: int
    ) -> None:
        self._catalogue, self._n_threads = catalogue, n_threads
        self._scorer = Scorer(catalogue, metric)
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

        def rerank(signatures: dict[int, SetSignature], row: int) -> np.ndarray:
            others = regroup([signatures[one] for one in candidates[row].tolist()], among=sets[row])
            return self._scorer.scores(queries.one(row, sets[row]), others, candidates[row])[0]

        scores: list[np.ndarray] = []
        for batch in group_into_blocks(([count] * len(sets), _MOST_CANDIDATES_HELD)):
            work = partial(rerank, self._signatures(np.unique(candidates[batch])))
            scores += map_on_threads(work, range(len(sets))[batch], self._n_threads)
            del work  # so that two batches are never held
        rows = np.arange(len(sets), dtype=np.int32).repeat(count)
        columns = np.concatenate(candidates, dtype=np.int32)
        best = BestNeighbours(len(sets), k)
        best.offer(Candidates(rows, columns, np.concatenate(scores)))
        return best.ranked()

    def _signatures(self, rows: np.ndarray) -> dict[int, SetSignature]:
        """Those of at least these sets. A partition that can be kept is kept whole."""
        store, found = self._catalogue.signatures, {} if self._kept is None else self._kept
        rows = np.array([row for row in rows.tolist() if row not in found], np.int64)
        owners = store.partition_of(rows)

        def read(owner: int) -> None:
            whole = np.array(store.partitions[owner].sets)
            own = rows[owners == owner] if self._kept is None else whole
            found.update(zip(own.tolist(), store.of_rows(own), strict=True))

        map_on_threads(read, np.unique(owners), self._n_threads)
        return found


def fits(catalogue: Catalogue, memory: float) -> bool:
    """Whether hashing can keep all of an index's signatures in so many bytes."""
    n_bytes = sum(part.blob["bytes"] for part in catalogue.signatures.partitions)
    return _BYTES_BY_SET * n_bytes < memory
