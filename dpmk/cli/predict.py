"""`dpmk predict`: a saved model's answers for new sets."""

import logging
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli import reports
from dpmk.cli.labels import Labels
from dpmk.cli.options import Cluster, Files, Json, Model, NewStore, Text, Texts, files_or_store
from dpmk.cli.output import print_result, show_progress
from dpmk.cli.suggestions import Step, after_predicting

log = logging.getLogger(__name__)


def predict(
    model: Model,
    labels: Labels,
    cluster: Cluster,
    files: Files = None,
    store: NewStore = None,
    text: Texts = None,
    out: Annotated[
        Text, Option(metavar="CSV", help="The predictions.", show_default="standard output")
    ] = None,
    plot: Annotated[Text, Option(metavar="FILE", help="Plot them against the true labels.")] = None,
    group_out: reports.GroupOut = None,
    roc: reports.Roc = None,
    as_json: Json = False,
) -> None:
    """Predict new sets with a saved model.

    Where they have labels, it also measures how well the model did.

    Examples:
        dpmk predict --model photos.model new-photos/ --out predictions.csv
        dpmk predict --model slides.model --store new-slides.zarr --roc roc.png
    """
    given, opened = files_or_store(files, store, text), dpmk.open_model(model)
    with show_progress() as progress:
        sets = opened.open_sets(given, progress)
        reports.check_outputs([out, group_out], [plot, roc], inputs=[opened, sets, labels])
        predictions = dpmk.predict(opened, sets, cluster, labels=labels, progress=progress)
    if not out and not as_json:
        predictions.to_csv()
    outputs = {"out": out, "group_out": group_out, "plot": plot, "roc": roc}
    with reports.writing_files(predictions, outputs):
        steps = after_predicting(model, predictions, store)
        _report(predictions, outputs, steps, as_json)


def _report(predictions: Any, files: dict[str, Text], steps: list[Step], as_json: bool) -> None:
    fields, scores = _fields(predictions), reports.prediction_scores(predictions)
    if not files["out"] and not as_json:  # standard output holds the table, and nothing else
        for line in (*(f"{name}: {value}" for name, value in fields.items()), *scores[1:]):
            log.info(line)
        return
    below = [*scores, *reports.class_accuracies(predictions.measures)]
    print_result(
        as_json, _data(predictions, files), fields | reports.file_fields(files), below, steps
    )


def _fields(predictions: Any) -> dict[str, Text]:
    fields: dict[str, Text] = {"Sets": f"{len(predictions):,}"}
    if (n_seen := int(predictions.seen.sum())) and predictions.labels is not None:
        fields["Not measured"] = f"{n_seen:,} that the model was trained on, or their group was"
    return fields


def _data(predictions: Any, files: dict[str, Text]) -> dict[str, Any]:
    result = {**files, "n_sets": len(predictions), "n_seen": predictions.seen.sum()}
    if files["out"] is None:
        shown = "ids", "predicted", "scores", "probabilities"
        result |= {name: getattr(predictions, name) for name in shown}
    return result | reports.prediction_data(predictions)
