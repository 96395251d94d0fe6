"""One-vs-rest support vector machines, whichever solver fits them, and the choice of C."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dpmk.checks import positive_number
from dpmk.columns import as_text
from dpmk.errors import InputError
from dpmk.evaluate.svm.outcome import Outcome
from dpmk.evaluate.svm.predictions import decide
from dpmk.evaluate.svm.splits import inner_folds

ClassWeight: TypeAlias = str | Mapping[Any, float] | None
Problem: TypeAlias = tuple[np.ndarray, np.ndarray]
"""Each set's target (whether it is positive, or its standardised quantity) and its weight."""

EPSILON = 0.1
"""Errors that regression ignores, in standard deviations of the outcome."""

_C_STEPS = (0.1, 1.0, 10.0, 100.0)
_PREFERENCE = (2, 1, 3, 0)  # among steps that validate equally well


class Machine(NamedTuple):
    """Scores are `inputs @ coefficients + intercepts`. Two classes share one output."""

    coefficients: np.ndarray  # (inputs, outputs)
    intercepts: np.ndarray  # -inf for a class that it never saw
    basis: np.ndarray | None = None  # the sets whose kernel values are the inputs


class Learner(ABC):
    """Fits machines to parts of an outcome. Sets are named by their position in it."""

    def __init__(self, outcome: Outcome, class_weight: ClassWeight, spread: float) -> None:
        """`spread` is the variance of the sets in the kernel's space, which gives C its scale."""
        self.outcome = outcome
        self.is_balanced = class_weight == "balanced"
        self.class_weights = weights_of(outcome, class_weight)
        unit = 10.0 ** -np.round(np.log10(spread)) if spread > 1e-30 else 1.0
        self.candidates = [float(f"{step * unit:g}") for step in _C_STEPS]

    @abstractmethod
    def fit(self, train: np.ndarray, costs: Sequence[float]) -> Iterator[Machine]:
        """A machine for each C, which must ascend."""

    @abstractmethod
    def scores(self, machine: Machine, sets: np.ndarray) -> np.ndarray:
        """Its outputs (sets, outputs)."""

    def choose_c(self, train: np.ndarray, seed: int) -> float:
        """By validation within `train` alone."""
        folds = inner_folds(self.outcome, train, seed)
        paths = [(self.fit(fold.train, self.candidates), fold.test) for fold in folds]
        merits = np.full(len(self.candidates), -np.inf)
        for step in range(len(merits)):
            merits[step] = sum(self._merit(next(path), test, train) for path, test in paths)
            if step >= _PREFERENCE[0] and merits[step] <= merits[step - 1]:
                break  # past the peak, and the largest C takes the longest
        return self.candidates[max(_PREFERENCE, key=lambda step: merits[step])]

    def _merit(self, machine: Machine, test: np.ndarray, train: np.ndarray) -> float:
        scores, targets = self.scores(machine, test), self.outcome.targets
        if self.outcome.classes is None:
            return -np.square(scores[:, 0] - targets[test]).sum()
        weights = self.class_weights[targets[test]]
        if self.is_balanced:
            weights = 1 / np.bincount(targets[train])[targets[test]]
        return weights @ (decide(scores) == targets[test])

    def problems(self, train: np.ndarray) -> Iterator[Problem]:
        """What each output should learn of the training sets."""
        targets, n_classes = self.outcome.targets[train], len(self.class_weights)
        if self.outcome.classes is None:
            mean, deviation = self.scale(train)
            yield (targets - mean) / deviation, np.ones(len(train))
        for positive in range(n_classes == 2, n_classes):
            is_positive = targets == positive
            weights = self.class_weights[targets]
            if self.is_balanced:  # as in scikit-learn, each machine balances its own two sides
                n_positive = np.count_nonzero(is_positive)
                side_sizes = np.where(is_positive, n_positive, len(train) - n_positive)
                weights = len(train) / 2 / side_sizes
            yield is_positive, weights

    def scale(self, train: np.ndarray) -> tuple[float, float]:
        """The mean and deviation that standardise a quantity, so that its unit does not matter."""
        targets = self.outcome.targets[train]
        return (targets.mean(), targets.std() or 1.0) if self.outcome.classes is None else (0, 1)


def weights_of(outcome: Outcome, given: ClassWeight) -> np.ndarray:
    if outcome.classes is None:
        if given is not None:
            raise InputError("Class weights need classes, but the labels are a quantity.")
        return np.empty(0)
    names = list(map(as_text, outcome.classes.tolist()))
    weights = np.ones(len(names))
    if given is None or given == "balanced":
        return weights
    if not isinstance(given, Mapping):
        raise InputError(f"`class_weight` must be 'balanced' or weights by class, not {given!r}.")
    for label, weight in given.items():
        if as_text(label) not in names:
            raise InputError(f"There is no class {label!r} to weight. They are like {names[0]!r}.")
        weights[names.index(as_text(label))] = positive_number(weight, f"The weight of {label!r}")
    return weights
