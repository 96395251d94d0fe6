"""Time and peak memory of training with landmarks, and of prediction, on a large labelled store.

    python benchmarks/prediction.py STORE [--landmarks 1000] [--train 3000] [--only STEP ...]

Each step is the real command, in a process of its own. Needs a Unix.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS = ("train", "validate", "predict")


def run(*arguments: object) -> dict:
    """A command's JSON, with its times and its peak resident memory."""
    command = [sys.executable, "-m", "dpmk", *map(str, arguments), "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        result = json.loads(process.stdout.read())
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"dpmk {arguments[0]} failed.")
    return result | {
        "wall": time.perf_counter() - started,
        "cpu": usage.ru_utime + usage.ru_stime,
        "peak": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
    }


def report(step: str, result: dict) -> None:
    line = f"{step}: {result['wall']:.1f} s ({result['cpu']:.1f} s of CPU)"
    accuracy = f", accuracy {result['accuracy']:.1%}" if result.get("accuracy") else ""
    print(f"{line}, {result['peak'] / 1e9:.2f} GB{accuracy}", flush=True)


def exact_model(path: str, n_sets: int, folder: Path) -> tuple[Path, int]:
    """A model trained on sets from all over the store, and its number of support vectors."""
    import numpy as np

    import dpmk

    store = dpmk.open_store(path)
    rows = np.sort(np.random.default_rng(0).permutation(len(store))[:n_sets])
    dpmk.write_store(folder / "train.zarr", (store[row] for row in rows), labels=store.labels[rows])
    gram, model = run("gram", "--store", folder / "train.zarr")["out"], folder / "exact.zarr"
    return model, run("svm", "--gram", gram, "--folds", 0, "--model", model)["n_support"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--landmarks", type=int, default=1000)
    parser.add_argument("--train", type=int, default=3000, help="sets to train the exact model on")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS)
    options = parser.parse_args()
    svm = "svm", "--store", options.store, "--landmarks", options.landmarks
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "train" in options.only:
            result = run(*svm, "--folds", 0, "--model", folder / "landmarks.zarr")
            report(f"Train with {options.landmarks:,} landmarks, choosing C", result)
        if "validate" in options.only:
            report("Validate in 5 folds, choosing C in each", run(*svm))
        if "predict" in options.only:
            model, n_support = exact_model(options.store, options.train, folder)
            result = run(
                "predict", "--model", model, "--store", options.store, "--out", folder / "p.csv"
            )
            report(f"Predict {result['n_sets']:,} sets, {n_support:,} support vectors", result)


if __name__ == "__main__":
    main()
