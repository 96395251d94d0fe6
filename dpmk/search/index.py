"""A saved index, and searching it with sets that it has never seen."""

import math
import numbers
import os
from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import psutil
from joblib import cpu_count

from dpmk.checks import whole_number
from dpmk.errors import InputError
from dpmk.metric.applying import Metric
from dpmk.progress import Progress, silent
from dpmk.pyramid.matching.matrix import map_on_threads
from dpmk.pyramid.sets import Sets, as_sets
from dpmk.pyramid.signing.partitions import partition, sign
from dpmk.search.calibration import LEAST_RECALL, Calibration, K
from dpmk.search.containment import are_short
from dpmk.search.exact import ExactSearch
from dpmk.search.hamming import load_faiss
from dpmk.search.hashed import HashedSearch, fits
from dpmk.search.scoring import Queries
from dpmk.storage.features.extraction import check_same_extraction
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.index import Catalogue
from dpmk.storage.publishing.published import open_published

METHODS = ("auto", "exact", "hash")
MAX_RESULTS = 2**30
_QUERIES_PER_PARTITION = 256
_PARTITIONS_AT_ONCE = 16
_SETS_SCANNED_FOR_A_CANDIDATE = 300  # scanning so many costs as much as hashing for one candidate
_FURTHER_QUERY = 1 / 4  # of the first one's cost, in a scan that they share


class Found(tuple[np.ndarray, np.ndarray]):
    """Unpacks as `positions, scores`, each (queries, k), best first; and says how they were found.

    `method` is "exact" or "hash". `candidates` is the number of sets scored for each query, and
    `recall` what the index measured for that number, if it could. `seen` marks the queries whose
    labels the index's metric saw; leave those out of any measure of accuracy.
    """

    positions = property(lambda self: self[0])
    scores = property(lambda self: self[1])
    method: str
    candidates: int
    recall: float | None
    seen: np.ndarray

    def described(self, **facts: Any) -> Self:
        vars(self).update(facts)
        return self


