"""What `retrieve`, `svm` and `predict` share: some options, and the way they print measures."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from typer import Option

from dpmk.cli.options import Text
from dpmk.cli.output import printable
from dpmk.errors import InputError

Metric = Annotated[
    Text, Option(metavar="PATH", help="Compare under this metric from `dpmk learn`.")
]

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


def check_distinct(*outputs: Text) -> None:
    given = [os.path.realpath(path) for path in outputs if path is not None]
    if len(set(given)) < len(given):
        raise InputError("Two outputs have the same path. Give each its own.")


def measure_fields(measures: Mapping[str, Any]) -> dict[str, str]:
    return {
        title: format(measures[name], style)
        for name, (title, style) in _MEASURES.items()
        if measures.get(name) is not None
    }


def left_out(counts: Mapping[str, int]) -> Text:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count) or None


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], align: str) -> None:
    """`align` has "<" or ">" for each column."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, align, widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def print_classes(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Rows whose classes are in order of merit. Of many, only the best and the worst."""
    half, n_hidden = MOST_CLASSES_SHOWN // 2, len(rows) - MOST_CLASSES_SHOWN
    if n_hidden > 1:
        gap = [f"({n_hidden:,} more in --json)", *[""] * (len(header) - 1)]
        rows = [*rows[:half], gap, *rows[-half:]]
    print()
    print_table(header, rows, "<" + ">" * (len(header) - 1))


def print_class_accuracies(measures: Mapping[str, Any]) -> None:
    ranked = sorted(measures.get("per_class", {}).items(), key=lambda item: -item[1]["accuracy"])
    rows = [(name, f"{of['n_sets']:,}", f"{of['accuracy']:.1%}") for name, of in ranked]
    if rows:
        print_classes(("Class", "Tested", "Accuracy"), rows)
