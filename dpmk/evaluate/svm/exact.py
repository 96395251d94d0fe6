"""Exact machines: scikit-learn's SVC and SVR on a Gram matrix in memory."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.svm import SVC, SVR

from dpmk.evaluate.svm.kernels import Kernel
from dpmk.evaluate.svm.machines import EPSILON, ClassWeight, Learner, Machine, Problem
from dpmk.evaluate.svm.memory import require_memory
from dpmk.evaluate.svm.outcome import Outcome
from dpmk.threads import map_on_threads

_BYTES_PER_PAIR = 4 + 8  # the matrix, and the part that SVC gets
_CACHE_MEGABYTES = 100
_ROWS_AT_ONCE = 64

Solution = tuple[np.ndarray, float]


class KernelLearner(Learner):
    def __init__(
        self, kernel: Kernel, outcome: Outcome, class_weight: ClassWeight, n_threads: int
    ) -> None:
        require_memory(
            _BYTES_PER_PAIR * len(outcome) ** 2 + n_threads * _CACHE_MEGABYTES * 2**20,
            f"An exact SVM on {len(outcome):,} sets",
            "Use landmarks, which need no such matrix: add `landmarks=1000`.",
        )
        self.kernel, self._n_threads = kernel, n_threads
        self._matrix = kernel.square(np.arange(len(outcome)))
        spread = self._matrix.diagonal().mean(dtype=float) - self._matrix.mean(dtype=float)
        super().__init__(outcome, class_weight, spread)

    def fit(self, train: np.ndarray, costs: Sequence[float]) -> Iterator[Machine]:
        solver = partial(SVR, epsilon=EPSILON) if self.outcome.classes is None else SVC
        solve = partial(_solve, solver, self._part(train, train), costs)
        paths = map_on_threads(solve, self.problems(train), self._n_threads)  # LIBSVM frees the GIL
        del solve  # with its matrix: several folds' generators may be waiting at once
        mean, deviation = self.scale(train)
        for solutions in zip(*paths, strict=True):
            coefficients, intercepts = map(np.array, zip(*solutions, strict=True))
            support = coefficients.any(axis=0)
            yield Machine(
                coefficients.T[support] * deviation, intercepts * deviation + mean, train[support]
            )

    def scores(self, machine: Machine, sets: np.ndarray) -> np.ndarray:
        assert machine.basis is not None
        bands = np.array_split(sets, len(sets) // (16 * _ROWS_AT_ONCE) + 1)
        sums = [self._part(band, machine.basis) @ machine.coefficients for band in bands]
        return np.concatenate(sums) + machine.intercepts

    def _part(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        part = np.empty((len(rows), len(columns)))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            band = slice(start, start + _ROWS_AT_ONCE)
            part[band] = self._matrix[rows[band]].take(columns, axis=1)
        return part


def _solve(
    solver: Any, kernel: np.ndarray, costs: Sequence[float], problem: Problem
) -> list[Solution]:
    """One output's coefficients and intercept for each C."""
    targets, weights = problem
    if not targets.any():
        return [(np.zeros(len(kernel)), -np.inf)] * len(costs)
    solutions: list[Solution] = []
    for cost in costs:
        # Checking the matrix again would take about as long as the fit.
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            fitted = solver(kernel="precomputed", C=cost, cache_size=_CACHE_MEGABYTES)
            fitted.fit(kernel, targets, weights)
        coefficients = np.zeros(len(kernel))
        coefficients[fitted.support_] = fitted.dual_coef_[0]
        solutions.append((coefficients, fitted.intercept_[0]))
        if (abs(coefficients) < cost * weights * (1 - 1e-9)).all():
            break  # C bounds nothing any more, so a larger one changes nothing
    return solutions + solutions[-1:] * (len(costs) - len(solutions))
