"""What an index measures of itself, and the choice between hashing and a scan that rests on it."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dpmk.progress import Progress
from dpmk.pyramid.by_set import SetSignature, join, split
from dpmk.search.exact import ExactSearch, Queries
from dpmk.search.hashed import HashedSearch
from dpmk.search.metric import Metric
from dpmk.storage.index import Catalogue

K = 10
WANTED_RECALL, LEAST_RECALL = 0.95, 0.9
FEWEST_SETS = 128
_N_QUERIES, _FEWEST_QUERIES, _MOST_QUERY_FEATURES, _PARTS_SAMPLED = 128, 16, 2**18, 32
_STEPS = (16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512, 1024, 2048)
_NEAR_RANK, _FAR_RANK = 32, 128
_N_TIMED = 9
_MARGIN = 1.5  # hashing must promise to be this much faster, since the timings are rough
_LOAD_SECONDS, _LOAD_SECONDS_PER_SET = 0.2, 5e-6  # importing faiss, and reading the codes
_FIRST_USE_SECONDS = 2e-5  # mapping and checking a record

Clock = Callable[[], float]


@dataclass(frozen=True)
class Calibration:
    """Recall@10 and seconds a query, for a rising number of candidates; and what a scan costs."""

    candidates: list[int]
    recall: list[float]
    recall_without_copies: list[float]
    seconds: list[float]
    exact_seconds: dict[str, float]  # for each column: a "lone" query, each "further" one, "load"

    @property
    def _worst(self) -> np.ndarray:
        return np.minimum(self.recall, self.recall_without_copies)

    def default_candidates(self, k: int = K) -> int:
        """The fewest that reach the wanted recall. More neighbours need more in proportion."""
        step = np.argmax(self._worst >= min(WANTED_RECALL, self._worst.max()))
        return math.ceil(self.candidates[step] * max(k / K, 1))

    def recall_at(self, n_candidates: int, k: int = K) -> float:
        """The lower of the two measures, interpolated."""
        return float(
            np.interp(n_candidates / max(k / K, 1), [0, *self.candidates], [0, *self._worst])
        )

    def favours_hashing(self, job: "Job") -> bool:
        if self.recall_at(job.n_candidates, job.k) < LEAST_RECALL:
            return False
        each = np.interp(job.n_candidates, self.candidates, self.seconds)
        hashed = job.n_queries * each * max(job.n_candidates / self.candidates[-1], 1)
        if job.is_only_search:
            hashed += _LOAD_SECONDS + _LOAD_SECONDS_PER_SET * job.n_sets
            hashed += _FIRST_USE_SECONDS * min(job.n_queries * job.n_candidates, job.n_sets)
        costs = self.exact_seconds
        exact = job.n_sets * (costs["lone"] + (job.n_queries - 1) * costs["further"])
        exact += job.n_streamed * costs["load"]
        return bool(hashed * _MARGIN < exact / job.exact_threads)


@dataclass(frozen=True)
class Job:
    n_sets: int
    n_queries: int
    k: int
    n_candidates: int
    n_streamed: int
    exact_threads: int
    is_only_search: bool


def calibrate(
    catalogue: Catalogue, metric: Metric | None, n_threads: int, progress: Progress
) -> Calibration | None:
    """Search for a sample of the index's own sets. None if too few can serve as queries."""
    positions, sets = _sample(catalogue)
    if len(catalogue) < FEWEST_SETS or len(sets) < _FEWEST_QUERIES:
        return None
    steps = [count for count in _STEPS if count <= len(catalogue) // 2]
    progress("measuring", 0, len(steps))
    exact, queries = ExactSearch(catalogue, metric, 0, n_threads), _as_queries(sets, metric)
    found, truth = exact.search([queries], _FAR_RANK)
    left_out = found == positions[:, None], (found == positions[:, None]) | _are_copies(truth)
    hashed = HashedSearch(catalogue, metric, 0, 1)
    # An object store's delays are waiting, not work. Each timing there costs many requests.
    clock, n_timed = (time.thread_time, _N_TIMED) if catalogue.root.path else (time.monotonic, 2)
    lone = [_as_queries([one], metric) for one in sets[:n_timed]]
    rows: list[tuple] = []
    for count in steps:
        candidates = hashed.candidates(queries, count)
        recalls = [_recall(candidates, found, truth, mask) for mask in left_out]
        searches = [partial(hashed.search, [one], K, count) for one in lone]
        _time(searches, clock)  # the first use of a record costs more
        seconds = _time(searches, clock)
        rows.append((count, *recalls, seconds))
        progress("measuring", len(rows), len(steps))
        if min(recalls) >= 0.99 or (min(recalls) >= WANTED_RECALL and count >= 256):
            progress("measuring", len(steps), len(steps))
            break
    counts, plain, without_copies, times = map(list, zip(*rows, strict=True))
    return Calibration(
        counts, plain, without_copies, times, _time_scan(exact, queries, lone, clock)
    )


def _sample(catalogue: Catalogue) -> tuple[np.ndarray, list[SetSignature]]:
    """Sets from all over the index, leaving out empty ones and those whose labels a metric saw."""
    rng, columns = np.random.default_rng(0), catalogue.columns
    usable = np.flatnonzero(~columns["seen"] & (columns["hashes"] != 0))
    owners = np.searchsorted(catalogue.edges, usable, side="right") - 1
    if len(distinct := np.unique(owners)) > _PARTS_SAMPLED:
        usable = usable[np.isin(owners, rng.choice(distinct, _PARTS_SAMPLED, replace=False))]
    chosen = rng.permutation(usable)[:_N_QUERIES]
    n_fitting = np.sum(columns["sizes"][chosen].cumsum() <= _MOST_QUERY_FEATURES)
    chosen = np.sort(chosen[: max(n_fitting, _FEWEST_QUERIES)])
    return chosen, list(_signatures_at(catalogue, chosen))


def _signatures_at(catalogue: Catalogue, positions: np.ndarray) -> Iterator[SetSignature]:
    for part in catalogue.parts:
        if len(own := positions[(positions >= part.sets.start) & (positions < part.sets.stop)]):
            yield from split(catalogue.signatures(part), own - part.sets.start)


def _as_queries(sets: list[SetSignature], metric: Metric | None) -> Queries:
    signatures = join(sets)
    return Queries(signatures, metric.embed([signatures])[0] if metric else None)


def _are_copies(scores: np.ndarray) -> np.ndarray:
    """Near copies, such as other crops of a query's image, are easy to find; a new query has none.

    Scores fall about evenly with the logarithm of the rank. Copies stand above where that starts.
    """
    near, far = scores[:, _NEAR_RANK - 1, None], scores[:, _FAR_RANK - 1, None]
    return scores > near + (near - far) * math.log(_NEAR_RANK) / math.log(_FAR_RANK / _NEAR_RANK)


def _recall(
    candidates: list[np.ndarray], found: np.ndarray, truth: np.ndarray, left_out: np.ndarray
) -> float:
    """By score, so that either of two tied sets counts."""
    n_hits = 0
    for chosen, best, scores, out in zip(candidates, found, truth, left_out, strict=True):
        good = best[~out & (scores >= scores[~out][K - 1])]
        n_hits += min(int(np.isin(good, chosen).sum()), K)
    return n_hits / (K * len(found))


def _time_scan(
    exact: ExactSearch, queries: Queries, lone: list[Queries], clock: Clock
) -> dict[str, float]:
    """On the first block alone."""
    parts = exact.blocks[0]
    block, n_sets = exact.load(parts), parts[-1].sets.stop
    batches = [partial(exact.match, block, queries)] * 2
    streams = [lambda: list(exact.stream(parts[:1], lone[0]))] * 2
    return {
        "lone": _time([partial(exact.match, block, one) for one in lone], clock) / n_sets,
        "further": _time(batches, clock) / queries.n_sets / n_sets,
        "load": _time(streams, clock) / len(parts[0].sets),
    }


def _time(actions: Iterable[Callable[[], Any]], clock: Clock) -> float:
    """Nearly the least of their times, which other work on the machine sways least."""
    seconds = []
    for action in actions:
        started = clock()
        action()
        seconds.append(clock() - started)
    return sorted(seconds)[len(seconds) // 4]
