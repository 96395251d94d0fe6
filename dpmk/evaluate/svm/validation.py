"""Cross-validating and training support vector machines."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpmk.evaluate.svm.model import Model
from dpmk.evaluate.svm.predictions import Predictions
from dpmk.evaluate.svm.splits import Fold, Split
from dpmk.evaluate.svm.training import Training
from dpmk.labels.joining import Labels
from dpmk.storage.results.result import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validation:
    """`measures` pool the out-of-fold `predictions`. `folds` has each one's sizes, C and score."""

    task: str
    split: str
    n_sets: int
    n_unlabelled: int
    n_seen_by_metric: int
    n_groups: int | None
    folds: list[dict[str, Any]] = field(repr=False)
    predictions: Predictions = field(repr=False)
    model: Model | None = field(default=None, repr=False)

    @property
    def measures(self) -> dict[str, Any]:
        return self.predictions.measures

    @property
    def accuracy(self) -> float | None:
        """None for a regression."""
        return self.measures.get("accuracy")


def cross_validate_svm(
    source: Any,
    labels: Labels = None,
    groups: Any = None,
    *,
    folds: int | None = None,
    leave_one_group_out: bool = False,
    train_per_class: int | None = None,
    repeats: int = 1,
    refit: bool = False,
    **options: Any,
) -> Validation:
    """Validate a one-vs-rest SVM, or a regressor, on a square Gram or a feature store.

    The default is 5 stratified folds that keep groups whole. With `refit`, the result's `model` is
    trained on all labelled sets. `options` are `train_svm`'s.
    """
    split = Split(folds, leave_one_group_out, train_per_class, repeats)
    training = Training(source, labels, groups, **options)
    if refit:
        training.check_can_make_model()
    outcome = training.outcome
    parts = split.make(outcome, training.seed)
    _warn_of_copies(training)
    learner, scores, reports = training.learner, [], []
    training.progress("folds", 0, len(parts))
    for fold in parts:
        machine, cost = training.fit(fold.train)
        scores.append(learner.scores(machine, fold.test))
        measures = _predictions(training, [fold], scores[-1:]).measures
        report: dict[str, Any] = {"n_train": len(fold.train), "n_test": len(fold.test), "C": cost}
        report |= {name: measures[name] for name in ("accuracy", "rmse") if name in measures}
        reports.append(report)
        training.progress("folds", len(scores), len(parts))
    return Validation(
        task=outcome.task,
        split=split.describe(outcome, len(parts)),
        n_sets=len(outcome),
        n_unlabelled=len(training.sets) - len(outcome),
        n_seen_by_metric=int((~outcome.testable).sum()),
        n_groups=None if outcome.group_names is None else len(np.unique(outcome.groups)),
        folds=reports,
        predictions=_predictions(training, parts, scores),
        model=training.model() if refit else None,
    )


def _warn_of_copies(training: Training) -> None:
    """Equal sets in different groups can fall on both sides of a split."""
    gram, outcome = training.sets, training.outcome
    if not isinstance(gram, Result):
        return
    hashes = gram.hashes[outcome.rows]
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    originals, is_filled = firsts[kinds], hashes != 0
    if len(copies := np.flatnonzero(is_filled & (outcome.groups != outcome.groups[originals]))):
        copy, original = gram.ids[outcome.rows[[copies[0], originals[copies[0]]]]].tolist()
        log.warning(
            f"{len(copies):,} set(s) are copies of others, as {copy!r} is of {original!r}, which "
            "may flatter the result. Give copies one group, or leave them unlabelled."
        )


def _predictions(training: Training, folds: list[Fold], scores: list[np.ndarray]) -> Predictions:
    """In the store's order, repeat after repeat."""
    outcome, lengths = training.outcome, [len(fold.test) for fold in folds]
    tested = np.concatenate([fold.test for fold in folds])
    repeats = np.repeat([fold.repeat for fold in folds], lengths)
    order = np.lexsort((tested, repeats))
    tested, notes = tested[order], {"fold": np.repeat(np.arange(len(folds)), lengths)[order]}
    if repeats.any():
        notes["repeat"] = repeats[order]
    if (names := outcome.group_names) is not None:
        named = np.append(names.astype(object), "")
        notes["group"] = named[np.minimum(outcome.groups[tested], len(names))]
    targets = outcome.targets[tested]
    return Predictions(
        ids=training.sets.ids[outcome.rows[tested]],
        scores=np.concatenate(scores)[order],
        classes=outcome.classes,
        labels=targets if outcome.classes is None else outcome.classes[targets],
        seen=np.zeros(len(tested), bool),
        notes=notes,
    )


def train_svm(source: Any, labels: Labels = None, groups: Any = None, **options: Any) -> Model:
    """Train on all labelled sets of a square Gram or, through landmarks, of a feature store.

    Options
    -------
    task : "classification" or "regression"; by default, whichever the labels look like.
    C : the cost of a margin error; by default chosen by validation within the training sets.
    class_weight : "balanced", or a mapping from classes to weights.
    landmarks : train a linear machine on this many landmarks. A store gets 1,000 by default.
    kernel, client : for a store, as in `compute_gram`.
    metric : for validation only, a learned metric. Sets whose labels it saw are never tested.
    seed : of the splits and the landmarks.
    progress : called with a stage's name, the units done and the units in all.
    """
    return Training(source, labels, groups, **options).model()