class Index:
    """`ids`, `labels` and `groups` describe the sets at the positions that `search` returns."""

    n_added = 0
    """How many sets the `build_index` that returned this index added."""

    def __init__(self, catalogue: Catalogue, memory: float | None, n_jobs: int | None) -> None:
        self._catalogue, self.location = catalogue, catalogue.published.root
        recipe, columns = catalogue.recipe, catalogue.columns
        self.grids, self.n_bits = recipe.grids, recipe.n_bits
        self.ids, self.labels, self.groups = map(columns.get, ("ids", "labels", "groups"))
        self.extraction = catalogue.extraction
        self.metric = Metric(recipe.metric, self.location) if recipe.metric else None
        self.calibration = Calibration.of(catalogue)
        self._memory = psutil.virtual_memory().available / 2 if memory is None else memory
        self._n_threads = cpu_count() if n_jobs in (None, -1) else whole_number(n_jobs, "n_jobs", 1)
        self._exact = ExactSearch(catalogue, self.metric, self._memory, self._n_threads)

    def __len__(self) -> int:
        return len(self._catalogue)

    def __repr__(self) -> str:
        return f"<Index {self.location}: {len(self)} sets>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self._catalogue, None, None)

    def search(
        self,
        sets: Any,
        k: int = K,
        method: str = "auto",
        *,
        candidates: float | None = None,
        whole: bool = False,
        progress: Progress = silent,
    ) -> Found:
        """The positions and exact scores of each set's best `k` neighbours, or of all if fewer.

        `sets` is a sequence of (m, d) arrays, or a feature store. `candidates` trades recall for
        speed: how many sets hashing reranks for each query or, below 1, what share of the index.

        With the auto kernel, a set that is far larger than the query scores by how much of the
        query it contains, if that is more than the kernel's value. `whole` turns that off.
        """
        k = min(whole_number(k, "The number of neighbours", 1), len(self))
        sets, n_candidates = self._checked_sets(sets), self._n_candidates(candidates, k)
        if len(sets) * k > MAX_RESULTS:
            raise InputError(f"That makes over {MAX_RESULTS:,} results. Ask for fewer at a time.")
        sizes = None if whole else self.grids.capped_sizes(sets.sizes)
        hashes = self._hashes(method, len(sets), k, n_candidates)
        hashes &= method == "hash" or not self._has_parts(sizes)
        positions, scores = np.empty((len(sets), k), np.int64), np.empty((len(sets), k), np.float32)
        seen = np.zeros(len(sets), bool)
        for rows, queries in self._prepare(sets, sizes):
            seen[rows] = np.concatenate([part.seen for part in queries])
            positions[rows], scores[rows] = (
                self._hashed.search(queries, k, n_candidates)
                if hashes
                else self._exact.search(queries, k)
            )
            progress("searching", rows.stop, len(sets))
        if self.metric and isinstance(sets, FeatureStore):
            seen |= self.metric.has_seen(None, sets.ids, sets.groups)
        found = Found((positions, scores)).described(seen=seen)
        if not hashes:
            return found.described(method="exact", candidates=len(self), recall=1.0)
        measured = None if self._has_parts(sizes) else self.calibration
        recall = measured and measured.recall_at(n_candidates, k)
        return found.described(method="hash", candidates=n_candidates, recall=recall)

    def read_queries(self, sources: Any, **options: Any) -> list[Any]:
        """Read files in the way that the indexed sets were. Each result has `id` and `features`."""
        from dpmk.ingest.api import read_sets

        if (
            self.extraction
            and self.extraction.get("n_coordinates")
            and not self.grids.n_coordinates
        ):
            options = {"positions": "none", **options}  # which the kernel would ignore
        return read_sets(sources, self.extraction, name=self.location, **options)

    @cached_property
    def _hashed(self) -> HashedSearch:
        return HashedSearch(self._catalogue, self.metric, self._memory, self._n_threads)

    def _checked_sets(self, sets: Any) -> Sets:
        if isinstance(sets, str | os.PathLike | Location):
            sets = open_store(sets)
        if isinstance(sets, FeatureStore):
            check_same_extraction(sets.extraction, self.extraction, sets.location, self.location)
        if isinstance(sets, np.ndarray) and sets.ndim == 2 and sets.dtype != object:
            raise InputError("Expected a sequence of sets. Put a single one in a list.")
        self.grids.check_sets(checked := as_sets(sets))
        return checked

    def _n_candidates(self, given: float | None, k: int) -> int:
        if given is None:
            given = self.calibration.default_candidates(k) if self.calibration else 32 * max(k, K)
        elif not isinstance(given, numbers.Real) or not 0 < given < math.inf:
            raise InputError(f"The candidates must be a count, or a share below 1, not {given!r}.")
        return min(max(int(given * len(self) if given < 1 else given), k), len(self))

    def _hashes(self, method: str, n_queries: int, k: int, n_candidates: int) -> bool:
        if method not in METHODS:
            raise InputError(f"The method must be one of {', '.join(METHODS)}, not {method!r}.")
        if method == "hash":
            if not self.n_bits:
                raise InputError(
                    f"{self.location} has no codes, since it was built with `n_bits=0` or with "
                    "`normalize=False`, for which no hash exists. Use `method='exact'`."
                )
            load_faiss()
            return True
        if method == "exact" or not self.calibration or not find_spec("faiss"):
            return False
        if self.calibration.recall_at(n_candidates, k) < LEAST_RECALL:
            return False
        if not fits(self._catalogue, self._memory):  # each candidate then costs a partition's read
            return 2 * n_queries * n_candidates < len(self._catalogue.signatures.partitions)
        scanning = len(self) * (1 + (n_queries - 1) * _FURTHER_QUERY) / self._n_threads
        turns = -(-n_queries // self._n_threads)  # each hashed query has one thread
        return turns * n_candidates * _SETS_SCANNED_FOR_A_CANDIDATE < scanning

    def _has_parts(self, sizes: np.ndarray | None) -> bool:
        """Whether a query is far smaller than most sets. Hashing finds only like wholes."""
        if sizes is None or not self._catalogue.recipe.probe:
            return False
        return bool(are_short(sizes, self._catalogue.usual_size).any())

    def _prepare(
        self, sets: Sets, sizes: np.ndarray | None
    ) -> Iterator[tuple[slice, list[Queries]]]:
        """Sign a few thousand queries at a time, so that memory does not grow with their number."""

        def prepare(part: range) -> Queries:
            own = None if sizes is None else sizes[part.start : part.stop]
            return Queries.of(sign(self.grids, sets, part), self.metric, own)

        parts = partition(sets.sizes, self.grids, _QUERIES_PER_PARTITION)
        for start in range(0, len(parts), _PARTITIONS_AT_ONCE):
            own = parts[start : start + _PARTITIONS_AT_ONCE]
            yield slice(own[0].start, own[-1].stop), map_on_threads(prepare, own, self._n_threads)
        sets.check_unchanged()


def open_index(
    path: "PathLike | Index", *, memory: float | None = None, n_jobs: int | None = None
) -> Index:
    """Open an index. No signatures are read yet.

    Searches keep up to `memory` bytes of it for later searches; by default half of what is
    free. Give 0 if there will be only one. `n_jobs` is the number of threads; by default all.
    """
    if isinstance(path, Index):
        return path
    return Index(open_published(path, Catalogue.read, "index"), memory, n_jobs)
