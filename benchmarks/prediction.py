"""Time and peak memory of training with landmarks, and of prediction, on a large labelled store.

python -m benchmarks.prediction STORE [--cores 2] [--only train validate predict]
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import dpmk
from benchmarks import measure

STEPS = ("train", "validate", "predict")


def sample_gram(path: str, n_sets: int, folder: Path) -> dpmk.Gram:
    store = dpmk.open_store(path)
    rows = np.sort(np.random.default_rng(0).permutation(len(store))[:n_sets])
    dpmk.write_store(folder / "train.zarr", (store[row] for row in rows), labels=store.labels[rows])
    return dpmk.compute_gram(folder / "train.zarr")


def runs(options: argparse.Namespace, folder: Path) -> Iterator[tuple[str, measure.Run]]:
    run = partial(measure.command, cores=options.cores)
    svm = "svm", "--store", options.store, "--kernel", "dapmk", "--landmarks", options.landmarks
    if "train" in options.only:
        title = f"Train a model with {options.landmarks:,} landmarks, choosing C"
        yield title, run(*svm, "--folds", 0, "--model", folder / "landmarks.zarr")
    if "validate" in options.only:
        yield f"Validate with {options.landmarks:,} landmarks in 5 folds", run(*svm)
    if "predict" in options.only:
        gram, model = sample_gram(options.store, options.train, folder), folder / "exact.zarr"
        trained = run("svm", "--gram", gram.location, "--folds", 0, "--model", model)
        yield f"Train an exact model on {len(gram):,} sets, choosing C", trained
        title = f"Predict with its {trained.report['n_support']:,} support vectors"
        source = "--model", model, "--store", options.store
        yield title, run("predict", *source, "--out", folder / "predictions.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--landmarks", type=int, default=1000)
    parser.add_argument("--train", type=int, default=3000, help="sets to train the exact model on")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure.print_table(
            (f"{len(dpmk.open_store(options.store)):,} sets", "Seconds", "Peak GB", "Accuracy"),
            (
                (title, f"{run.wall:.1f}", measure.gigabytes(run), run.report.get("accuracy") or "")
                for title, run in runs(options, Path(folder))
            ),
        )


if __name__ == "__main__":
    main()
