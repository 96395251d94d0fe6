"""Reranking against exact scans, and explanations against planted features. One core each side.

    python benchmarks/reranking.py matching STORE.zarr
    python benchmarks/reranking.py precision STORE.zarr
    python benchmarks/reranking.py maxsim PASSAGES.zarr QUERIES.zarr
    python benchmarks/reranking.py muvera PASSAGES.zarr QUERIES.zarr
    python benchmarks/reranking.py explain SLIDES.zarr PLANTED.npy

`maxsim` needs `maxsim-cpu`, and `muvera` needs `muvera-python`. PLANTED marks each planted feature.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import dpmk

K, N_MATCHING_QUERIES = 10, 25
_MOST_LIBRARY_COLUMNS = 128  # with far more, maxsim-cpu 0.1.0 gives wrong scores or crashes
_MUVERA_LIMITS = 2**14, 2**16, 2**18  # float32 values for each passage


def timed(work: Callable[[Any], Any], queries: Sequence[Any]) -> tuple[np.ndarray, float]:
    """The answers, and the mean milliseconds for one."""
    started = time.perf_counter()
    answers = [work(query) for query in queries]
    return np.array(answers), (time.perf_counter() - started) / len(queries) * 1000


def best_of(scores: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(-scores, axis=-1, kind="stable")[..., :count]


def recall(found: np.ndarray, best: np.ndarray) -> float:
    return float(np.mean([np.isin(*pair) for pair in zip(best, found, strict=True)]))


def indexed(store: dpmk.FeatureStore, folder: Path) -> dpmk.Index:
    return dpmk.open_index(dpmk.build_index(store, folder / "index", n_bits=0).location, n_jobs=1)


def on_one_core() -> Any:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    return threadpool_limits(1)


def matching(folder: Path, path: str) -> dict[str, Any]:
    """The queries are sets of the store, and each one's own set is left out of its answer."""
    store = dpmk.open_store(path)
    index, sets = indexed(store, folder), [own.astype(np.float32) for own in store]
    rows = np.random.default_rng(0).choice(len(sets), N_MATCHING_QUERIES, replace=False)
    squares = [np.square(own).sum(axis=1) for own in sets]

    def score(row: int, other: int) -> float:
        products = sets[row] @ sets[other].T
        costs = np.sqrt((squares[row][:, None] + squares[other] - 2 * products).clip(0))
        return -costs[linear_sum_assignment(costs)].mean()

    def scan(row: int) -> np.ndarray:
        return best_of(np.array([score(row, other) for other in range(len(sets))]), K + 1)[1:]

    def search(row: int) -> np.ndarray:
        return index.search([sets[row]], K + 1, rerank="matching").positions[0, 1:]

    with on_one_core():
        index.search([sets[0][:9]], rerank="matching", candidates=K)  # which loads the code
        (found, first), (best, theirs) = timed(search, rows), timed(scan, rows)
        ours = timed(search, rows)[1]
    times = {"first_pass_ms": first, "ms": ours, "scipy_ms": theirs, "speedup": theirs / ours}
    return {"recall": recall(found, best), **times}


def precision(folder: Path, path: str) -> dict[str, Any]:
    """At 10, with every set as a query and its own group left in."""
    figures = {}
    for kernel, rerank in product((dpmk.DAPMK(), dpmk.AutoPMK()), (None, "matching")):
        name = f"{type(kernel).__name__}, {rerank or 'alone'}"
        found = dpmk.compute_neighbours(path, folder / name, kernel, k=K, rerank=rerank)
        figures[name] = float(np.mean(found.labels[found.positions] == found.labels[:, None]))
    return figures


