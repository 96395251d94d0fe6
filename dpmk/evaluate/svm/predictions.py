"""Predictions with their scores, and how good they are where the truth is known."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dpmk.columns import NO_CODE, as_numbers, encode, is_blank
from dpmk.errors import InputError
from dpmk.evaluate.intervals import Intervals, intervals_of
from dpmk.evaluate.svm.measures import OfClasses, OfQuantity, decide
from dpmk.storage.spreadsheet import Exportable
from dpmk.tables import Table, table_of

MOST_CONFUSION_CLASSES = 2000


def answers(scores: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    return scores[:, 0] if classes is None else classes[decide(scores)]


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Exportable):
    """Each set's `predicted` class or quantity, with its `scores` and `probabilities`.

    `scores` has a column for each class. Two classes share one, which favours the second. If the
    true `labels` are known, `measures` says how good the predictions are. Those leave out the sets
    that `seen` marks, which the model was trained on, as it was or through its group or a copy.
    """

    ids: np.ndarray
    scores: np.ndarray
    classes: np.ndarray | None
    labels: np.ndarray | None
    seen: np.ndarray
    notes: dict[str, np.ndarray] = field(default_factory=dict)
    """Further columns for the CSV."""
    probabilities: np.ndarray | None = None  # (sets, classes)
    groups: np.ndarray | None = None
    units: np.ndarray | None = None  # a number for each group and its copies, to resample by
    widening: float = 1.0  # of intervals, where the sets also trained each other's machines
    commonest: np.ndarray | None = None  # the classes with the most training sets, if known
    priors: np.ndarray | None = None
    """Each machine's mean target, if that is to be taken off its scores before they are ranked."""

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        name = next(
            (name for name in ("accuracy", "r2") if self.measures.get(name) is not None), ""
        )
        score = f": {name} {self.measures[name]:.3f}" if name else ""
        return f"<Predictions for {len(self):,} sets{score}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.predicted, dtype, copy=copy)

    @cached_property
    def predicted(self) -> np.ndarray:
        return answers(self.scores, self.classes)

    @cached_property
    def judged(self) -> np.ndarray:
        """The predictions that count in the measures."""
        if self.labels is None:
            return np.empty(0, np.int64)
        return np.flatnonzero(~is_blank(self.labels) & ~self.seen)

    @cached_property
    def _weights(self) -> np.ndarray:
        _, sets, repeats = np.unique(self.ids[self.judged], return_inverse=True, return_counts=True)
        return 1 / repeats[sets]

    @cached_property
    def _codes(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """All classes' names, and the positions among them of the truth and of the model's own."""
        assert self.labels is not None
        assert self.classes is not None
        return encode(self.labels[self.judged], self.classes)

    @cached_property
    def judge(self) -> OfClasses | OfQuantity | None:
        """None if there is nothing to judge by."""
        if self.labels is None or not len(self.judged):
            return None
        scores = self.scores[self.judged]
        ranked = scores if self.priors is None else scores - self.priors[self.judged]
        if self.classes is None:
            values = as_numbers(self.labels[self.judged])
            return (
                None
                if values is None
                else OfQuantity(values, scores[:, 0], ranked[:, 0], self._weights)
            )
        truth, own = self._codes[1]
        if not np.isin(truth, own).any():
            return None  # the labels are of something else, such as the name of a folder
        return OfClasses(truth, own, scores, ranked, self._weights)

    @cached_property
    def measures(self) -> dict[str, Any]:
        """Accuracy and the like, or R² and the like. Empty if there is nothing to judge by."""
        if self.judge is None:
            return {}
        found = {"n_scored": round(self._weights.sum()), **self.judge.measure()}
        if isinstance(self.judge, OfClasses):
            found["n_in_untrained_classes"] = round(self._weights @ ~self.judge.is_known)
            names, sizes, (shares,) = self._means_by(self.judge.truth, self.judge.is_right)
            found["per_class"] = {
                name: {"accuracy": share, "n_sets": size}
                for name, share, size in zip(
                    self._codes[0][names].tolist(), shares.tolist(), sizes.tolist(), strict=True
                )
            }
        return found

    @cached_property
    def chance(self) -> dict[str, Any]:
        """The measures of a guess that ignores the sets: the commonest class, or the mean."""
        found = self.judge.chance() if self.judge else {}
        if isinstance(self.judge, OfClasses) and self.commonest is not None:
            is_guessed = np.isin(self.judge.truth, self._codes[1][1][self.commonest])
            share = np.average(is_guessed, weights=self._weights)
            found["accuracy"] = float(share / len(self.commonest))
        return found

    @cached_property
    def interval(self) -> Intervals:
        """The two ends of each measure's 95% interval."""
        if self.judge is None:
            return {}
        units = self.judged if self.units is None else self.units[self.judged]
        judge = self.judge
        return intervals_of(
            judge.measure, units, judge.RANGES, self.widening, judge.few_draws(units)
        )

    def _means_by(
        self, codes: np.ndarray, *values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The codes that judged sets have, how many have each, and their means of some values."""
        present, places = np.unique(codes, return_inverse=True)
        sizes = np.bincount(places, self._weights)
        means = [np.bincount(places, self._weights * own) / sizes for own in values]
        return present, sizes.round().astype(int), means

    def by_group(self) -> "Predictions":
        """One prediction for each group: the mean of its sets' scores and probabilities.

        A group whose sets differ in class has no label. Of a quantity, it has their mean.
        """
        if self.groups is None:
            raise InputError("The sets have no groups. Give a `labels` table with some.")
        names, (codes,) = encode(self.groups)
        sets = np.flatnonzero(codes != NO_CODE)
        sets = sets[np.argsort(codes[sets], kind="stable")]
        firsts = codes[sets].searchsorted(np.arange(len(names)))

        def means(values: Any) -> Any:
            if values is None:
                return None
            return (np.add.reduceat(values[sets], firsts).T / np.bincount(codes[sets])).T

        labels = self.labels
        if labels is not None and self.classes is None:
            labels = means(as_numbers(labels))
        elif labels is not None:
            classes = encode(labels)[1][0][sets]
            are_alike = np.minimum.reduceat(classes, firsts) == np.maximum.reduceat(classes, firsts)
            labels = np.where(
                are_alike, labels[sets[firsts]], "" if labels.dtype == object else np.nan
            )
        n_sets = np.bincount(codes[sets[np.unique(self.ids[sets], return_index=True)[1]]])
        units = None if self.units is None else self.units[sets[firsts]]
        return Predictions(
            *(names, means(self.scores), self.classes, labels, means(1.0 * self.seen) > 0),
            notes={"n_sets": n_sets},
            probabilities=means(self.probabilities),
            units=units,
            widening=self.widening,
            priors=means(self.priors),
        )

    @cached_property
    def per_group(self) -> dict[Any, dict[str, Any]]:
        """Each group's judged sets, and their accuracy or their error."""
        if self.groups is None or self.judge is None:
            return {}
        names, (codes,) = encode(self.groups[self.judged])
        if isinstance(self.judge, OfClasses):
            title, values = "accuracy", self.judge.is_right
        else:
            title, values = "mae", abs(self.judge.predicted - self.judge.truth)
        present, sizes, (means,) = self._means_by(codes, values)
        found = zip(present.tolist(), means.tolist(), sizes.tolist(), strict=True)
        return {
            names.item(code): {title: mean, "n_sets": size}
            for code, mean, size in found
            if code != NO_CODE
        }

    def table(self) -> Table:
        columns = table_of(id=self.ids, predicted=self.predicted, label=self.labels, **self.notes)
        names = [] if self.classes is None else self.classes.tolist()[-self.scores.shape[1] :]
        for kind, values in table_of(score=self.scores, probability=self.probabilities).items():
            own = values.T[values.shape[1] - len(names) :]
            columns |= {f"{kind}_{name}": one for name, one in zip(names, own, strict=True)}
        return columns

    def require_truth(self) -> np.ndarray:
        if self.labels is None or not self.measures:
            raise InputError(
                "A plot or a confusion matrix needs the true labels of sets that the model was not "
                "trained on, and there are none."
            )
        return self.labels

    def confusion(self) -> tuple[np.ndarray, np.ndarray]:
        """The classes, and how many sets of each (rows) were taken for each (columns).

        Over repeats, a set is shared out among the classes that it was taken for.
        """
        if self.classes is None:
            raise InputError("A regression has no confusion matrix.")
        self.require_truth()
        names, (truth, own) = self._codes
        if len(names) > MOST_CONFUSION_CLASSES:
            raise InputError(f"{len(names):,} classes are too many for a confusion matrix.")
        counts = np.zeros((len(names),) * 2)
        np.add.at(counts, (truth, own[decide(self.scores[self.judged])]), self._weights)
        return names, counts.astype(np.int64) if (self._weights == 1).all() else counts
