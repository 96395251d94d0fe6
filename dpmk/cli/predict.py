"""`dpmk predict`: a saved model's answers for new sets."""

import logging
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli import reports
from dpmk.cli.labels import Labels
from dpmk.cli.options import Cluster, Json, Store, Text
from dpmk.cli.output import print_result, show_progress

log = logging.getLogger(__name__)


def predict(
    model: Annotated[str, Option(metavar="PATH", help="A model from `dpmk svm --model`.")],
    store: Store,
    labels: Labels,
    cluster: Cluster,
    out: Annotated[
        Text, Option(metavar="CSV", help="The predictions.", show_default="standard output")
    ] = None,
    plot: Annotated[Text, Option(metavar="FILE", help="Plot them against the true labels.")] = None,
    as_json: Json = False,
) -> None:
    """Score new sets with a saved model. Where they have labels, also measure how well it did."""
    inputs = dpmk.open_model(model), dpmk.open_store(store)
    reports.check_outputs(out, plot, inputs=[*inputs, labels])
    with show_progress() as progress:
        predictions = dpmk.predict(*inputs, cluster, labels=labels, progress=progress)
    if out or not as_json:
        predictions.to_csv(out)
    if plot:
        dpmk.plot_predictions(predictions, plot)
    if not out and not as_json:  # standard output has the table
        for name, value in _fields(predictions).items():
            log.info(f"{name}: {value}")
        return
    fields = {**_fields(predictions), "Predictions": out, "Plot": plot}
    classes = reports.class_accuracies(predictions.measures)
    print_result(as_json, _data(predictions, out, plot), fields, classes)


def _fields(predictions: Any) -> dict[str, str]:
    fields, n_seen = {"Sets": f"{len(predictions):,}"}, int(predictions.seen.sum())
    if n_seen and predictions.labels is not None:
        fields["Not measured"] = f"{n_seen:,} that the model was trained on"
    return fields | reports.measure_fields(predictions.measures)


def _data(predictions: Any, out: Text, plot: Text) -> dict[str, Any]:
    counts = {"n_sets": len(predictions), "n_seen": predictions.seen.sum()}
    result = {"out": out, "plot": plot, **counts, "classes": predictions.classes}
    if out is None:
        result |= {name: getattr(predictions, name) for name in ("ids", "predicted", "scores")}
    return result | predictions.measures
