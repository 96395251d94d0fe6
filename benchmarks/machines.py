"""`dpmk svm` as a whole process, beside a network and scikit-learn, and on many classes."""

from collections.abc import Iterator
from functools import partial

import dpmk
from benchmarks import measure, shapes
from benchmarks.bench import Bench

_ATTENTION = """import numpy as np, torch
from benchmarks.panel.attention import attention_auroc
store = dpmk.open_store({store!r})
folds = (np.arange(len(store)) // 2 % 5).tolist()"""


def slides(bench: Bench) -> None:
    """One core. dpmk's time is the whole process, and the network's only its five folds."""
    store = bench.warm(bench.real("slides"))
    ours, theirs = measure.median_runs(
        bench.repeats,
        partial(measure.command, "svm", "--store", store),
        partial(
            measure.timed, "attention_auroc(store, folds, 0)", _ATTENTION.format(store=str(store))
        ),
    )
    measure.print_table(
        ("dpmk svm --store, s", "Gated attention MIL, s", "Ratio"),
        [[ours.wall, theirs.seconds(), theirs.seconds() / ours.wall]],
    )


def classes(bench: Bench) -> None:
    """One core, whole processes, five folds with their choices and the pooling baseline."""

    def rows() -> Iterator[list]:
        for name in filter(bench.wants, ("caltech", "many")):
            if name == "many":
                sets, labels = shapes.few_of_each(bench.count(1000))
                store = bench.fresh("many.zarr")
                dpmk.write_store(store, sets, labels=labels)
            else:
                store = bench.real(name)
            dpmk.compute_gram(store, gram := bench.fresh("classes.gram.zarr"))
            ways = {
                "--gram": ("--gram", gram),
                "--store": ("--store", store),
                "--store --landmarks 1000": ("--store", store, "--landmarks", 1000),
            }
            for title, flags in ways.items():
                (run,) = measure.median_runs(bench.repeats, partial(measure.command, "svm", *flags))
                yield [name, title, run.wall, run.report["accuracy"], measure.gigabytes(run)]

    measure.print_table(("Data", "Source", "Seconds", "Accuracy", "Peak, GB"), rows())
