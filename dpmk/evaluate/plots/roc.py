"""The ROC curve of a classifier's predictions."""

from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.evaluate.plots.figures import caption, new_figure
from dpmk.evaluate.svm.measures import OfClasses
from dpmk.evaluate.svm.predictions import Predictions
from dpmk.storage.files.location import PathLike

_MOST_NAMED_CLASSES = 10


def plot_roc(
    predictions: Predictions, path: "PathLike | None" = None, baseline: Predictions | None = None
) -> Any:
    """The ROC curve, beside chance and any baseline. Of several classes, each against the rest."""
    predictions.require_truth()
    if predictions.classes is None:
        raise InputError("A regression has no ROC curve.")
    curves = _curves(predictions)
    if not curves:
        raise InputError("An ROC curve needs tested sets of two classes.")
    with new_figure(path, 5.4, 5.4) as figure:
        axes = figure.subplots()
        is_named = len(curves) <= _MOST_NAMED_CLASSES
        for name, curve in curves.items() if len(curves) > 1 else ():
            style = {"label": f" {caption(name)}"} if is_named else {"color": "C0", "alpha": 0.12}
            axes.plot(*curve, linewidth=1, **style)
        title = "Mean of the classes" if len(curves) > 1 else f"Class {caption(*curves)}"
        axes.plot(*_mean_curve(curves), "k", linewidth=2, label=_entry(title, predictions))
        if baseline is not None:
            style = {"color": "grey", "linewidth": 2, "label": _entry("Mean pooling", baseline)}
            axes.plot(*_mean_curve(_curves(baseline)), "--", **style)
        axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1, label="Chance (0.500)")
        title = f"AUROC {predictions.measures['auroc']:.3f}"
        if ends := predictions.interval.get("auroc"):
            title += f" (95% interval {ends[0]:.3f} to {ends[1]:.3f})"
        axes.set(xlabel="False positive rate", ylabel="True positive rate", title=title)
        axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
        axes.legend(loc="lower right")
    return figure


def _entry(title: str, predictions: Predictions) -> str:
    return f"{title} ({predictions.measures['auroc']:.3f})"


def _curves(predictions: Predictions) -> dict[Any, np.ndarray]:
    """Each class's false and true positive rates."""
    from sklearn.metrics import roc_curve

    judge, curves = predictions.judge, {}
    assert isinstance(judge, OfClasses)
    assert predictions.classes is not None
    scores = judge.ranked
    for column, name in enumerate(predictions.classes.tolist()[-scores.shape[1] :]):
        positives, negatives = judge.sides(column)
        if len(positives) and len(negatives):
            sets = np.append(positives, negatives)
            found = roc_curve(np.isin(sets, positives), scores[sets, column])
            curves[name] = np.array(found[:2])
    return curves


def _mean_curve(curves: dict[Any, np.ndarray]) -> np.ndarray:
    if len(curves) == 1:
        return next(iter(curves.values()))
    rates = np.linspace(0, 1, 501)
    means = np.mean([np.interp(rates, *curve) for curve in curves.values()], axis=0)
    return np.array([np.append(0, rates), np.append(0, means)])
