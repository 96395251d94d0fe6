"""Predictions with their scores, and how good they are where the truth is known."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dpmk.columns import NO_CODE, as_numbers, encode, is_blank
from dpmk.errors import InputError
from dpmk.evaluate.spreadsheet import write_csv
from dpmk.storage.files.location import PathLike

MOST_CONFUSION_CLASSES = 2000


def decide(scores: np.ndarray) -> np.ndarray:
    """The position of each set's class."""
    return (scores[:, 0] > 0).astype(int) if scores.shape[1] == 1 else scores.argmax(axis=1)


def answers(scores: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    return scores[:, 0] if classes is None else classes[decide(scores)]


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """`scores` has a column for each class, or one that favours the second of two classes.

    `labels` are the true ones, if known. The sets that `seen` marks were trained on, and count in
    no measure.
    """

    ids: np.ndarray
    scores: np.ndarray
    classes: np.ndarray | None
    labels: np.ndarray | None
    seen: np.ndarray
    notes: dict[str, np.ndarray] = field(default_factory=dict)
    """Further columns for the CSV."""

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Predictions for {len(self)} sets>"

    @cached_property
    def predicted(self) -> np.ndarray:
        return answers(self.scores, self.classes)

    @cached_property
    def measures(self) -> dict[str, Any]:
        """Accuracy and the like, or R² and the like. Empty if there is nothing to judge by."""
        if self.labels is None or not (judged := ~is_blank(self.labels) & ~self.seen).any():
            return {}
        labels, scores = self.labels[judged], self.scores[judged]
        if self.classes is None:
            found = _of_quantity(as_numbers(labels), scores[:, 0])
        else:
            found = _of_classes(labels, scores, self.classes)
        return found and {"n_scored": len(labels), **found}

    def to_csv(self, path: "PathLike | None" = None) -> None:
        """Write a row for each prediction to a file, or to standard output."""
        columns = {"id": self.ids, "predicted": self.predicted, "label": self.labels, **self.notes}
        shown = {name: column.tolist() for name, column in columns.items() if column is not None}
        names = [] if self.classes is None else self.classes.tolist()[-self.scores.shape[1] :]
        scores = self.scores[:, : len(names)]
        rows = (
            (*cells, *row.tolist()) for *cells, row in zip(*shown.values(), scores, strict=True)
        )
        write_csv(path, [*shown, *(f"score_{name}" for name in names)], rows)

    def require_truth(self) -> np.ndarray:
        if self.labels is None or not self.measures:
            raise InputError(
                "A plot or a confusion matrix needs the true labels of sets that the model was not "
                "trained on, and there are none."
            )
        return self.labels

    def confusion(self) -> tuple[np.ndarray, np.ndarray]:
        """The classes, and how many sets of each (rows) were taken for each (columns)."""
        if self.classes is None:
            raise InputError("A regression has no confusion matrix.")
        names, (truth, own) = encode(self.require_truth(), self.classes)
        if len(names) > MOST_CONFUSION_CLASSES:
            raise InputError(f"{len(names):,} classes are too many for a confusion matrix.")
        judged, counts = (truth != NO_CODE) & ~self.seen, np.zeros((len(names),) * 2, np.int64)
        np.add.at(counts, (truth[judged], own[decide(self.scores[judged])]), 1)
        return names, counts


def _of_classes(labels: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
    names, (truth, own) = encode(labels, classes)
    if not np.isin(truth, own).any():
        return {}  # the labels are of something else, such as the name of a folder
    is_right = own[decide(scores)] == truth
    present, counts = np.unique(truth, return_counts=True)
    recalls = np.bincount(truth, is_right)[present] / counts
    scored = zip(own[-scores.shape[1] :], scores.T, strict=True)
    areas = [_area_under_roc(column, truth == code) for code, column in scored]
    defined = [area for area in areas if area is not None]
    return {
        "accuracy": float(is_right.mean()),
        "balanced_accuracy": float(recalls.mean()),
        "auroc": float(np.mean(defined)) if defined else None,
        "per_class": {
            name: {"accuracy": recall, "n_sets": count}
            for name, recall, count in zip(
                names[present].tolist(), recalls.tolist(), counts.tolist(), strict=True
            )
        },
    }


def _area_under_roc(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """Unlike scikit-learn's, this takes -inf, and costs `dpmk predict` no second of imports."""
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    if not len(positives) or not len(negatives):
        return None
    beaten = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


def _of_quantity(truth: np.ndarray | None, predicted: np.ndarray) -> dict[str, Any]:
    if truth is None:
        return {}
    errors = predicted - truth
    squared, varies = np.square(errors).mean(), np.ptp(truth) > 0 and np.ptp(predicted) > 0
    return {
        "r2": float(1 - squared / truth.var()) if np.ptp(truth) else None,
        "rmse": float(np.sqrt(squared)),
        "mae": float(abs(errors).mean()),
        "correlation": float(np.corrcoef(truth, predicted)[0, 1]) if varies else None,
    }
