"""Ways to split labelled sets. None puts a group on both sides, or tests what a metric saw."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from dpmk.checks import whole_number
from dpmk.errors import InputError
from dpmk.evaluate.svm.given_split import GivenSplit
from dpmk.evaluate.svm.outcome import Outcome

DEFAULT_FOLDS = 5
_INNER_FOLDS = 3
_ENOUGH_TO_CHOOSE_BY = 1500
_MOST_REPEATS = 1000
_MOST_SETS_OVER_FOLDS = 10**8
_MOST_STRATA = 10


class Fold(NamedTuple):
    """Positions among the labelled sets."""

    train: np.ndarray
    test: np.ndarray
    repeat: int = 0


@dataclass(frozen=True)
class Split:
    """Stratified `folds`, one for each group, a few training sets of each class, or given ones."""

    folds: int | None = None
    leave_one_group_out: bool = False
    train_per_class: int | None = None
    repeats: int = 1
    given: "GivenSplit | None" = None

    def __post_init__(self) -> None:
        chosen = self.folds is not None, self.leave_one_group_out, self.train_per_class is not None
        if sum(chosen) > 1:
            raise InputError(
                "Give only one of `folds`, `leave_one_group_out=True` and `train_per_class`."
            )
        if self.given and (any(chosen) or self.repeats != 1):
            raise InputError("The split is given, so drop the options that would make another.")
        if self.folds is not None:
            whole_number(self.folds, "The number of folds", 2)
        if self.train_per_class is not None:
            whole_number(self.train_per_class, "The number of training sets for each class", 1)
        whole_number(self.repeats, "The number of repeats", 1, _MOST_REPEATS)
        if self.leave_one_group_out and self.repeats > 1:
            raise InputError("Leaving out each group gives the same folds again. Drop `repeats`.")

    def make(self, outcome: Outcome, seed: int) -> list[Fold]:
        if not outcome.testable.any():
            raise InputError(
                "The metric saw the labels of all these sets, so none can be tested. "
                "Learn it with `holdout`."
            )
        n_groups = len(np.unique(outcome.groups))
        n_folds = n_groups if self.leave_one_group_out else min(self.folds or 1, n_groups)
        if n_folds * self.repeats * len(outcome) > _MOST_SETS_OVER_FOLDS:
            raise InputError(
                f"{n_folds * self.repeats:,} splits of {len(outcome):,} sets would take far too "
                "long. Use a few `folds`, which keep groups whole too."
            )
        rng = np.random.default_rng([seed, 2])
        folds = [
            fold._replace(repeat=repeat)
            for repeat in range(self.repeats)
            for fold in self._once(outcome, rng)
        ]
        if not folds and self.given:
            raise InputError(
                "The split leaves nothing to test. Its test sets have no labels, or their groups "
                "or copies of them are among the training sets."
            )
        if not folds:
            raise InputError(
                "Validation needs labelled sets from at least two groups. "
                "Copies of one set count as one group."
            )
        if not all(can_learn_from(outcome, fold.train) for fold in folds):
            raise InputError(
                "A split would leave only one label to train on. Validation needs at least two "
                "classes that each have several sets, in several groups if there are groups."
            )
        return folds

    def describe(self, outcome: Outcome, folds: list[Fold]) -> str:
        n_folds = len(folds)
        if self.given:
            return self.given.describe(len(folds[0].train), len(folds[0].test))
        if self.leave_one_group_out:
            return f"leave one of {n_folds:,} groups out"
        text = f"{n_folds // self.repeats} stratified folds"
        if self.train_per_class:
            text = f"{self.train_per_class} training sets of each class"
        text += ", groups kept whole" if outcome.group_names is not None else ""
        return text + (f", {self.repeats} times" if self.repeats > 1 else "")

    def _once(self, outcome: Outcome, rng: np.random.Generator) -> Iterator[Fold]:
        every = np.arange(len(outcome))
        if self.given:
            for train, test in self.given.sides(outcome.rows):
                is_new = outcome.testable[test] & ~np.isin(
                    outcome.groups[test], outcome.groups[train]
                )
                if is_new.any():
                    yield Fold(train, test[is_new])
        elif self.train_per_class:
            yield _few_per_class(outcome, self.train_per_class, rng)
        elif not self.leave_one_group_out:
            yield from _stratified(outcome, every, self.folds or DEFAULT_FOLDS, rng)
        elif outcome.group_names is None:
            raise InputError(
                "The sets have no groups to leave out. Give a `labels` table with some."
            )
        elif np.ptp(outcome.groups):
            for group in np.unique(outcome.groups[outcome.testable]):
                yield Fold(every[outcome.groups != group], every[outcome.groups == group])


def can_learn_from(outcome: Outcome, train: np.ndarray) -> bool:
    return bool(len(train) and np.ptp(outcome.targets[train]))


def inner_folds(
    outcome: Outcome,
    train: np.ndarray,
    seed: int,
    n_folds: int = _INNER_FOLDS,
    enough: int = _ENOUGH_TO_CHOOSE_BY,
) -> list[Fold]:
    """Folds within a training part, to choose by: as many as give `enough` test sets."""
    folds, n_tested = [], 0
    for fold in _stratified(outcome, train, n_folds, np.random.default_rng([seed, 3])):
        if n_tested < enough and can_learn_from(outcome, fold.train):
            folds.append(fold)
            n_tested += len(fold.test)
    return folds


def _stratified(
    outcome: Outcome, among: np.ndarray, n_folds: int, rng: np.random.Generator
) -> Iterator[Fold]:
    testable = among[outcome.testable[among]]
    strata, groups = outcome.targets[testable], outcome.groups[testable]
    if (n_groups := len(np.unique(groups))) < 2:
        return
    if outcome.classes is None:
        n_strata = np.clip(n_groups // n_folds, 1, _MOST_STRATA)
        strata = np.sort(strata).searchsorted(strata) * n_strata // len(strata)
    n_folds = min(n_folds, n_groups)
    if np.bincount(strata).max() < n_folds:  # scikit-learn refuses these
        strata = np.zeros_like(strata)
    is_grouped = n_groups < len(groups)
    kind = StratifiedGroupKFold if is_grouped else StratifiedKFold
    splitter = kind(n_folds, shuffle=True, random_state=int(rng.integers(2**32)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        parts = list(splitter.split(testable, strata, groups if is_grouped else None))
    for _, test in parts:
        if len(test):
            yield Fold(np.setdiff1d(among, testable[test], assume_unique=True), testable[test])


def _few_per_class(outcome: Outcome, count: int, rng: np.random.Generator) -> Fold:
    """Groups are used up one by one, since none that gives a training set can be tested."""
    if outcome.classes is None:
        raise InputError("`train_per_class` needs classes, but the labels are a quantity.")
    turns = rng.permutation(outcome.groups.max() + 1)[outcome.groups]
    order = np.lexsort((rng.random(len(outcome)), turns, outcome.testable, outcome.targets))
    classes = outcome.targets[order]
    train = np.sort(order[np.arange(len(order)) - classes.searchsorted(classes) < count])
    test = np.flatnonzero(outcome.testable & ~np.isin(outcome.groups, outcome.groups[train]))
    if len(spent := np.setdiff1d(classes, outcome.targets[test])):
        raise InputError(
            f"Training on {count} sets of class {outcome.classes.tolist()[spent[0]]!r} leaves none "
            "of it to test in another group. Lower `train_per_class`."
        )
    return Fold(train, test)
