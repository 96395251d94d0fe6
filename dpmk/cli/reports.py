"""What `retrieve`, `svm` and `predict` share: a check of outputs, and a way to show measures."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from dpmk.cli.options import Text
from dpmk.cli.output import table_lines
from dpmk.errors import InputError

MOST_CLASSES_SHOWN = 24
_MEASURES = {
    "accuracy": ("Accuracy", ".1%"),
    "balanced_accuracy": ("Balanced accuracy", ".1%"),
    "auroc": ("AUROC", ".3f"),
    "r2": ("R squared", ".3f"),
    "rmse": ("Root mean squared error", ".4g"),
    "mae": ("Mean absolute error", ".4g"),
    "correlation": ("Correlation", ".3f"),
}


def check_outputs(out: Text, *plots: Text, inputs: Sequence[Any], model: Text = None) -> None:
    """Refuse, before the work, a table or a plot that would harm an input or another output."""
    from dpmk.evaluate.plots.figures import check_plot_destination
    from dpmk.evaluate.spreadsheet import check_destination

    paths = [os.path.realpath(path) for path in (model, out, *plots) if path is not None]
    if len(set(paths)) < len(paths):
        raise InputError("Two outputs have the same path. Give each its own.")
    check_destination(out, *inputs, model)
    for plot in plots:
        check_plot_destination(plot, *inputs, model)


def measure_fields(measures: Mapping[str, Any]) -> dict[str, str]:
    return {
        title: format(measures[name], style)
        for name, (title, style) in _MEASURES.items()
        if measures.get(name) is not None
    }


def score_table(
    styles: Mapping[str, tuple[str, str]],
    measures: Mapping[str, Any],
    interval: Mapping[str, Sequence[float]],
    baseline: Mapping[str, Any] | None,
    chance: Mapping[str, Any],
) -> list[str]:
    """Each measure beside its interval, pooling's and chance's. `styles` has titles and formats."""

    def cells(name: str, title: str, style: str) -> list[str]:
        values = [of.get(name) if of else None for of in (measures, baseline, chance)]
        own, *others = ("" if value is None else format(value, style) for value in values)
        return [title, own, " to ".join(format(v, style) for v in interval.get(name, ())), *others]

    rows = [cells(name, *shown) for name, shown in styles.items() if measures.get(name) is not None]
    header = ["", "Score", "95% interval", "Mean pooling", "Chance"]
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    return ["", *table_lines(zip(*columns, strict=True), "<" + ">" * (len(columns) - 1))]


def left_out(counts: Mapping[str, int]) -> Text:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count) or None


def class_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """Rows whose classes are in order of merit. Of many, only the best and the worst."""
    half, n_hidden = MOST_CLASSES_SHOWN // 2, len(rows) - MOST_CLASSES_SHOWN
    if n_hidden > 1:
        gap = [f"({n_hidden:,} more in --json)", *[""] * (len(header) - 1)]
        rows = [*rows[:half], gap, *rows[-half:]]
    return ["", *table_lines([header, *rows], "<" + ">" * (len(header) - 1))]


def class_accuracies(measures: Mapping[str, Any]) -> list[str]:
    ranked = sorted(measures.get("per_class", {}).items(), key=lambda item: -item[1]["accuracy"])
    rows = [(name, f"{of['n_sets']:,}", f"{of['accuracy']:.1%}") for name, of in ranked]
    return class_table(("Class", "Tested", "Accuracy"), rows) if rows else []
