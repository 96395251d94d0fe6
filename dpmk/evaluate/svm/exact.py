"""Exact machines on a Gram matrix in memory. They are those of scikit-learn's SVC and SVR."""

from collections.abc import Iterator, Sequence

import numpy as np

from dpmk.evaluate.svm.dual import Dual, room_for_matrix, solve_path
from dpmk.evaluate.svm.kernels import Kernel, take_cells
from dpmk.evaluate.svm.machines import TOLERANCE, ClassWeight, Learner, Machine
from dpmk.evaluate.svm.memory import require_memory
from dpmk.evaluate.svm.outcome import Outcome

_BYTES_PER_PAIR = 4 + 6  # the matrix, and the parts of it that the folds of tuning train on
_ROWS_AT_ONCE = 1024


class KernelLearner(Learner):
    def __init__(
        self, kernel: Kernel, outcome: Outcome, class_weight: ClassWeight, n_threads: int
    ) -> None:
        require_memory(
            _BYTES_PER_PAIR * len(outcome) ** 2,
            f"An exact SVM on {len(outcome):,} sets",
            "Use landmarks, which need no such matrix: add `landmarks=1000`.",
        )
        self.kernel, self._n_threads = kernel, n_threads
        self._matrix = kernel.square(np.arange(len(outcome)))
        spread = self._matrix.diagonal().mean(dtype=float) - self._matrix.mean(dtype=float)
        super().__init__(outcome, class_weight, spread)

    def fit(
        self, train: np.ndarray, costs: Sequence[float], tolerance: float = TOLERANCE
    ) -> Iterator[Machine]:
        matrix, (mean, deviation) = room_for_matrix(len(train)), self.scale(train)
        take_cells(self._matrix, train, train, matrix)
        goals = self.goals(train)
        dual = Dual.of(goals, is_squared=False)
        for coefficients, intercepts in solve_path(matrix, dual, costs, tolerance, self._n_threads):
            support = coefficients.any(axis=0)
            intercepts = np.where(goals.is_unseen, -np.inf, intercepts * deviation + mean)
            yield Machine(coefficients.T[support] * deviation, intercepts, train[support])

    def scores(self, machine: Machine, sets: np.ndarray) -> np.ndarray:
        assert machine.basis is not None
        sums = []
        for band in np.array_split(sets, len(sets) // _ROWS_AT_ONCE + 1):
            values = np.empty((len(band), len(machine.basis)))
            take_cells(self._matrix, band, machine.basis, values)
            sums.append(values @ machine.coefficients)
        return np.concatenate(sums) + machine.intercepts
