"""Choosing among kernels, by validation within the training sets.

The judge is kernel ridge regression, which ranks kernels much as an SVM would and fits all classes
in one step. Its loss is smooth, which tells kernels apart on far fewer sets than accuracy can.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dpmk.evaluate.svm.kernels import Kernel, take_cells
from dpmk.evaluate.svm.machines import clearly_best
from dpmk.evaluate.svm.outcome import Outcome
from dpmk.evaluate.svm.probabilities import calibrate
from dpmk.evaluate.svm.splits import Fold, inner_folds
from dpmk.threads import map_on_threads

CLEARLY = 1.0
"""Standard errors by which a kernel must beat the usual one. Less is mostly luck."""

PENALTIES = (0.3, 0.02)  # in units of the sets' variance in the kernel's space
_FOLDS, _ENOUGH_TESTED = 5, 475
_MOST_KERNELS_AT_ONCE = 2  # each has threads of its own, and a copy of the sample's signatures


class Choice(NamedTuple):
    kernel: Kernel
    penalty: float  # the ridge's best


def choose_kernel(
    kernels: Sequence[Kernel],
    outcome: Outcome,
    sample: np.ndarray,
    train: np.ndarray,
    seed: int,
    n_threads: int,
    margin: float = 0.0,
) -> Choice:
    """The best on the `sample`'s training sets that beats the first by `margin` standard errors."""
    folds = inner_folds(outcome, np.intersect1d(sample, train), seed, _FOLDS, _ENOUGH_TESTED)
    if not folds:
        return Choice(kernels[0], PENALTIES[0])
    judge = partial(_losses, outcome=outcome, sample=sample, folds=folds)
    losses = np.array(map_on_threads(judge, kernels, min(n_threads, _MOST_KERNELS_AT_ONCE)))
    penalties = losses.sum(axis=2).argmin(axis=1)
    groups = outcome.groups[np.concatenate([fold.test for fold in folds])]
    best = clearly_best(-losses[np.arange(len(kernels)), penalties], groups, 0, margin)
    return Choice(kernels[best], PENALTIES[penalties[best]])


def _losses(kernel: Kernel, outcome: Outcome, sample: np.ndarray, folds: list[Fold]) -> np.ndarray:
    """(penalties, tested sets): squared errors, of a quantity or of the classes' probabilities."""
    targets = outcome.targets[sample]
    if outcome.classes is None:
        goals = targets[:, None]
    else:
        classes, targets = np.unique(targets, return_inverse=True)
        goals = 1.0 * (targets[:, None] == np.arange(len(classes)))
    answers, tested = [], []
    for fold in folds:
        train, test = sample.searchsorted(fold.train), sample.searchsorted(fold.test)
        matrix = kernel.fitted(fold.train).square(sample)
        answers.append(_ridge(matrix, goals, train, test))
        tested.append(test)
    every, sets = np.concatenate(answers, axis=1), np.concatenate(tested)
    if outcome.classes is not None:
        every = np.array([calibrate(own, targets[sets]).probabilities(own) for own in every])
    return np.square(every - goals[sets]).sum(axis=2)


def _ridge(
    matrix: np.ndarray, goals: np.ndarray, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """(penalties, test, outputs). Centring gives the intercept, and lets float32 suffice."""
    part = np.empty((len(train) + len(test), len(train)), np.float32)
    take_cells(matrix, np.concatenate([train, test]), train, part)
    own, others = part[: len(train)], part[len(train) :]
    height, usual = own.diagonal().mean(dtype=float), goals[train].mean(axis=0)
    for _ in range(2):  # the first leaves the rounding of a large mean behind
        part -= own.mean(axis=0)
    part -= part.mean(axis=1, keepdims=True)
    spread = max(own.diagonal().mean(dtype=float), 1e-5 * height, 1e-30)
    part /= spread
    unit = abs(goals[train] - usual).max() or 1.0
    wanted, answers = ((goals[train] - usual) / unit).astype(np.float32), []
    has_many_outputs = wanted.shape[1] > len(test)  # then the test sets are fewer to solve for
    for penalty in PENALTIES:
        system, known = own.copy(), others.T if has_many_outputs else wanted
        system.flat[:: len(own) + 1] += penalty
        _, solved, has_failed = lapack.sposv(system.T, known, lower=True, overwrite_a=True)
        if has_failed:  # the sets differ by no more than float32's rounding
            solved = np.zeros_like(known)
        answers.append((solved.T @ wanted if has_many_outputs else others @ solved) * unit + usual)
    return np.array(answers)
