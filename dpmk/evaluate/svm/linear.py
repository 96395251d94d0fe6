"""Linear machines on landmark features, with the squared loss that LinearSVC has by default.

LIBLINEAR would hold a copy six times the size of the features. This solver holds none, and serves
all classes in one pass over them. Many classes of a few sets each are quicker to solve as duals.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from dpmk.evaluate.svm.dual import Dual, room_for_matrix, solve_path
from dpmk.evaluate.svm.kernels import Kernel
from dpmk.evaluate.svm.machines import TOLERANCE, ClassWeight, Goals, Learner, Machine
from dpmk.evaluate.svm.nystrom import whitening
from dpmk.evaluate.svm.outcome import Outcome

_BAND_VALUES = 2**18  # so that a band stays in the cache between its two products
_BANDS_PER_TASK = 8
_ROWS_AT_ONCE = 4096
_STOPPING = {"maxiter": 500, "ftol": 1e-5, "gtol": 0.0}


_MOST_SETS_FOR_DUALS, _MOST_SETS_PER_CLASS = 8192, 64
_MOST_COST_FOR_DUALS = 400  # times the spread; above any C that tuning tries


class _Ranges(NamedTuple):
    """Each score (sets, outputs) should lie between `low` and `high`."""

    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, goals: Goals) -> "_Ranges":
        targets, weights = (array.T.astype(np.float32, order="C") for array in goals[:2])
        if goals.margin:
            return cls(targets - goals.margin, targets + goals.margin, weights)
        low, high = np.where(targets > 0, targets, -np.inf), np.where(targets < 0, targets, np.inf)
        return cls(low, high, weights)


class LinearLearner(Learner):
    """A set's features are its kernel values against the landmarks, whitened."""

    def __init__(
        self,
        kernel: Kernel,
        landmarks: np.ndarray,
        outcome: Outcome,
        class_weight: ClassWeight,
        n_threads: int,
    ) -> None:
        self.kernel, self._landmarks = kernel, landmarks
        features = kernel.values(np.arange(len(outcome)), landmarks)
        self._whitening = whitening(features[landmarks])
        for band in np.array_split(features, len(features) // _ROWS_AT_ONCE + 1):
            band[...] = band @ self._whitening
        # Intercepts are not penalised, so centring changes no score. It speeds the solver up.
        self._centre = features.mean(axis=0, dtype=float).astype(np.float32)
        features -= self._centre
        self._features, self._n_threads = features, n_threads
        self._variances = np.einsum("ij,ij->j", features, features).astype(float) / len(features)
        self._band = max(_BAND_VALUES // features.shape[1], 64)
        super().__init__(outcome, class_weight, self._variances.sum())

    def fit(
        self, train: np.ndarray, costs: Sequence[float], tolerance: float = TOLERANCE
    ) -> Iterator[Machine]:
        goals, (mean, deviation) = self.goals(train), self.scale(train)
        is_small = len(train) <= min(
            _MOST_SETS_FOR_DUALS, _MOST_SETS_PER_CLASS * len(goals.targets)
        )
        is_quick = is_small and costs[-1] * self.spread <= _MOST_COST_FOR_DUALS
        path = partial(self._dual_path, tolerance) if is_quick else self._primal_path
        for coefficients, intercepts in path(train, goals, costs):
            intercepts = np.where(goals.is_unseen, -np.inf, intercepts * deviation + mean)
            yield Machine(coefficients * deviation, intercepts)

    def scores(self, machine: Machine, sets: np.ndarray) -> np.ndarray:
        bands = np.array_split(sets, len(sets) // self._band + 1)
        sums = [self._features[band] @ machine.coefficients for band in bands]
        return np.concatenate(sums) + machine.intercepts

    def on_kernel_values(self, machine: Machine) -> Machine:
        intercepts = machine.intercepts - self._centre @ machine.coefficients
        return Machine(self._whitening @ machine.coefficients, intercepts, self._landmarks)

    def _dual_path(
        self, tolerance: float, train: np.ndarray, goals: Goals, costs: Sequence[float]
    ) -> Iterator[tuple]:
        features, matrix = self._features[train], room_for_matrix(len(train))
        matrix[:, : len(train)] = features @ features.T
        dual = Dual.of(goals, is_squared=True)
        for coefficients, intercepts in solve_path(matrix, dual, costs, tolerance, self._n_threads):
            yield features.T @ coefficients.T, intercepts

    def _primal_path(
        self, train: np.ndarray, goals: Goals, costs: Sequence[float]
    ) -> Iterator[tuple]:
        ranges = _Ranges.of(goals)
        solution = np.zeros((self._features.shape[1] + 1, len(goals.targets)))
        for cost in costs:
            solution = self._solve(train, ranges, cost, solution)
            yield solution[:-1], solution[-1]

    def _solve(
        self, train: np.ndarray, ranges: _Ranges, cost: float, start: np.ndarray
    ) -> np.ndarray:
        """Minimise |w|² / 2 + C * weighted squared misses. The last row holds the intercepts.

        Landmark features are nearly uncorrelated, so their variances make a good preconditioner.
        """
        curvature = 2 * cost * np.outer(np.append(self._variances, 1), ranges.weights.sum(axis=0))
        scale = 1 / np.sqrt(1 + 0.25 * curvature)
        tasks = range(0, len(train), self._band * _BANDS_PER_TASK)

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            solution = scaled.reshape(scale.shape) * scale
            share = partial(self._loss, train, ranges, solution.astype(np.float32))
            loss, gradient = 0.0, np.zeros_like(solution)
            for part, slope in (pool.map if len(tasks) > 1 else map)(share, tasks):
                loss, gradient = loss + cost * part, gradient + 2 * cost * slope
            gradient[:-1] += solution[:-1]
            return loss + np.square(solution[:-1]).sum() / 2, (gradient * scale).ravel()

        with ThreadPoolExecutor(self._n_threads) as pool:
            found = minimize(
                objective, (start / scale).ravel(), jac=True, method="L-BFGS-B", options=_STOPPING
            )
        return found.x.reshape(scale.shape) * scale

    def _loss(
        self, train: np.ndarray, ranges: _Ranges, solution: np.ndarray, first: int
    ) -> tuple[float, np.ndarray]:
        """One task's share of the loss, and half of its gradient."""
        loss, slope = 0.0, np.zeros(solution.shape)
        for start in range(first, len(train), self._band)[:_BANDS_PER_TASK]:
            band = slice(start, start + self._band)
            features = self._features[train[band]]
            scores = features @ solution[:-1] + solution[-1]
            misses = scores - scores.clip(ranges.low[band], ranges.high[band])
            weighted = misses * ranges.weights[band]
            loss += (weighted * misses).sum(dtype=float)
            slope[:-1] += (weighted.T @ features).T
            slope[-1] += weighted.sum(axis=0)
        return loss, slope