def maxsim(folder: Path, path: str, queries_path: str) -> dict[str, Any]:
    import maxsim_cpu

    store, queries = dpmk.open_store(path), list(dpmk.open_store(queries_path))
    index, features = indexed(store, folder), store.read(0, len(store)).astype(np.float32)
    starts = np.cumsum(store.sizes) - store.sizes
    sets, singles = np.split(features, starts[1:]), [own.astype(np.float32) for own in queries]

    narrow = [own[:, :_MOST_LIBRARY_COLUMNS].copy() for own in sets]

    def scan(query: np.ndarray) -> np.ndarray:
        return best_of(np.maximum.reduceat(features @ query.T, starts).sum(axis=1), K)

    def library_scan(query: np.ndarray) -> np.ndarray:
        query = query[:, :_MOST_LIBRARY_COLUMNS].copy()
        return best_of(maxsim_cpu.maxsim_scores_variable(query, narrow), K)

    def search(query: np.ndarray) -> np.ndarray:
        return index.search([query], K, rerank="maxsim").positions[0]

    with on_one_core():
        n_candidates = index.search([queries[0]], rerank="maxsim").candidates
        first, (best, numpy_ms) = timed(search, queries)[1], timed(scan, singles)
        (found, ours), library_ms = timed(search, queries), timed(library_scan, singles)[1]
    return {
        **{"candidates": n_candidates, "recall": recall(found, best), "first_pass_ms": first},
        **{"ms": ours, "numpy_ms": numpy_ms, "speedup": numpy_ms / ours},
        "maxsim_cpu": {"ms": library_ms, "columns": narrow[0].shape[1]},
    }


def muvera(folder: Path, path: str, queries_path: str) -> dict[str, Any]:
    """Each half of the queries is scored with the settings that do best on the other half."""
    from muvera import Muvera

    store = dpmk.open_store(path)
    sets, queries = (
        [own.astype("f4") for own in of] for of in (store, dpmk.open_store(queries_path))
    )
    index, d = indexed(store, folder), store.dimension
    best = index.search(queries, K, rerank="maxsim", candidates=len(store)).positions
    ours, halves = index.search(queries, K, rerank="maxsim"), np.array_split(range(len(queries)), 2)
    trials = []
    for repeats, bits, width, fills in product((20, 80), (2, 3, 4, 5, 6), (32, d), (True, False)):
        if (n_values := repeats * 2**bits * width) > _MUVERA_LIMITS[-1]:
            continue
        sketch = ("identity", None) if width == d else ("ams_sketch", width)
        encoder = Muvera(repeats, bits, d, *sketch, fills)
        codes = np.empty((len(sets), n_values), np.float32)
        for start in range(0, len(sets), 100):
            codes[start : start + 100] = encoder.encode_documents(sets[start : start + 100])
        found = best_of(encoder.encode_queries(queries) @ codes.T, ours.candidates)
        trials.append((n_values, [recall(found[half], best[half]) for half in halves]))
    figures = {"dpmk": [recall(ours.positions[half], best[half]) for half in halves]}
    for limit in _MUVERA_LIMITS:
        recalls = np.array([own for n_values, own in trials if n_values <= limit])
        figures[f"up to {limit}"] = recalls[recalls.argmax(axis=0)[::-1], [0, 1]].tolist()
    return figures


def explain(folder: Path, path: str, planted_path: str) -> dict[str, Any]:
    """Five folds. Each positive slide is explained by a model that never saw it."""
    store, hits = dpmk.open_store(path), []
    planted = np.split(np.load(planted_path), np.cumsum(store.sizes)[:-1])
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(store, store.labels):
        model = dpmk.SetClassifier().fit(store[train], store.labels[train])
        for row in test[store.labels[test] == 1]:
            hits.append(planted[row][best_of(model.explain(store[row]), 3)])
    large = np.concatenate(store[:])[:100_000]
    with on_one_core():
        seconds = timed(model.explain, [large])[1] / 1000
    return {"planted": float(np.mean(hits)), "slides": len(hits), f"seconds_{len(large)}": seconds}


def main() -> None:
    parts = {part.__name__: part for part in (matching, precision, maxsim, muvera, explain)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("paths", nargs="+")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(parts[arguments.part](Path(folder), *arguments.paths), indent=1))


if __name__ == "__main__":
    main()
