"""How good predictions are, for any weighting of them, and what chance would give."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from dpmk.evaluate.intervals import SHARE

_FEW_GROUPS = 10


def decide(scores: np.ndarray) -> np.ndarray:
    """The position of each set's class."""
    return (scores[:, 0] > 0).astype(int) if scores.shape[1] == 1 else scores.argmax(axis=1)


class OfClasses:
    """`truth` and `own` are positions among all the names: of each set's class, and of the model's.

    A set whose class was not among those trained on counts as wrong in the accuracy. It has no say
    in the two measures that average over classes, where one such set would weigh as a whole class.
    """

    RANGES: ClassVar = dict.fromkeys(("accuracy", "balanced_accuracy", "auroc"), SHARE)

    def __init__(
        self,
        truth: np.ndarray,
        own: np.ndarray,
        scores: np.ndarray,
        ranked: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.truth, self._weights = truth, weights
        self.is_right = own[decide(scores)] == truth
        self.ranked, self._scored = ranked, own[-scores.shape[1] :]
        is_untrained = (np.isneginf(scores) & (truth[:, None] == self._scored)).any(axis=1)
        self.is_known = np.isin(truth, own) & ~is_untrained

    def measure(self, factors: np.ndarray | float = 1.0) -> dict[str, Any]:
        weights = self._weights * factors
        known = weights * self.is_known
        sizes, hits = (np.bincount(self.truth, own) for own in (known, known * self.is_right))
        return {
            "accuracy": float(weights @ self.is_right / weights.sum()),
            "balanced_accuracy": _mean(hits[sizes > 0] / sizes[sizes > 0]),
            "auroc": self._auroc(weights),
        }

    def chance(self) -> dict[str, Any]:
        sizes = np.bincount(self.truth, self._weights)
        return {
            "accuracy": float(sizes.max() / sizes.sum()),
            "balanced_accuracy": 1 / max(len(np.unique(self.truth[self.is_known])), 1),
            "auroc": 0.5,
        }

    def few_draws(self, units: np.ndarray) -> dict[str, float]:
        """Where a class has few groups, the coin tosses that the means over classes are worth."""
        sizes = np.bincount(np.unique([self.truth[self.is_known], units[self.is_known]], axis=1)[0])
        if len(sizes := sizes[sizes > 0]) < 2 or sizes.min() >= _FEW_GROUPS:
            return {}
        of_areas = 3 * sizes * (1 - sizes / sizes.sum())  # from Mann and Whitney's variance
        return {
            "balanced_accuracy": len(sizes) ** 2 / np.sum(1 / sizes),
            "auroc": of_areas[0] if len(sizes) == 2 else len(sizes) ** 2 / np.sum(1 / of_areas),
        }

    def sides(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The positives and the negatives of one column of scores."""
        is_usable = self.is_known & np.isfinite(self.ranked[:, column])
        is_positive = self.truth == self._scored[column]
        return np.flatnonzero(is_usable & is_positive), np.flatnonzero(is_usable & ~is_positive)

    def _auroc(self, weights: np.ndarray) -> float | None:
        """Exact at the given weights, and to first order at others, as in DeLong's test."""
        tables, areas = self._placements
        of_positives, of_negatives, positives, left_out = (table @ weights for table in tables)
        negatives = (weights @ self.is_known - positives - left_out).round(9)
        is_defined = (positives > 0) & (negatives > 0)
        beating = of_positives[is_defined] / positives[is_defined]
        beaten = of_negatives[is_defined] / negatives[is_defined]
        return _mean((beating + beaten - areas[is_defined]).round(12).clip(0, 1))

    @cached_property
    def _placements(self) -> tuple[list[Any], np.ndarray]:
        """For positives and for negatives, the share of the other side that each is in order with.

        Two more tables (columns, sets) mark the positives, and the known sets on neither side. All
        but the negatives' are sparse. Also each column's area under its ROC curve.
        """
        of_positives, of_negatives = np.zeros((2, *self.ranked.T.shape))
        is_positive, is_left_out = np.zeros((2, *self.ranked.T.shape), bool)
        areas, weights = np.zeros(self.ranked.shape[1]), self._weights
        for column, scores in enumerate(self.ranked.T):
            positives, negatives = self.sides(column)
            if len(positives) and len(negatives):
                beating = _share_below(scores[positives], scores[negatives], weights[negatives])
                beaten = 1 - _share_below(scores[negatives], scores[positives], weights[positives])
                of_positives[column, positives], of_negatives[column, negatives] = beating, beaten
                is_positive[column, positives] = True
                is_left_out[column] = self.is_known & ~np.isfinite(scores)
                areas[column] = np.average(beating, weights=weights[positives])
        marks = (sparse.csr_array(table, dtype=float) for table in (is_positive, is_left_out))
        return [sparse.csr_array(of_positives), of_negatives, *marks], areas


def _share_below(scores: np.ndarray, others: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A tie counts as half."""
    order = np.argsort(others)
    so_far = np.append(0, np.cumsum(weights[order]))
    below, up_to = (so_far[others[order].searchsorted(scores, side)] for side in ("left", "right"))
    return (below + up_to) / 2 / so_far[-1]


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


class OfQuantity:
    RANGES: ClassVar = {
        "r2": (-math.inf, 1.0),
        "rmse": (0.0, math.inf),
        "mae": (0.0, math.inf),
        "correlation": (-1.0, 1.0),
    }

    def __init__(
        self, truth: np.ndarray, predicted: np.ndarray, ranked: np.ndarray, weights: np.ndarray
    ) -> None:
        self.truth, self.predicted, self._ranked, self._weights = truth, predicted, ranked, weights

    def few_draws(self, units: np.ndarray) -> dict[str, float]:
        return {}

    def measure(self, factors: np.ndarray | float = 1.0) -> dict[str, Any]:
        weights = self._weights * factors
        weights, errors = weights / weights.sum(), self.predicted - self.truth
        truth, predicted = (own - weights @ own for own in (self.truth, self._ranked))
        squared, spread = weights @ errors**2, weights @ truth**2
        varies = [np.ptp(own[weights > 0]) > 0 for own in (self.truth, self._ranked)]
        scale = np.sqrt(spread) * np.sqrt(weights @ predicted**2)
        return {
            "r2": float(1 - squared / spread) if varies[0] else None,
            "rmse": float(np.sqrt(squared)),
            "mae": float(weights @ abs(errors)),
            "correlation": float(weights @ (truth * predicted) / scale) if all(varies) else None,
        }

    def chance(self) -> dict[str, Any]:
        """Of always answering the mean."""
        mean = np.full(len(self.truth), np.average(self.truth, weights=self._weights))
        return OfQuantity(self.truth, mean, mean, self._weights).measure() | {
            "r2": 0.0,
            "correlation": 0.0,
        }
