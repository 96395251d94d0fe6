"""What the commands that give answers share: a check of outputs, and a way to show measures."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Option

import dpmk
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


GroupOut = Annotated[Text, Option(metavar="CSV", help="One prediction for each group.")]
Roc = Annotated[Text, Option(metavar="FILE", help="Plot the ROC curve.")]


def check_outputs(
    tables: Sequence[Text], plots: Sequence[Text], inputs: Sequence[Any], model: Text = None
) -> None:
    """Refuse, before the work, a table or a plot that would harm an input or another output."""
    from dpmk.evaluate.plots.figures import check_plot_destination
    from dpmk.storage.spreadsheet import check_destination

    paths = [os.path.realpath(path) for path in (model, *tables, *plots) if path is not None]
    if len(set(paths)) < len(paths):
        raise InputError("Two outputs have the same path. Give each its own.")
    for table in tables:
        check_destination(table, *inputs, model)
    for plot in plots:
        check_plot_destination(plot, *inputs, model)


@contextmanager
def writing_files(predictions: Any, files: dict[str, Text], baseline: Any = None) -> Iterator[None]:
    """A file that these predictions cannot give is refused after the block prints the scores."""
    writers = {
        "out": predictions.to_csv,
        "plot": lambda path: dpmk.plot_predictions(predictions, path),
        "group_out": lambda path: predictions.by_group().to_csv(path),
        "roc": lambda path: dpmk.plot_roc(predictions, path, baseline),
    }
    errors = []
    for name in filter(files.get, writers):
        try:
            writers[name](files[name])
        except InputError as error:
            errors.append(error)
            files[name] = None
    yield
    if errors:
        raise errors[0]


@contextmanager
def plotting(path: Text, draw: Callable[[], object]) -> Iterator[Text]:
    """Gives the path if the plot was drawn. If it cannot be, the block still prints its result."""
    try:
        if path:
            draw()
    except InputError:
        yield None
        raise
    yield path


def file_fields(files: Mapping[str, Text]) -> dict[str, Text]:
    titles = {"out": "Predictions", "group_out": "By group", "plot": "Plot", "roc": "ROC curve"}
    return {title: files[name] for name, title in titles.items()}


def prediction_data(predictions: Any) -> dict[str, Any]:
    data = {"classes": predictions.classes, **_measured(predictions)}
    if predictions.per_group:
        data |= {"per_group": predictions.per_group, "by_group": _measured(predictions.by_group())}
    return data


def _measured(predictions: Any) -> dict[str, Any]:
    if not predictions.measures:
        return {}
    return predictions.measures | {"interval": predictions.interval, "chance": predictions.chance}


def prediction_scores(predictions: Any, baseline: Any = None) -> list[str]:
    """The table of measures, and another for whole groups if each has one label."""

    def table(own: Any, rival: Any, title: str = "") -> list[str]:
        columns = own.measures, own.interval, None if rival is None else rival.measures, own.chance
        return score_table(_MEASURES, *columns, heading=title) if own.measures else []

    lines = table(predictions, baseline)
    if lines and not predictions.interval:
        lines.append("An interval needs tested sets from at least two groups.")
    if n_sets := predictions.measures.get("n_in_untrained_classes"):
        lines.append(
            f"{n_sets:,} set(s) are of a class that was not trained on. They count as wrong in "
            "the accuracy, and not at all in the other measures."
        )
    if 1 < len(predictions.per_group) < predictions.measures.get("n_scored", 0):
        whole = predictions.by_group()
        if len(whole.judged) == len(predictions.per_group):
            lines += table(whole, None if baseline is None else baseline.by_group(), "Whole groups")
    return lines


def score_table(
    styles: Mapping[str, tuple[str, str]],
    measures: Mapping[str, Any],
    interval: Mapping[str, Sequence[float]],
    baseline: Mapping[str, Any] | None,
    chance: Mapping[str, Any],
    *,
    heading: str = "",
) -> list[str]:
    """Each measure beside its interval, pooling's and chance's. `styles` has titles and formats."""

    def cells(name: str, title: str, style: str) -> list[str]:
        values = [of.get(name) if of else None for of in (measures, baseline, chance)]
        own, *others = ("" if value is None else format(value, style) for value in values)
        return [title, own, " to ".join(format(v, style) for v in interval.get(name, ())), *others]

    rows = [cells(name, *shown) for name, shown in styles.items() if measures.get(name) is not None]
    header = [heading, "Score", "95% interval", "Mean pooling", "Chance"]
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    return ["", *table_lines(zip(*columns, strict=True), "<" + ">" * (len(columns) - 1))]


def left_out(counts: Mapping[str, int]) -> Text:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count) or None


def class_table(header: Sequence[str], rows: Sequence[Sequence[Any]], align: str = "") -> list[str]:
    """Rows whose classes are in order of merit. Of many, only the best and the worst."""
    half, n_hidden = MOST_CLASSES_SHOWN // 2, len(rows) - MOST_CLASSES_SHOWN
    if n_hidden > 1:
        gap = [f"({n_hidden:,} more in --json)", *[""] * (len(header) - 1)]
        rows = [*rows[:half], gap, *rows[-half:]]
    return ["", *table_lines([header, *rows], align or "<".ljust(len(header), ">"))]


def class_accuracies(measures: Mapping[str, Any]) -> list[str]:
    ranked = sorted(measures.get("per_class", {}).items(), key=lambda item: -item[1]["accuracy"])
    rows = [(name, f"{of['n_sets']:,}", f"{of['accuracy']:.1%}") for name, of in ranked]
    return class_table(("Class", "Tested", "Accuracy"), rows) if rows else []
