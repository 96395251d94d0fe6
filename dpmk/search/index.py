"""A saved index, and searching it with sets that it has never seen."""

from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
import psutil
from joblib import cpu_count

from dpmk.checks import count_of_candidates, whole_number
from dpmk.cluster.shortlists import Shortlist, rerank
from dpmk.errors import InputError
from dpmk.exact.reranking import Measure, measure_named
from dpmk.ingest.listing import Listing
from dpmk.ingest.queries import open_sets, read_like
from dpmk.metric.applying import Metric
from dpmk.progress import Progress, ProgressLike, as_progress, silent
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.partitions import partition, sign
from dpmk.search.calibration import LEAST_RECALL, Calibration, K
from dpmk.search.containment import are_short
from dpmk.search.exact import ExactSearch
from dpmk.search.found import Found
from dpmk.search.hamming import load_faiss
from dpmk.search.hashed import HashedSearch, fits
from dpmk.search.scoring import Queries
from dpmk.storage.features.originals import Originals, Stores
from dpmk.storage.features.origins import find_beside, origins_of
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.arrays import METADATA
from dpmk.storage.files.location import Location, PathLike, Stamp
from dpmk.storage.index import Catalogue
from dpmk.storage.publishing.published import open_published
from dpmk.threads import map_on_threads

METHODS = ("auto", "exact", "hash")
MAX_RESULTS = 2**30
_QUERIES_PER_PARTITION = 256
_PARTITIONS_AT_ONCE = 16
_SETS_SCANNED_FOR_A_CANDIDATE = 300  # scanning so many costs as much as hashing for one candidate
_FURTHER_QUERY = 1 / 4  # of the first one's cost, in a scan that they share


