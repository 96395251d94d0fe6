"""`dpmk svm`: cross-validation, and a model to keep."""

import functools
from collections import Counter
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli import reports
from dpmk.cli.labels import Labels
from dpmk.cli.options import Cluster, Json, Kernel, Metric, Overwrite, Text
from dpmk.cli.output import print_result, show_progress
from dpmk.errors import InputError

_machine = functools.partial(Option, rich_help_panel="Machine")
_split = functools.partial(Option, rich_help_panel="Validation")


def svm(
    labels: Labels,
    kernel: Kernel,
    cluster: Cluster,
    gram: Annotated[Text, Option(metavar="PATH", help="A square Gram matrix.")] = None,
    store: Annotated[
        Text, Option(metavar="PATH", help="Or a feature store, used through landmarks.")
    ] = None,
    model: Annotated[
        Text, Option(metavar="PATH", help="Save a model, trained on all labelled sets.")
    ] = None,
    out: Annotated[
        Text, Option("--out", "--predictions", metavar="CSV", help="Out-of-fold predictions.")
    ] = None,
    plot: Annotated[
        Text, Option(metavar="FILE", help="The confusion matrix, or a regression's scatter.")
    ] = None,
    task: Annotated[
        Text, _machine(metavar="classification|regression", show_default="by the labels")
    ] = None,
    cost: Annotated[
        float | None,
        _machine("--C", "-C", "--c", help="Cost of an error.", show_default="chosen in each fold"),
    ] = None,
    class_weight: Annotated[
        Text, _machine(metavar="balanced|CLASS=W,...", help="Weigh the classes' errors.")
    ] = None,
    landmarks: Annotated[
        int | None,
        _machine(metavar="M", help="Compare with M sets only.", show_default="1000 for a store"),
    ] = None,
    metric: Metric = None,
    folds: Annotated[
        int | None, _split(help="Stratified folds; 0 only trains the model.", show_default="5")
    ] = None,
    leave_one_group_out: Annotated[
        bool, _split("--leave-one-group-out", help="One fold for each group.")
    ] = False,
    train_per_class: Annotated[
        int | None, _split(metavar="N", help="Train on N sets of each class, test on the rest.")
    ] = None,
    repeats: Annotated[int, _split(help="Split afresh this many times.")] = 1,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Cross-validate a support vector machine, and save it as a model."""
    source = _open_source(gram, store, cluster)
    reports.check_outputs(out, plot, inputs=[source, labels, metric], model=model)
    if model is not None:
        _check_model_place(model, overwrite, source)
    options: dict[str, Any] = {
        "task": task,
        "C": cost,
        "class_weight": _parse_class_weight(class_weight),
        "landmarks": landmarks,
        "kernel": None if gram and kernel and _gives_only_seed(kernel) else kernel,
        "client": cluster,
        "metric": metric,
        "seed": getattr(kernel, "seed", 0),
    }
    split: dict[str, Any] = {
        "folds": folds,
        "refit": bool(model),
        "leave_one_group_out": leave_one_group_out,
        "train_per_class": train_per_class,
        "repeats": repeats,
    }
    is_validating = out or plot or leave_one_group_out or train_per_class or repeats != 1
    if folds == 0 and (not model or is_validating):
        raise InputError("--folds 0 only trains. Give --model, and no option of the validation.")
    with show_progress() as progress:
        if folds == 0:
            validation, trained = None, dpmk.train_svm(source, labels, progress=progress, **options)
        else:
            validation = dpmk.cross_validate_svm(
                source, labels, progress=progress, **split, **options
            )
            trained = validation.model  # type: ignore[assignment]
    if model:
        trained.save(model, overwrite)
    if validation and out:
        validation.predictions.to_csv(out)
    if validation and plot:
        dpmk.plot_predictions(validation.predictions, plot)
    data = _data(validation, trained) | {"model": model, "out": out, "plot": plot}
    fields = _validation_fields(validation) if validation else {}
    if trained:
        support = "landmarks" if trained.landmarks else "support vectors"
        fields["Model"] = f"{model} ({len(trained.support_ids):,} {support}, C = {trained.C:g})"
    classes = reports.class_accuracies(validation.measures) if validation else []
    print_result(as_json, data, fields | {"Predictions": out, "Plot": plot}, classes)


def _gives_only_seed(kernel: Any) -> bool:
    from dpmk.pyramid.grids.uniform import DAPMKParameters

    return kernel == DAPMKParameters(seed=getattr(kernel, "seed", 0))


def _open_source(gram: Text, store: Text, cluster: Cluster) -> Any:
    from dpmk.storage.results.gram import open_result

    if (gram is None) == (store is None):
        raise InputError("Give either --gram, or --store to train through landmarks.")
    if store is not None:
        return dpmk.open_store(store)
    if cluster.scheduler or cluster.scheduler_file:
        raise InputError("An SVM on a Gram runs on this machine. A scheduler serves --store only.")
    return open_result(str(gram))


def _check_model_place(model: str, overwrite: bool, source: Any) -> None:
    from dpmk.storage.files.location import Location
    from dpmk.storage.publishing.publication import check_place

    check_place(Location.of(model), "model", overwrite=overwrite, inputs=[source.location])


def _parse_class_weight(text: Text) -> Any:
    if text is None or "=" not in text:
        return text
    return dict(pair.rpartition("=")[::2] for pair in text.split(","))


def _data(validation: Any, model: Any) -> dict[str, Any]:
    from dpmk.evaluate.svm.predictions import MOST_CONFUSION_CLASSES

    result: dict[str, Any] = {"accuracy": None}
    if validation:
        result |= validation.measures | vars(validation)
        predictions = result.pop("predictions")
        result["classes"], result["C"] = predictions.classes, _costs(validation)[0][0]
        if predictions.classes is not None and len(predictions.classes) <= MOST_CONFUSION_CLASSES:
            result["confusion"] = predictions.confusion()[1]
    if model:
        result |= {"C": model.C, "n_support": len(model.support_ids)}
    return result


def _costs(validation: Any) -> list[tuple[float, int]]:
    return Counter(fold["C"] for fold in validation.folds).most_common()


def _validation_fields(validation: Any) -> dict[str, Any]:
    classes, costs = validation.predictions.classes, _costs(validation)
    sets = f"{validation.n_sets:,}"
    sets += ", with a quantity to regress" if classes is None else f" in {len(classes):,} classes"
    measures = reports.measure_fields(validation.measures)
    if classes is not None and len(validation.folds) > 1:
        accuracies = [fold["accuracy"] for fold in validation.folds]
        measures["Accuracy"] += f" (folds: {min(accuracies):.1%} to {max(accuracies):.1%})"
    return {
        "Sets": sets + (f" and {validation.n_groups:,} groups" if validation.n_groups else ""),
        "Left out": reports.left_out({"without a label": validation.n_unlabelled}),
        "Never tested": reports.left_out({"seen by the metric": validation.n_seen_by_metric}),
        "Split": validation.split,
        "C": ", ".join(f"{c:g}" + (f" in {n} fold(s)" if len(costs) > 1 else "") for c, n in costs),
        **measures,
    }
