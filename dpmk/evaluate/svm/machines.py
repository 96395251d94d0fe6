"""One-vs-rest support vector machines, whichever solver fits them, and the choice of C."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dpmk.checks import positive_number
from dpmk.columns import as_text
from dpmk.errors import InputError
from dpmk.evaluate.svm.kernels import Kernel
from dpmk.evaluate.svm.measures import decide
from dpmk.evaluate.svm.outcome import Outcome
from dpmk.evaluate.svm.probabilities import Calibration, calibrate
from dpmk.evaluate.svm.splits import inner_folds

ClassWeight: TypeAlias = str | Mapping[Any, float] | None

EPSILON = 0.1
"""Errors that regression ignores, in standard deviations of the outcome."""

_C_STEPS = (0.1, 1.0, 10.0, 100.0)
TOLERANCE, _TOLERANCE_TO_TUNE = 1e-3, 1e-2
"""By how much a training set's score may miss what the best machine would give it."""
_USUAL_STEP = 2
_CLEARLY = 1.5  # standard errors by which another C must beat the usual one


class Machine(NamedTuple):
    """Scores are `inputs @ coefficients + intercepts`. Two classes share one output."""

    coefficients: np.ndarray  # (inputs, outputs)
    intercepts: np.ndarray  # -inf for a class that it never saw
    basis: np.ndarray | None = None  # the sets whose kernel values are the inputs
    learner: "Learner | None" = None  # whose inputs they are, if not the one's that was asked


class Goals(NamedTuple):
    """What each output should learn of some sets. The arrays are (outputs, sets)."""

    targets: np.ndarray  # 1 or -1 to reach or pass, or a standardised quantity to come near
    weights: np.ndarray
    margin: float  # how near; 0 for classes

    @property
    def is_unseen(self) -> np.ndarray:
        """Which outputs are for a class that none of the sets has."""
        return np.logical_and(self.targets.max(axis=1) < 0, not self.margin)


class Tuning(NamedTuple):
    cost: float
    calibration: Calibration | None  # None for a quantity