class Index:
    """Sets that are ready to be searched. `ids`, `labels` and `groups` have a value for each."""

    n_added = n_removed = 0
    """By the `build_index` that returned this index. A changed set counts as both."""

    def __init__(
        self,
        catalogue: Catalogue,
        memory: float | None,
        n_jobs: int | None,
        features: Stores = None,
        allow_stale: bool = False,
    ) -> None:
        self._allow_stale = allow_stale or features is not None
        self._checked: dict[Location, Stamp | None] | None = None
        self._features, self._judged = features, set[str]()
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
        kind = self.grids.parameters.kind
        return f"<Index {self.location}: {len(self):,} sets, by the {kind} kernel>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self._catalogue, None, None, self._features, self._allow_stale)

    def search(
        self,
        sets: Any,
        k: int = K,
        method: str = "auto",
        *,
        candidates: float | None = None,
        whole: bool = False,
        rerank: str | None = None,
        progress: ProgressLike = True,
    ) -> Found:
        """Find each query's most similar sets, and return them as `Found`.

        With the auto kernel, a short query also finds the far larger sets that contain it.

        Parameters
        ----------
        sets
            The queries: a list of (m, d) arrays, a feature store, files or `Texts`.
        k
            How many neighbours to find for each.
        method
            "exact" scans all sets, "hash" scores only likely ones, and "auto" hashes if that is
            quicker and finds nearly all.
        candidates
            How many sets hashing or `rerank` scores for each query or, below 1, what share of the
            index. More is slower and misses fewer.
        whole
            Compare whole sets, even where the query is short.
        rerank
            "matching" or "maxsim", to order the candidates by that exact measure.
        progress
            Whether to show progress bars, or a function to report to.
        """
        k = min(whole_number(k, "The number of neighbours", 1), len(self))
        if method not in METHODS:
            raise InputError(f"The method must be one of {', '.join(METHODS)}, not {method!r}.")
        measure = None if rerank is None else measure_named(rerank)
        self.check_up_to_date()
        sets = self.open_sets(sets, progress := as_progress(progress))
        self.grids.check_sets(sets)
        if len(sets) * k > MAX_RESULTS:
            raise InputError(f"That makes over {MAX_RESULTS:,} results. Ask for fewer at a time.")
        sizes = None if whole and not measure else self.grids.capped_sizes(sets.sizes)
        if measure:
            found = self._reranked(sets, sizes, k, method, candidates, measure, progress)
        else:
            found = self._by_kernel(sets, sizes, k, method, candidates, progress)
        return found.described(queries=Listing.of(sets), columns=Listing.of(self))

    def check_up_to_date(self) -> None:
        """Refuse to go on if an indexed store no longer has its sets as the index does.

        After the first time, it looks again only if dpmk has written to such a store.
        """
        marks = self._checked
        if self._allow_stale or (marks is not None and all(m.stamp() == marks[m] for m in marks)):
            return
        origins = origins_of(self._catalogue.published)
        places = (find_beside(self.location, own.get("home"), own["store"]) for own in origins)
        marks = {place / METADATA: (place / METADATA).stamp() for place in places if place}
        self._catalogue.check_up_to_date()
        self._checked = marks

    def open_sets(self, given: Any, progress: Progress = silent) -> Sets:
        """Arrays, a store, or files, which are read as the indexed sets were."""
        return open_sets(given, self, positions=bool(self.grids.n_coordinates), progress=progress)

    def read_queries(self, sources: Any) -> list[Any]:
        """Read files in the way that the indexed sets were. Each result has `id` and `features`."""
        return read_like(sources, self, bool(self.grids.n_coordinates))

    def _by_kernel(
        self,
        sets: Sets,
        sizes: np.ndarray | None,
        k: int,
        method: str,
        candidates: float | None,
        progress: Progress,
    ) -> Found:
        n_candidates = self._n_hashed(candidates, k)
        hashes = self._hashes(method, len(sets), k, n_candidates)
        hashes &= method == "hash" or not self._has_parts(sizes)
        positions, scores = np.empty((len(sets), k), np.int64), np.empty((len(sets), k), np.float32)
        seen = np.zeros(len(sets), bool)
        for rows, queries in self._prepare(sets, sizes, self.metric, _PARTITIONS_AT_ONCE):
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

    def _reranked(
        self,
        sets: Sets,
        sizes: np.ndarray | None,
        k: int,
        method: str,
        candidates: float | None,
        measure: Measure,
        progress: Progress,
    ) -> Found:
        """A scan of the plain kernel picks the candidates: a metric is no guide to the measure."""
        if method == "hash":
            raise InputError("`rerank` takes its candidates from a scan. Drop `method='hash'`.")
        originals = self._originals
        measure.check_sizes(sets.sizes, originals.sizes)
        if candidates is None:
            candidates = measure.n_candidates(k, self._catalogue.usual_size)
        n_candidates = count_of_candidates(candidates, k, len(self))
        positions, scores = np.empty((len(sets), k), np.int64), np.empty((len(sets), k))
        for rows, queries in self._prepare(sets, sizes, None, n_parts=1):
            queries = [part._replace(measure=measure) for part in queries]
            picked = self._exact.search(queries, n_candidates)[0]
            shortlists = [Shortlist(*pair) for pair in enumerate(picked)]
            positions[rows], scores[rows] = rerank(
                measure, sets[rows], shortlists, originals, k, self._n_threads
            )
            progress("reranking", rows.stop, len(sets))
        if len(sets) and n_candidates < len(self) and measure.name not in self._judged:
            self._judged.add(measure.name)
            measure.note_if_unsuited(originals.read(positions[0, :1])[positions[0, 0]])
        recall = 1.0 if n_candidates == len(self) else None
        facts = {"rerank": measure.name, "candidates": n_candidates, "recall": recall}
        found = Found((positions, scores))
        return found.described(method="exact", seen=np.zeros(len(sets), bool), **facts)

    @cached_property
    def _originals(self) -> Originals:
        catalogue = self._catalogue
        hashes, ids = catalogue.columns["hashes"], catalogue.columns["ids"]
        originals = Originals.find(catalogue.published, hashes, ids, self._features)
        originals.memory = self._memory - self._exact.kept_bytes
        return originals

    @cached_property
    def _hashed(self) -> HashedSearch:
        return HashedSearch(self._catalogue, self.metric, self._memory, self._n_threads)

    def _n_hashed(self, given: float | None, k: int) -> int:
        if given is None:
            given = self.calibration.default_candidates(k) if self.calibration else 32 * max(k, K)
        return count_of_candidates(given, k, len(self))

    def _hashes(self, method: str, n_queries: int, k: int, n_candidates: int) -> bool:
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
        self, sets: Sets, sizes: np.ndarray | None, metric: Metric | None, n_parts: int
    ) -> Iterator[tuple[slice, list[Queries]]]:
        """Sign so many partitions at a time, so that memory does not grow with their number."""

        def prepare(part: range) -> Queries:
            own = None if sizes is None else sizes[part.start : part.stop]
            return Queries.of(sign(self.grids, sets, part), metric, own)

        parts = partition(sets.sizes, self.grids, _QUERIES_PER_PARTITION)
        for start in range(0, len(parts), n_parts):
            own = parts[start : start + n_parts]
            yield slice(own[0].start, own[-1].stop), map_on_threads(prepare, own, self._n_threads)
        sets.check_unchanged()


def open_index(
    path: "PathLike | Index",
    *,
    memory: float | None = None,
    n_jobs: int | None = None,
    features: Stores = None,
    allow_stale: bool = False,
) -> Index:
    """Open an index. No signatures are read yet.

    Searches keep up to `memory` bytes of it for later searches; by default half of what is
    free. Give 0 if there will be only one. `n_jobs` is the number of threads; by default all.
    `features` names the indexed store or stores, for reranking, if they have moved. With
    `allow_stale`, searches go on when the indexed store has changed, as a service may need.
    """
    if isinstance(path, Index):
        return path
    return Index(
        open_published(path, Catalogue.read, "index"), memory, n_jobs, features, allow_stale
    )
