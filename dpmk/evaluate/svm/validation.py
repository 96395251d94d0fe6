"""Cross-validating and training support vector machines."""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dpmk.errors import InputError
from dpmk.evaluate.given_matrix import GivenMatrix
from dpmk.evaluate.intervals import Intervals
from dpmk.evaluate.svm.given_split import GivenSplit, read_split_column, with_split_column
from dpmk.evaluate.svm.held_out import held_out_predictions
from dpmk.evaluate.svm.machines import ClassWeight
from dpmk.evaluate.svm.model import Model
from dpmk.evaluate.svm.predictions import Predictions
from dpmk.evaluate.svm.splits import Fold, Split
from dpmk.evaluate.svm.training import Training
from dpmk.labels.joining import Labels, aligned
from dpmk.progress import ProgressLike
from dpmk.tables import Table, Tabular, headline, score_table

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Validation(Tabular):
    """What `cross_validate_svm` measured. `to_pandas` gives the scores as a table.

    `measures` are those of all the folds' `predictions` together, with a 95% `interval`. `baseline`
    has the same for mean pooling, and `chance` for a guess. `folds` has each fold's choices and
    score.
    """

    task: str
    split: str
    n_sets: int
    n_unlabelled: int
    n_seen_by_metric: int
    n_groups: int | None
    n_copies: int
    """Sets or groups that were joined to another, since they hold a copy of one of its sets."""
    n_landmarks: int | None
    """None where the machines were exact."""
    folds: list[dict[str, Any]]
    predictions: Predictions
    baseline_predictions: Predictions | None
    model: Model | None = None

    def __repr__(self) -> str:
        return f"<Validation on {self.n_sets:,} sets: {headline(self.table())}>"

    def table(self) -> Table:
        names = self.predictions.judge.RANGES if self.predictions.judge else ["accuracy"]
        scores = {name: self.measures.get(name) for name in names}
        return score_table(scores, self.interval, self.baseline or {}, self.chance)

    @property
    def measures(self) -> dict[str, Any]:
        return self.predictions.measures

    @property
    def accuracy(self) -> float | None:
        """None for a regression."""
        return self.measures.get("accuracy")

    @property
    def baseline(self) -> dict[str, Any] | None:
        return None if self.baseline_predictions is None else self.baseline_predictions.measures

    @property
    def interval(self) -> Intervals:
        return self.predictions.interval

    @property
    def chance(self) -> dict[str, Any]:
        return self.predictions.chance

    @property
    def chosen(self) -> dict[str, int]:
        """The kernels that were used, and in how many folds."""
        return dict(Counter(fold["kernel"] for fold in self.folds).most_common())

    @property
    def pooling_wins(self) -> bool:
        """In accuracy, or in R² for a quantity."""
        name = "r2" if self.accuracy is None else "accuracy"
        return bool(self.baseline and (self.baseline[name] or 0) > (self.measures[name] or 0))


def cross_validate_svm(
    source: Any,
    labels: Labels = None,
    groups: Any = None,
    *,
    folds: int | None = None,
    leave_one_group_out: bool = False,
    train_per_class: int | None = None,
    repeats: int = 1,
    split: Any = None,
    split_column: str | None = None,
    refit: bool = False,
    task: str | None = None,
    C: float | None = None,
    class_weight: ClassWeight = None,
    landmarks: int | None = None,
    kernel: Any = None,
    max_features: int | None = None,
    client: "ClientLike" = None,
    metric: Any = None,
    seed: int = 0,
    progress: ProgressLike = True,
) -> Validation:
    """Measure how well a support vector machine predicts the labels, and return a `Validation`.

    Every choice is made within a fold's training sets. `source` may also be a square matrix. The
    parameters that are not listed here are those of `train_svm`.

    Parameters
    ----------
    folds
        How many stratified folds; 5 by default. They keep groups and copies whole.
    leave_one_group_out
        Make one fold for each group.
    train_per_class
        Train on this many sets of each class, and test on the rest.
    repeats
        Split afresh this many times.
    split
        Each set's side, as "train" or "test", or its fold.
    split_column
        The column of the `labels` table that holds that.
    refit
        Also give the result a `model`, trained on all labelled sets or on a given split's
        training sets.
    metric
        A learned `Metric`, or its path. Sets whose labels it saw are never tested.
    """
    labels = with_split_column(labels, split_column)
    training = Training.of(locals())
    given = _given_split(training, labels, split, split_column)
    splitter = Split(folds, leave_one_group_out, train_per_class, repeats, given)
    if refit:
        training.check_can_make_model()
    parts = splitter.make(training.labelled, training.seed)  # fails before any set is read
    if given and given.has_one_test:
        training.only = parts[0].train
    outcome = training.outcome
    if n_copies := len(np.unique(training.labelled.groups)) - len(np.unique(outcome.groups)):
        parts = splitter.make(outcome, training.seed)
    if given:
        n_wanted = sum(len(test) for _, test in given.sides(outcome.rows))
        if n_barred := n_wanted - sum(len(fold.test) for fold in parts):
            log.warning(
                f"{n_barred:,} test set(s) go unscored: their group or a copy is trained on."
            )
    reports, predictions = _validate(training, parts)
    return Validation(
        task=outcome.task,
        split=splitter.describe(outcome, parts),
        n_sets=len(outcome),
        n_unlabelled=len(training.sets) - len(outcome),
        n_seen_by_metric=int((~outcome.testable).sum()),
        n_groups=None if outcome.group_names is None else len(np.unique(outcome.groups)),
        n_copies=n_copies,
        n_landmarks=None if training.landmark_sets is None else len(training.landmark_sets),
        folds=reports,
        predictions=predictions,
        model=training.model() if refit else None,
        baseline_predictions=_baseline(training, parts),
    )


