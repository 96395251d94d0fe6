"""The recall that an index measures of its own hashing."""

import math
from dataclasses import dataclass

import numpy as np

from dpmk.metric.applying import Metric
from dpmk.progress import Progress
from dpmk.pyramid.signing.by_set import regroup
from dpmk.search.exact import ExactSearch
from dpmk.search.hashed import HashedSearch
from dpmk.search.scoring import Queries
from dpmk.storage.index import Catalogue

K = 10
WANTED_RECALL, LEAST_RECALL = 0.95, 0.9
FEWEST_SETS = 128
_N_QUERIES, _FEWEST_QUERIES, _MOST_QUERY_FEATURES, _PARTS_SAMPLED = 128, 16, 2**18, 32
_STEPS = (16, 24, 32, 48, 64, 96, 128, 160, 192, 256, 384, 512, 1024, 2048)
_NEAR_RANK, _FAR_RANK = 32, 128


@dataclass(frozen=True)
class Calibration:
    """Recall@10 for a rising number of candidates."""

    candidates: list[int]
    recall: list[float]
    recall_without_copies: list[float]

    @classmethod
    def of(cls, catalogue: Catalogue) -> "Calibration | None":
        measured = catalogue.published.header["calibration"]
        return measured and cls(**measured)

    @property
    def _worst(self) -> np.ndarray:
        return np.minimum(self.recall, self.recall_without_copies)

    def default_candidates(self, k: int = K) -> int:
        """The fewest that reach the wanted recall. More neighbours need more in proportion."""
        step = np.argmax(self._worst >= min(WANTED_RECALL, self._worst.max()))
        return math.ceil(self.candidates[step] * max(k / K, 1))

    def recall_at(self, n_candidates: int, k: int = K) -> float:
        """The lower of the two measures, interpolated."""
        counts, recalls = [0, *self.candidates], [0, *self._worst]
        return float(np.interp(n_candidates / max(k / K, 1), counts, recalls))


def calibrate(catalogue: Catalogue, n_threads: int, progress: Progress) -> Calibration | None:
    """Search for a sample of the index's own sets. None if too few can serve as queries."""
    recipe = catalogue.recipe
    metric = Metric(recipe.metric, catalogue.published.root) if recipe.metric else None
    positions = _sample(catalogue, metric)
    if len(catalogue) < FEWEST_SETS or len(positions) < _FEWEST_QUERIES:
        return None
    steps = [count for count in _STEPS if count <= len(catalogue) // 2]
    progress("measuring", 0, len(steps))
    signatures = regroup(catalogue.signatures.of_rows(positions))[0]
    queries = Queries.of(signatures, metric, catalogue.columns["sizes"][positions])
    found, truth = ExactSearch(catalogue, metric, 0, n_threads).search([queries], _FAR_RANK)
    left_out = found == positions[:, None], (found == positions[:, None]) | _are_copies(truth)
    hashed, rows = HashedSearch(catalogue, metric, 0, n_threads), []
    for count in steps:
        candidates = hashed.candidates(queries, count)
        recalls = [_recall(candidates, found, truth, mask) for mask in left_out]
        rows.append((count, *recalls))
        if min(recalls) >= 0.99 or (min(recalls) >= WANTED_RECALL and count >= 256):
            break
    progress("measuring", len(steps), len(steps))
    return Calibration(*map(list, zip(*rows, strict=True)))


def _sample(catalogue: Catalogue, metric: Metric | None) -> np.ndarray:
    """Sets from all over the index, leaving out empty ones and those whose labels a metric saw."""
    rng, columns = np.random.default_rng(0), catalogue.columns
    is_usable = columns["hashes"] != 0
    if metric:
        is_usable &= ~catalogue.table("seen")[:, 0]
        is_usable &= ~metric.has_seen(columns["hashes"], columns["ids"], columns.get("groups"))
    usable = np.flatnonzero(is_usable)
    owners = catalogue.signatures.partition_of(usable)
    if len(distinct := np.unique(owners)) > _PARTS_SAMPLED:
        usable = usable[np.isin(owners, rng.choice(distinct, _PARTS_SAMPLED, replace=False))]
    chosen = rng.permutation(usable)[:_N_QUERIES]
    n_fitting = np.sum(columns["sizes"][chosen].cumsum() <= _MOST_QUERY_FEATURES)
    return np.sort(chosen[: max(n_fitting, _FEWEST_QUERIES)])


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
