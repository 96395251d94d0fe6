"""Recall against speed, for one query at a time, with its signature and hashing included.

    python benchmarks/search.py QUERIES.zarr INDEX.zarr... [--plot FILE] [--threads 1]

Each row opens the index afresh, warms it with 20 queries, and times the others, once each.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import dpmk

K, N_WARMING = 10, 20
CANDIDATES = (32, 48, 64, 96, 128, 160, 256, 384)


def timed(index: dpmk.Index, queries: list, **options: object) -> tuple[float, np.ndarray, set]:
    """The median milliseconds, the scores, and the methods that ran."""
    seconds, found = [], []
    for query in queries:
        started = time.perf_counter()
        found.append(index.search([query], K, **options))
        seconds.append(time.perf_counter() - started)
    scores = np.vstack([one.scores for one in found])
    return 1000 * float(np.median(seconds[N_WARMING:])), scores, {one.method for one in found}


def measure(path: Path, queries: list, n_threads: int) -> dict:
    index = dpmk.open_index(path, n_jobs=n_threads)
    exact, truth, _ = timed(index, queries, method="exact")
    started = time.perf_counter()
    index.search(queries, K, "exact")
    batched = 1000 * (time.perf_counter() - started) / len(queries)

    def row(**options: object) -> dict:
        fresh = dpmk.open_index(path, n_jobs=n_threads)
        milliseconds, scores, methods = timed(fresh, queries, **options)
        recall = float(np.mean(scores >= truth[:, -1:]))
        return {**options, "ran": methods.pop(), "ms": round(milliseconds, 2), "recall": recall}

    result = {"n_sets": len(index), "exact_ms": exact, "exact_batched_ms": batched}
    result["auto"] = {**row(method="auto"), "candidates": index.calibration.default_candidates()}
    counts = [count for count in CANDIDATES if count < len(index) / 4]
    result["hash"] = [
        {**row(method="hash", candidates=count), "claimed": index.calibration.recall_at(count)}
        for count in counts
    ]
    return result


def plot(results: list[dict], file: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for result in results:
        times, recalls = ([row[name] for row in result["hash"]] for name in ("ms", "recall"))
        (line,) = axes.plot(times, recalls, "o-", label=f"{result['n_sets']:,} sets")
        axes.plot(result["exact_ms"], 1, "*", color=line.get_color(), markersize=14)
        for row in result["hash"][::2]:
            place = {"xytext": (5, -11), "textcoords": "offset points", "fontsize": 8}
            axes.annotate(row["candidates"], (row["ms"], row["recall"]), **place)
    axes.plot([], [], "k*", markersize=10, label="exact search")
    axes.set(xlabel="milliseconds for one query", ylabel="recall@10", xlim=0)
    axes.margins(y=0.08)
    axes.set_title("Hashing, by the number of candidates reranked")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", type=Path)
    parser.add_argument("indexes", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    queries = list(dpmk.open_store(args.queries))
    results = [measure(path, queries, args.threads) for path in args.indexes]
    for result in results:
        print(json.dumps(result))
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
