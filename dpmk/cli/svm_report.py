"""What `dpmk svm` prints."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from dpmk.cli import reports
from dpmk.cli.options import Text
from dpmk.cli.output import print_result, printable

_FACTS = ("baseline", "chosen", "pooling_wins")


def print_training(
    validation: Any, model: Any, files: dict[str, Text], advice: Text, steps: list, as_json: bool
) -> None:
    data: dict[str, Any] = {"accuracy": None}
    fields, below = {}, []
    if validation:
        data |= _data(validation) | {"advice": advice}
        fields = _fields(validation)
        below += reports.prediction_scores(validation.predictions, validation.baseline_predictions)
        below += [*_verdict(validation, advice), *reports.class_accuracies(validation.measures)]
    if model:
        data |= {"C": model.C, "n_support": len(model.support_ids), "model_kernel": model.chosen}
        support = (
            f"{len(model.support_ids):,} {'landmarks' if model.landmarks else 'support vectors'}"
        )
        fields["Model"] = f"{files['model']} (chose {model.chosen}; {support}; C = {model.C:g})"
    print_result(as_json, data | files, fields | reports.file_fields(files), below, steps)


def _data(validation: Any) -> dict[str, Any]:
    from dpmk.evaluate.svm.predictions import MOST_CONFUSION_CLASSES

    predictions = validation.predictions
    data = {n: value for n, value in vars(validation).items() if not n.endswith("predictions")}
    data |= {name: getattr(validation, name) for name in _FACTS}
    data |= reports.prediction_data(predictions)
    data["C"] = Counter(fold["C"] for fold in validation.folds).most_common()[0][0]
    if predictions.classes is not None and len(predictions.classes) <= MOST_CONFUSION_CLASSES:
        data["confusion"] = predictions.confusion()[1]
    return data


def _fields(validation: Any) -> dict[str, Any]:
    classes, folds = validation.predictions.classes, validation.folds
    sets = f"{validation.n_sets:,}"
    sets += ", with a quantity to regress" if classes is None else f" in {len(classes):,} classes"
    landmarks = validation.n_landmarks
    return {
        "Sets": sets + (f" and {validation.n_groups:,} groups" if validation.n_groups else ""),
        "Left out": reports.left_out({"without a label": validation.n_unlabelled}),
        "Never tested": reports.left_out({"seen by the metric": validation.n_seen_by_metric}),
        "Copies": reports.left_out({"joined the group of their original": validation.n_copies}),
        "Split": validation.split,
        "Kernel": _tally([fold["kernel"] for fold in folds]),
        "SVM": "exact" if landmarks is None else f"linear, on {landmarks:,} landmarks",
        "C": _tally([f"{fold['C']:g}" for fold in folds]),
    }


def _tally(choices: list[str]) -> str:
    counts = Counter(choices).most_common()
    if len(counts) == 1:
        return choices[0]
    return "; ".join(f"{name} in {count} fold{'s' * (count > 1)}" for name, count in counts)


def _verdict(validation: Any, advice: Text) -> Iterator[str]:
    if validation.pooling_wins:
        yield ""
        measure = "R squared" if validation.accuracy is None else "accuracy"
        cure = " To let each fold choose its kernel, pooling included, run:" if advice else ""
        yield f"Mean pooling has a higher {measure}.{cure}"
        if advice:
            yield f"  {printable(advice)}"
