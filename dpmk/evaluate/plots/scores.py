"""Plots of scores. Each function returns a matplotlib figure, and saves it if given a path."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import Any

import numpy as np

from dpmk.columns import NO_CODE, as_numbers
from dpmk.evaluate.plots.figures import caption, check_plot_destination, new_figure
from dpmk.evaluate.retrieval.judging import class_codes
from dpmk.evaluate.retrieval.scoring import Retrieval
from dpmk.evaluate.similarities import ResultLike, Similarities
from dpmk.evaluate.svm.predictions import Predictions
from dpmk.labels.joining import Labels, labels_of_both
from dpmk.storage.files.location import PathLike

_MOST_CELLS_A_SIDE = 600
_MOST_NAMES = 50
_MOST_NUMBERED_CLASSES = 20
_LINE_STYLES = ("-", "--", ":", "-.")


def plot_precision_recall(
    results: Retrieval | Sequence[Retrieval] | Mapping[str, Retrieval],
    path: "PathLike | None" = None,
) -> Any:
    """One curve for each result of `evaluate_retrieval`. A mapping names them.

    Mean pooling and chance are drawn too, if they are the same for all the results.
    """
    if isinstance(results, Mapping):
        names, curves = list(results), list(results.values())
    else:
        curves = [results] if isinstance(results, Retrieval) else list(results)
        names = short_names([curve.gram for curve in curves])
    with new_figure(path, 6, 4.2) as figure:
        axes, lines, texts = figure.subplots(), [], []
        for number, (name, curve) in enumerate(zip(names, curves, strict=True)):
            style = {"linestyle": _LINE_STYLES[number // 10 % 4], "marker": curve.depth and "."}
            lines += axes.plot(curve.recall, curve.precision, **style)
            texts.append(_with_map(caption(name, 40), curve.map, curve.depth))
        first = curves[0]
        if (
            first.baseline
            and first.baseline_curve
            and all(c.baseline == first.baseline for c in curves)
        ):
            lines += axes.plot(*first.baseline_curve, "--", color="black", linewidth=1)
            texts.append(_with_map("Mean pooling", first.baseline["map"], first.depth))
        if len(levels := {p for c in curves for p in c.chance["precision_at"].values()}) == 1:
            lines.append(axes.axhline(*levels, linestyle=":", color="grey"))
            texts.append("Chance")
        axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        axes.legend(lines, texts)
    return figure


def _with_map(name: str, value: float, depth: int | None) -> str:
    return f"{name} (mAP{f'@{depth}' if depth else ''} {value:.3f})"


def short_names(paths: Sequence[str]) -> list[str]:
    """Paths without the folders that all of them share."""
    split = [PurePath(path).parts for path in paths]
    columns = zip(*(parts[:-1] for parts in split), strict=False)
    n_shared = len(list(takewhile(lambda names: len(set(names)) == 1, columns)))
    return ["/".join(p[n_shared:]).removesuffix(".zarr").removesuffix(".gram") for p in split]


def plot_matrix(
    gram: ResultLike, path: "PathLike | None" = None, labels: Labels = None, metric: Any = None
) -> Any:
    """The matrix with its sets ordered by class. A large one is averaged down as it is read."""
    similarities = Similarities(gram, metric)
    similarities.require_matrix("This plot")
    check_plot_destination(path, similarities.stored, labels, metric)
    names, codes = class_codes(similarities.stored, labels_of_both(similarities.stored, labels))
    if any((side == NO_CODE).any() for side in codes):
        codes = [np.where(side == NO_CODE, len(names), side) for side in codes]
        names = np.append(names.astype(object), "(no label)")
    means = _cell_means(similarities, *codes)
    # Each set's score against itself would take up most of the colours.
    others = means[~np.eye(len(means), dtype=bool)] if similarities.stored.is_square else means
    low, high = np.percentile(others if others.size else means, [0.5, 99.5])
    with new_figure(path, 6.6, 5.6) as figure:
        axes = figure.subplots()
        extent = 0, len(codes[1]), len(codes[0]), 0
        image = axes.imshow(means, vmin=low, vmax=high, extent=extent, aspect="auto")
        figure.colorbar(image, label="Kernel value", extend="both")
        for axis, side in zip((axes.yaxis, axes.xaxis), codes, strict=True):
            present, counts = np.unique(side, return_counts=True)
            _name_ticks(axis, np.cumsum(counts) - counts / 2, names[present])
    return figure


def _cell_means(similarities: Similarities, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    (row_order, row_starts), (column_order, column_starts) = map(_cells, (rows, columns))
    cell_of_row = row_starts.searchsorted(np.argsort(row_order), "right") - 1
    sums = np.zeros((len(row_starts), len(column_starts)))
    for span, block in similarities.values.row_blocks():
        across = np.add.reduceat(block.take(column_order, axis=1), column_starts, axis=1)
        np.add.at(sums, cell_of_row[span], across)
    heights = np.diff(row_starts, append=len(rows))
    return sums / np.outer(heights, np.diff(column_starts, append=len(columns)))


def _cells(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sets in order of class, and where each cell starts among them."""
    n_cells = min(len(classes), _MOST_CELLS_A_SIDE)
    return np.argsort(classes, kind="stable"), np.arange(n_cells) * len(classes) // n_cells


def _name_ticks(axis: Any, places: np.ndarray, names: np.ndarray) -> None:
    step = -(-len(names) // _MOST_NAMES)
    texts = [caption(name, 20) for name in names[::step].tolist()]
    is_turned = axis.axis_name == "x" and max(map(len, texts)) * len(texts) > 50
    style = {"rotation": 90 * is_turned, "fontsize": 9 if len(texts) < 25 else 6}
    axis.set_ticks(places[::step], texts, **style)


def plot_predictions(predictions: Predictions, path: "PathLike | None" = None) -> Any:
    """The confusion matrix or, of a regression, predicted against true values."""
    predictions.require_truth()
    with new_figure(path, 6.2, 5.4) as figure:
        draw = _draw_scatter if predictions.classes is None else _draw_confusion
        draw(figure.subplots(), predictions)
    return figure


def _draw_confusion(axes: Any, predictions: Predictions) -> None:
    names, counts = predictions.confusion()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    image = axes.imshow(shares, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    axes.figure.colorbar(image, label="Share of the true class")
    for axis in (axes.xaxis, axes.yaxis):
        _name_ticks(axis, np.arange(len(names)), names)
    for row, column in np.argwhere(counts) if len(names) <= _MOST_NUMBERED_CLASSES else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        style = {"ha": "center", "va": "center", "color": colour, "size": min(9, 90 / len(names))}
        axes.text(column, row, f"{round(counts[row, column], 1):g}", **style)
    title = f"Accuracy {predictions.measures['accuracy']:.1%}"
    axes.set(xlabel="Predicted class", ylabel="True class", title=title)


def _draw_scatter(axes: Any, predictions: Predictions) -> None:
    judged = ~predictions.seen
    truth = as_numbers(predictions.require_truth()[judged])
    predicted = predictions.predicted[judged]
    opacity = np.clip(20 / np.sqrt(len(predicted)), 0.05, 0.8)
    axes.plot(truth, predicted, ".", alpha=opacity, markeredgewidth=0, rasterized=True)
    axes.axline((predicted.mean(),) * 2, slope=1, color="grey", linewidth=1)
    title = f"Root mean squared error {predictions.measures['rmse']:.3g}"
    axes.set(xlabel="True value", ylabel="Predicted value", title=title)
