"""Every other feature on one core, by command and from Python, on a small and a large store."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import dpmk
from benchmarks import measure
from benchmarks.bench import Bench
from benchmarks.measure import gigabytes

_MATRIX = """import numpy as np, zarr
g = zarr.open_group({gram!r})
K, y = g['gram'][:], g['labels'][:].astype(object)
"""
_RETRIEVE = """from sklearn.metrics import average_precision_score
for row in range(len(K)):
    average_precision_score(np.delete(y == y[row], row), np.delete(K[row], row))"""
_SVM = """from sklearn import model_selection as choosing, multiclass, svm
machine = multiclass.OneVsRestClassifier(svm.SVC(kernel='precomputed', C=10))
folds, groups = choosing.StratifiedGroupKFold(), g['groups'][:].astype(object)
choosing.cross_val_score(machine, K.astype(float), y, groups=groups, cv=folds)"""


class Stage(NamedTuple):
    """Each is a template. `baseline` is a program, or "kernel" for the library-only Gram matrix."""

    command: str
    call: str
    baseline: str = ""


STAGES = {
    "top-k": Stage(
        "gram --store {store} --top-k 10 --out {out}",
        "compute_neighbours({store!r}, {out!r})",
        "kernel",
    ),
    "against": Stage(
        "gram --store {store} --against {gram} --out {out}",
        "compute_gram({store!r}, {out!r}, against={gram!r})",
        "kernel",
    ),
    "verify": Stage("info {gram} --verify", "verify({gram!r})"),
    "retrieve": Stage(
        "retrieve --gram {gram} --own-group",
        "evaluate_retrieval({gram!r}, other_groups=False)",
        _MATRIX + _RETRIEVE,
    ),
    "svm, C = 10": Stage(
        "svm --gram {gram} -C 10", "cross_validate_svm({gram!r}, C=10)", _MATRIX + _SVM
    ),
    "svm": Stage("svm --gram {gram}", "cross_validate_svm({gram!r})"),
    "landmarks": Stage(
        "svm --store {store} --kernel dapmk --landmarks 300 -C 10",
        "cross_validate_svm({store!r}, kernel=dpmk.DAPMK(), landmarks=300, C=10)",
    ),
    "predict": Stage(
        "predict --model {model} --store {store}", "predict({model!r}, {store!r})", "kernel"
    ),
    "learn": Stage("learn --gram {gram} --out {out}", "learn_metric({gram!r}, {out!r})"),
    "index": Stage("index --store {store} --out {out}", "build_index({store!r}, {out!r})"),
    "search": Stage(
        "search --index {index} --store {store}",
        "open_index({index!r}).search(dpmk.open_store({store!r}))",
        "kernel",
    ),
    "reranked top-k": Stage(
        "gram --store {store} --top-k 10 --rerank maxsim --candidates 20 --out {out}",
        "compute_neighbours({store!r}, {out!r}, rerank='maxsim', candidates=20)",
    ),
    "svm, choosing": Stage("svm --store {store}", "cross_validate_svm({store!r})"),
    "explain": Stage("explain --model {model} --store {store}", "explain({model!r}, {store!r})"),
    "map": Stage("map --gram {gram}", "map_collection({gram!r})"),
}


def stages(bench: Bench) -> None:
    """Whole processes, start-up included. benchmarks/ingest.py times `dpmk ingest`."""
    header = "Stage", "Data", "Command, s", "Python, s", "Peak, GB", "Baseline, s"
    names = "eth400", "eth3280"
    measure.print_table(header, (row for name in names for row in _rows(bench, name)))


def _rows(bench: Bench, data: str) -> Iterator[list]:
    paths = {name: str(bench.fresh(f"stage-{name}")) for name in ("gram", "model", "index", "out")}
    paths["store"] = str(bench.real(data))
    gram = dpmk.compute_gram(paths["store"], paths["gram"])
    dpmk.train_svm(gram, C=10).save(paths["model"])
    dpmk.build_index(paths["store"], paths["index"])
    side = gram.grids.finest_side
    library_gram = measure.python("-m", "benchmarks.baseline", paths["store"], "--side", side)

    def afresh(run: Callable[..., measure.Run], *arguments: str) -> measure.Run:
        bench.fresh("stage-out")
        return run(*arguments)

    for name in filter(bench.wants, STAGES):
        stage = STAGES[name]
        words = [word.format(**paths) for word in stage.command.split()]
        by_command, by_python = measure.median_runs(
            bench.repeats,
            partial(afresh, measure.command, *words),
            partial(
                afresh, measure.python, "-c", f"import dpmk; dpmk.{stage.call.format(**paths)}"
            ),
        )
        baseline = library_gram if stage.baseline == "kernel" else None
        if stage.baseline and not baseline:
            baseline = measure.python("-c", stage.baseline.format(**paths))
        times = by_command.wall, by_python.wall
        yield [name, data, *times, gigabytes(by_command), baseline.wall if baseline else ""]
