"""What is known about some points, as labels or as pairs: a source of constraints, and a judge."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from dpmk.errors import InputError
from dpmk.metric.itml import Pairs

_SIMILAR_SHARE = 1 / 3
_OVERSAMPLING = 4
_KEPT_TOGETHER = 8  # of each class, when only some points fit, so that similar pairs remain


@dataclass(frozen=True)
class ByLabels:
    classes: np.ndarray  # negative for an unlabelled point
    groups: np.ndarray

    MEASURE = "nearest-neighbour accuracy"

    def members(self, most: int, rng: np.random.Generator) -> np.ndarray:
        """At most so many of the points about which something is known."""
        labelled = rng.permutation(np.flatnonzero(self.classes >= 0))
        classes = self.classes[labelled]
        turns = rng.permutation(self.classes.max(initial=0) + 1)[classes]
        order = np.lexsort((turns, _rank_within(classes) // _KEPT_TOGETHER))
        return np.sort(labelled[order[:most]])

    def among(self, points: np.ndarray) -> Self:
        return type(self)(self.classes[points], self.groups[points])

    def constraints(self, most: int, rng: np.random.Generator) -> Pairs:
        order = np.argsort(self.classes, kind="stable")
        order = order[self.classes[order] >= 0]
        classes = self.classes[order]
        first = rng.integers(len(order), size=most * _OVERSAMPLING * bool(len(order)))
        starts, stops = np.searchsorted(classes, classes), np.searchsorted(classes, classes + 1)
        mates = rng.integers(starts[first], stops[first])
        others = rng.integers(len(order), size=len(first))
        similar = _distinct(first, mates, first != mates, rng)[: int(most * _SIMILAR_SHARE) or 1]
        dissimilar = _distinct(first, others, classes[first] != classes[others], rng)
        one, other = order[rng.permutation(np.vstack([similar, dissimilar])[:most])].T
        return Pairs(one, other, self.classes[one] == self.classes[other])

    def strata(self) -> np.ndarray:
        return self.classes

    def judge(self, queries: np.ndarray, similarities: np.ndarray) -> np.ndarray:
        """How many cases these queries make, and their summed accuracy and average precision."""
        allowed = self.groups[queries, None] != self.groups
        order = np.argsort(np.where(allowed, -similarities, np.inf), axis=1)
        hits = np.take_along_axis(allowed & (self.classes[queries, None] == self.classes), order, 1)
        hits = hits[hits.any(axis=1)]
        precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
        averages = (precisions * hits).sum(axis=1) / hits.sum(axis=1)
        return np.array([len(hits), hits[:, 0].sum(), averages.sum()])


@dataclass(frozen=True)
class ByPairs:
    pairs: Pairs
    groups: np.ndarray

    MEASURE = "area under the ROC curve"

    def members(self, most: int, rng: np.random.Generator) -> np.ndarray:
        ends = rng.permutation(np.column_stack(self.pairs[:2])).ravel()
        return np.sort(ends[np.sort(np.unique(ends, return_index=True)[1])[:most]])

    def among(self, points: np.ndarray) -> Self:
        places = np.full(len(self.groups), -1)
        places[points] = np.arange(len(points))
        first, second = places[self.pairs.first], places[self.pairs.second]
        pairs = Pairs(first, second, self.pairs.similar).take((first >= 0) & (second >= 0))
        return type(self)(pairs, self.groups[points])

    def constraints(self, most: int, rng: np.random.Generator) -> Pairs:
        return self.pairs.take(rng.permutation(len(self.pairs.first))[:most])

    def strata(self) -> np.ndarray:
        return np.zeros(len(self.groups), int)

    def judge(self, queries: np.ndarray, similarities: np.ndarray) -> np.ndarray:
        """How many pairs hold a query, and that many times their area under the curve, twice."""
        rows = np.full(len(self.groups), -1)
        rows[queries] = np.arange(len(queries))
        first, second, similar = self.pairs.take(np.maximum(*rows[np.array(self.pairs[:2])]) >= 0)
        if similar.all() or not similar.any():
            return np.zeros(3)
        query, other = np.where(rows[first] >= 0, (first, second), (second, first))
        ranks = rankdata(similarities[rows[query], other])
        area = (ranks[similar].mean() - (similar.sum() + 1) / 2) / (~similar).sum()
        return len(similar) * np.array([1, area, area])


Supervision = ByLabels | ByPairs


def checked_pairs(similar: Any, dissimilar: Any, n_points: int) -> Pairs:
    """Pairs from two (pairs, 2) arrays of positions, either of which may be None."""
    kinds = []
    for name, given in (("similar", similar), ("dissimilar", dissimilar)):
        pairs = np.asarray([] if given is None else given)
        pairs = pairs if pairs.size else np.empty((0, 2), np.int64)
        is_table = pairs.ndim == 2 and pairs.shape[1] == 2 and pairs.dtype.kind in "iu"
        if not is_table or (pairs < 0).any() or (pairs >= n_points).any():
            raise InputError(f"`{name}` must hold pairs of positions from 0 to {n_points - 1}.")
        pairs = np.unique(np.sort(pairs.astype(np.int64), axis=1), axis=0)
        kinds.append(pairs[pairs[:, 0] != pairs[:, 1]])
    both, counts = np.unique(np.vstack(kinds), axis=0, return_counts=True)
    if (counts > 1).any():
        first, second = both[counts.argmax()]
        raise InputError(f"The pair at positions {first} and {second} is given as both kinds.")
    first, second = np.vstack(kinds).T
    return Pairs(first, second, np.arange(len(first)) < len(kinds[0]))


def shares(strata: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A number in [0, 1) for each point: one for a whole group, evenly spread in a stratum."""
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    order = rng.permutation(len(firsts))
    own = np.unique(strata[firsts[order]], return_inverse=True)[1]
    spread = np.empty(len(firsts))
    spread[order] = (_rank_within(own) + rng.random(len(own))[own]) / np.bincount(own)[own]
    return spread[inverse]


def _rank_within(classes: np.ndarray) -> np.ndarray:
    """How many earlier points share each point's class."""
    order = np.argsort(classes, kind="stable")
    ranks = np.empty(len(classes), np.int64)
    ranks[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    return ranks


def _distinct(
    first: np.ndarray, second: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    codes = np.unique((np.minimum(first, second) << 32 | np.maximum(first, second))[wanted])
    codes = rng.permutation(codes)
    return np.column_stack([codes >> 32, codes & 0xFFFFFFFF])
