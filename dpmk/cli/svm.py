"""`dpmk svm`: cross-validation, and a model to keep."""

import functools
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli import reports, suggestions
from dpmk.cli.labels import Labels
from dpmk.cli.options import Cluster, Json, Kernel, Metric, Overwrite, Text
from dpmk.cli.output import show_progress
from dpmk.cli.svm_report import print_training
from dpmk.errors import InputError

_machine = functools.partial(Option, rich_help_panel="Machine")
_split = functools.partial(Option, rich_help_panel="Validation")


def svm(
    labels: Labels,
    kernel: Kernel,
    cluster: Cluster,
    store: Annotated[
        Text, Option(metavar="PATH", help="A feature store. Each fold then chooses its kernel.")
    ] = None,
    gram: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Or a square Gram. Repeat it, and each fold chooses one."),
    ] = None,
    model: Annotated[
        Text,
        Option(
            metavar="PATH", help="Save a model of all labelled sets, or of a split's training sets."
        ),
    ] = None,
    out: Annotated[
        Text, Option("--out", "--predictions", metavar="CSV", help="Out-of-fold predictions.")
    ] = None,
    group_out: reports.GroupOut = None,
    roc: reports.Roc = None,
    plot: Annotated[
        Text, Option(metavar="FILE", help="The confusion matrix, or a regression's scatter.")
    ] = None,
    task: Annotated[
        Text,
        _machine(
            metavar="NAME", help="classification or regression.", show_default="by the labels"
        ),
    ] = None,
    cost: Annotated[
        float | None,
        _machine(
            "-C",
            "--C",
            "--c",
            metavar="COST",
            help="The cost of an error.",
            show_default="chosen in each fold",
        ),
    ] = None,
    class_weight: Annotated[
        Text, _machine(metavar="balanced|CLASS=W,...", help="Weigh the classes' errors.")
    ] = None,
    landmarks: Annotated[
        int | None,
        _machine(metavar="M", help="Compare with M sets only.", show_default="all, if they fit"),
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
    split_column: Annotated[
        Text,
        _split(metavar="COLUMN", help="The labels' column that says train or test, or the fold."),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Learn to predict the sets' labels, and measure how well.

    It cross-validates a support vector machine, beside mean pooling and chance. With --store it
    chooses the kernel itself, so --kernel is rarely needed. Labels may be classes or a quantity.

    Examples:
        dpmk svm --store slides.zarr --model slides.model --roc roc.png
        dpmk svm --gram photos.gram.zarr --labels kinds.csv --plot confusion.png
    """
    sources = _open_sources(gram, store, cluster)
    inputs = [*sources, labels, metric]
    reports.check_outputs([out, group_out], [plot, roc], inputs=inputs, model=model)
    if model is not None:
        _check_model_place(model, overwrite, sources)
    is_open = kernel.gives_only("seed", "max_features")
    options: dict[str, Any] = {
        "task": task,
        "C": cost,
        "class_weight": _parse_class_weight(class_weight),
        "landmarks": landmarks,
        "kernel": None if is_open else kernel.request("auto"),
        "max_features": kernel.options.get("max_features") if is_open else None,
        "client": cluster,
        "seed": kernel.options.get("seed", 0),
    }
    split: dict[str, Any] = {
        "folds": folds,
        "leave_one_group_out": leave_one_group_out,
        "train_per_class": train_per_class,
        "repeats": repeats,
        "split_column": split_column,
    }
    files = {"model": model, "out": out, "group_out": group_out, "plot": plot, "roc": roc}
    validating = (
        out,
        group_out,
        plot,
        roc,
        leave_one_group_out,
        train_per_class,
        split_column,
        metric,
    )
    if folds == 0 and (not model or any(validating) or repeats != 1):
        raise InputError("--folds 0 only trains. Give --model, and no option of the validation.")
    source = sources if gram else sources[0]
    with show_progress() as progress:
        if folds == 0:
            validation, trained = None, dpmk.train_svm(source, labels, progress=progress, **options)
        else:
            validation = dpmk.cross_validate_svm(
                source,
                labels,
                progress=progress,
                metric=metric,
                refit=bool(model),
                **split,
                **options,
            )
            trained = validation.model  # type: ignore[assignment]
    if model:
        trained.save(model, overwrite)
    features = store or str(sources[0].store_location)
    steps = suggestions.after_training(model, validation, features) if model else []
    if not validation:
        print_training(None, trained, files, None, steps, as_json)
        return
    advice = None
    if validation.pooling_wins and (gram or not is_open):
        kept = {"task": task, "class_weight": class_weight, "seed": options["seed"] or None}
        kept |= split | {"repeats": None if repeats == 1 else repeats}
        advice = suggestions.command(
            "svm", store=features, **suggestions.label_flags(labels) | kept
        )
    elif not model and not metric:
        steps = suggestions.again_with(
            "keep a model", model=suggestions.unused_path(features, "model")
        )
    with reports.writing_files(validation.predictions, files, validation.baseline_predictions):
        print_training(validation, trained, files, advice, steps, as_json)


def _open_sources(grams: list[str] | None, store: Text, cluster: Cluster) -> list[Any]:
    from dpmk.storage.results.gram import open_result

    if bool(grams) == (store is not None):
        raise InputError("Give either --gram or --store.")
    if store is not None:
        return [dpmk.open_store(store)]
    if cluster.scheduler or cluster.scheduler_file:
        raise InputError("An SVM on a Gram runs on this machine. A scheduler serves --store only.")
    return list(map(open_result, grams or ()))


def _check_model_place(model: str, overwrite: bool, sources: list[Any]) -> None:
    from dpmk.storage.files.location import Location
    from dpmk.storage.publishing.publication import check_place

    inputs = [source.location for source in sources]
    check_place(Location.of(model), "model", overwrite=overwrite, inputs=inputs)


def _parse_class_weight(text: Text) -> Any:
    if text is None or "=" not in text:
        return text
    return dict(pair.rpartition("=")[::2] for pair in text.split(","))