def _given_split(
    training: Training, labels: Any, split: Any, name: str | None
) -> GivenSplit | None:
    if name is not None:
        if split is not None:
            raise InputError("Give each set's side, or `split_column`, but not both.")
        return GivenSplit.of(read_split_column(training.described, labels, name))
    return None if split is None else GivenSplit.of(aligned(split, training.described.ids, "sides"))


def _validate(training: Training, folds: list[Fold]) -> tuple[list[dict[str, Any]], Predictions]:
    reports, scores, probabilities = [], [], []
    training.progress("folds", 0, len(folds))
    for fold in folds:
        learner, machine, (cost, calibration) = training.fit(fold.train)
        scores.append(learner.scores(machine, fold.test))
        probabilities += [calibration.probabilities(scores[-1])] if calibration else []
        measures = held_out_predictions(training, [fold], scores[-1:]).measures
        report: dict[str, Any] = {"n_train": len(fold.train), "n_test": len(fold.test)}
        report |= {"kernel": learner.kernel.name, "C": cost}
        reports.append(report | {n: measures[n] for n in ("accuracy", "rmse") if n in measures})
        del learner, machine  # before the next is built
        training.progress("folds", len(scores), len(folds))
    return reports, held_out_predictions(training, folds, scores, probabilities)


def _baseline(training: Training, folds: list[Fold]) -> Predictions | None:
    if isinstance(training.sets, GivenMatrix):
        return None
    if not training.has_baseline:
        log.info(
            "For the pooling baseline, run the Gram's `compute_gram` again. It keeps its tiles."
        )
        return None
    scores = []
    training.progress("baseline", 0, len(folds))
    for fold in folds:
        scores.append(training.baseline_scores(fold.train, fold.test))
        training.progress("baseline", len(scores), len(folds))
    return held_out_predictions(training, folds, scores)


def train_svm(
    source: Any,
    labels: Labels = None,
    groups: Any = None,
    *,
    task: str | None = None,
    C: float | None = None,
    class_weight: ClassWeight = None,
    landmarks: int | None = None,
    kernel: Any = None,
    max_features: int | None = None,
    client: "ClientLike" = None,
    seed: int = 0,
    progress: ProgressLike = True,
) -> Model:
    """Train a `Model` on all the labelled sets.

    Parameters
    ----------
    source
        Sets in any form, for which it chooses the kernel; or a square Gram; or a list of Grams,
        of which it chooses one.
    labels
        One for each set, a mapping from ids, or a table (a path or a `LabelTable`). By default
        the stored ones.
    groups
        What must stay on one side of a split, such as each set's patient.
    task
        "classification" or "regression". By default, whichever the labels look like.
    C
        The cost of a training error. By default it is chosen by validation.
    class_weight
        "balanced", or a mapping from classes to weights.
    landmarks
        Compare each set with only this many others. By default it is 1,000 if the sets are too
        many for an exact machine.
    kernel
        One of dpmk's kernels, to use in place of choosing one.
    max_features
        While it chooses the kernel, use a seeded sample of this many features of any larger
        set.
    client
        A Dask client or `ClusterSettings`. By default the active client, or else this machine's
        cores.
    seed
        Of all sampling.
    progress
        Whether to show progress bars, or a function to report to.
    """
    return Training.of(locals()).model()