class Learner(ABC):
    """Fits machines to parts of an outcome. Sets are named by their position in it."""

    kernel: Kernel

    def __init__(self, outcome: Outcome, class_weight: ClassWeight, spread: float) -> None:
        """`spread` is the variance of the sets in the kernel's space, which gives C its scale."""
        self.outcome, self.spread = outcome, spread
        self.is_balanced = class_weight == "balanced"
        self.class_weights = weights_of(outcome, class_weight)
        unit = 10.0 ** -np.round(np.log10(spread)) if spread > 1e-30 else 1.0
        self.candidates = [float(f"{step * unit:g}") for step in _C_STEPS]

    @abstractmethod
    def fit(
        self, train: np.ndarray, costs: Sequence[float], tolerance: float = TOLERANCE
    ) -> Iterator[Machine]:
        """A machine for each C, which must ascend."""

    @abstractmethod
    def scores(self, machine: Machine, sets: np.ndarray) -> np.ndarray:
        """Its outputs (sets, outputs)."""

    def on_kernel_values(self, machine: Machine) -> Machine:
        """The same machine, with the kernel's values against its `basis` as the inputs."""
        return machine

    def tune(self, train: np.ndarray, seed: int, cost: float | None = None) -> Tuning:
        """C, unless it is given, and the way to probabilities; by validation within `train`."""
        outcome, costs = self.outcome, [cost] if cost else self.candidates
        folds = [] if cost and outcome.classes is None else inner_folds(outcome, train, seed)
        paths = [(self.fit(fold.train, costs, _TOLERANCE_TO_TUNE), fold.test) for fold in folds]
        tested = np.concatenate([train[:0], *(fold.test for fold in folds)])
        n_outputs = len(self.class_weights) if len(self.class_weights) > 2 else 1
        merits, found = [], []
        for step in range(len(costs)):
            pieces = [self.scores(next(path), test) for path, test in paths]
            found.append(np.concatenate([np.empty((0, n_outputs)), *pieces]))
            merits.append(self._merits(found[-1], tested, train))
            if step >= _USUAL_STEP and merits[-1].sum() <= merits[-2].sum():
                break  # past the peak, and the largest C takes the longest
        usual = 0 if cost else _USUAL_STEP
        margin = 0 if outcome.classes is None else _CLEARLY  # squared errors vary far less
        best = clearly_best(np.array(merits), outcome.groups[tested], usual, margin)
        if outcome.classes is None:
            return Tuning(costs[best], None)
        is_weighted = self.is_balanced or bool(np.ptp(self.class_weights))
        return Tuning(costs[best], calibrate(found[best], outcome.targets[tested], is_weighted))

    def _merits(self, scores: np.ndarray, test: np.ndarray, train: np.ndarray) -> np.ndarray:
        targets = self.outcome.targets
        if self.outcome.classes is None:
            return -np.square(scores[:, 0] - targets[test])
        weights = self.class_weights[targets[test]]
        if self.is_balanced:
            weights = 1 / np.bincount(targets[train])[targets[test]]
        return weights * (decide(scores) == targets[test])

    def goals(self, train: np.ndarray) -> Goals:
        targets, n_classes = self.outcome.targets[train], len(self.class_weights)
        if self.outcome.classes is None:
            mean, deviation = self.scale(train)
            return Goals((targets[None] - mean) / deviation, np.ones((1, len(train))), EPSILON)
        is_positive = targets == np.arange(n_classes == 2, n_classes)[:, None]
        weights = np.broadcast_to(self.class_weights[targets], is_positive.shape)
        if self.is_balanced:  # as in scikit-learn, each machine balances its own two sides
            n_positive = is_positive.sum(axis=1, keepdims=True)
            weights = len(train) / 2 / np.where(is_positive, n_positive, len(train) - n_positive)
        return Goals(np.where(is_positive, np.float32(1), np.float32(-1)), weights, 0.0)

    def scale(self, train: np.ndarray) -> tuple[float, float]:
        """The mean and deviation that standardise a quantity, so that its unit does not matter."""
        targets = self.outcome.targets[train]
        return (targets.mean(), targets.std() or 1.0) if self.outcome.classes is None else (0, 1)


def clearly_best(merits: np.ndarray, groups: np.ndarray, usual: int, margin: float) -> int:
    """The best row of `merits` (options, sets) that beats the usual by `margin` standard errors."""
    if not len(groups):
        return usual
    groups = np.unique(groups, return_inverse=True)[1]
    gains = np.array([np.bincount(groups, own - merits[usual]) for own in merits])
    means, errors = gains.mean(axis=1), gains.std(axis=1) / np.sqrt(max(gains.shape[1] - 1, 1))
    is_better = means > margin * errors
    return int(np.argmax(means * is_better)) if is_better.any() else usual


class Refitting(Learner):
    """For a kernel that learns from the labels. Each machine's has seen only its own sets.

    Their scales differ, so each C is divided by the sets' variance in its machine's space.
    """

    def __init__(
        self,
        kernel: Kernel,
        learner_for: Callable[[Kernel], Learner],
        outcome: Outcome,
        class_weight: ClassWeight,
    ) -> None:
        super().__init__(outcome, class_weight, spread=1.0)
        self.kernel, self._learner_for = kernel, learner_for

    def fit(
        self, train: np.ndarray, costs: Sequence[float], tolerance: float = TOLERANCE
    ) -> Iterator[Machine]:
        learner = self._learner_for(self.kernel.fitted(train))
        costs = [cost / (learner.spread if learner.spread > 1e-9 else 1) for cost in costs]
        return (
            machine._replace(learner=learner) for machine in learner.fit(train, costs, tolerance)
        )

    def scores(self, machine: Machine, sets: np.ndarray) -> np.ndarray:
        assert machine.learner
        return machine.learner.scores(machine, sets)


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
        label = bool(label) if outcome.classes.dtype == bool and label in (0, 1) else label
        if as_text(label) not in names:
            raise InputError(f"There is no class {label!r} to weight. They are like {names[0]!r}.")
        weights[names.index(as_text(label))] = positive_number(weight, f"The weight of {label!r}")
    return weights
