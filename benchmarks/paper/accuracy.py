"""The default kernel's scores, and those of the kernel that does best on training data."""

from typing import Any

import dpmk
from benchmarks.paper.scores import accuracy, retrieval, stratified_folds
from benchmarks.paper.study import Study, method_of, one_line, print_table, shown

_DEFAULTS = [dpmk.DAPMK(), dpmk.PMK(), dpmk.VocabularyPMK()]
CANDIDATES = {
    "eth400": [
        *_DEFAULTS,
        dpmk.VocabularyPMK(binarize=True),
        dpmk.VocabularyPMK(branching=4, binarize=True),
        dpmk.VocabularyPMK(branching=4, n_trees=40, binarize=True),
    ],
    "caltech": [
        *_DEFAULTS,
        dpmk.VocabularyPMK(n_trees=40),
        dpmk.VocabularyPMK(branching=14, n_levels=4, balance=0.25),
        dpmk.VocabularyPMK(branching=14, n_trees=20, n_levels=4, balance=0.25),
    ],
}
_HEADER = ["Data", "Kernel", "SVM accuracy", "Mean average precision", "Rank correlation"]


def report_defaults(study: Study) -> None:
    rows = [_row(study, name, dpmk.DAPMK()) for name in CANDIDATES]
    print_table("The default kernel", _HEADER, rows)


def report_best(study: Study) -> None:
    merits, rows = [], []
    for name, kernels in CANDIDATES.items():
        judge = _validate_on_training_images if name == "caltech" else _retrieve_other_views
        found = [study.once(["choosing", name, k], judge, study, k) for k in kernels]
        merits += [
            (name, f"`{one_line(k)}`", f"{m:.3f}") for k, m in zip(kernels, found, strict=True)
        ]
        rows.append(_row(study, name, kernels[found.index(max(found))]))
    print_table("The candidates, without the test sets", ["Data", "Kernel", "Score"], merits)
    print_table("The chosen kernels", _HEADER, rows)


def _row(study: Study, name: str, kernel: Any) -> list[str]:
    runs = study.scores(name, kernel)
    return [
        name,
        f"`{one_line(kernel)}`",
        *(shown(runs, m) for m in ("accuracy", "map", "correlation")),
    ]


def _validate_on_training_images(study: Study, kernel: Any) -> float:
    caltech = study.collection("caltech")
    classes = caltech.classes[caltech.train]
    matrix = method_of(kernel)(caltech.some(caltech.train), 0)
    return accuracy(matrix, classes, stratified_folds(classes, 5))


def _retrieve_other_views(study: Study, kernel: Any) -> float:
    others = [study.collection(name) for name in ("eth400-b", "eth400-c")]
    scores = [retrieval(method_of(kernel)(c.sets, 0), c.classes)["map"] for c in others]
    return sum(scores) / len(scores)
