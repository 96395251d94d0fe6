"""How good the neighbours are: under hashing, and under learned metrics.

    python benchmarks/search_quality.py relevance STORE.zarr [--share 0.015]
    python benchmarks/search_quality.py metric STORE.zarr
    python benchmarks/search_quality.py wine

The first half of each class is indexed or learned from, and the other half gives the queries.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import dpmk


def first_halves(store: dpmk.FeatureStore) -> np.ndarray:
    """No group is on both sides, where each class's groups are equally large and consecutive."""
    is_first = np.zeros(len(store), bool)
    for label in np.unique(store.labels):
        members = np.flatnonzero(store.labels == label)
        is_first[members[: len(members) // 2]] = True
    return is_first


def relevance(store: dpmk.FeatureStore, work: Path, share: float) -> dict:
    is_first = first_halves(store)
    known = dpmk.write_store(work / "known.zarr", store[is_first], labels=store.labels[is_first])
    index, queries = dpmk.build_index(known, kernel=dpmk.DAPMK()), store[~is_first]
    exact = index.search(queries, 5, "exact")
    hashed = index.search(queries, 5, "hash", candidates=share)
    hits = [
        (index.labels[f.positions] == store.labels[~is_first, None]).sum() for f in (hashed, exact)
    ]
    return {
        "n_sets": len(index),
        "candidates": hashed.candidates,
        "relevance_ratio": hits[0] / hits[1],
        "recall_at_5": np.mean(hashed.scores >= exact.scores[:, -1:]),
    }


def metric(store: dpmk.FeatureStore, work: Path) -> dict:
    is_first = first_halves(store)
    gram = dpmk.compute_gram(store, work / "gram.zarr")
    labels = dict(zip(store.ids[is_first], store.labels[is_first], strict=True))
    learned = dpmk.apply_metric(gram, dpmk.learn_metric(gram, work / "metric.zarr", labels))
    result, truth = {}, store.labels[~is_first]
    for name, matrix in (("plain", gram), ("learned", learned)):
        among_known = matrix.to_numpy(~is_first, is_first)
        among_held = matrix.to_numpy(~is_first, ~is_first)
        own = np.arange(len(truth)) if store.groups is None else store.groups[~is_first]
        among_held[own[:, None] == own] = -np.inf
        result[name] = {
            "among_known": np.mean(store.labels[is_first][among_known.argmax(axis=1)] == truth),
            "among_held_out": np.mean(truth[among_held.argmax(axis=1)] == truth),
        }
    return result


def wine() -> dict:
    data, nearest = load_wine(return_X_y=True), KNeighborsClassifier(1)
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)
    models = {"euclidean": nearest, "itml": make_pipeline(dpmk.ITML(), nearest)}
    return {name: cross_val_score(model, *data, cv=folds).mean() for name, model in models.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["relevance", "metric", "wine"])
    parser.add_argument("store", nargs="?")
    parser.add_argument("--share", type=float, default=0.015)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if args.measure == "wine":
            result = wine()
        elif args.measure == "metric":
            result = metric(dpmk.open_store(args.store), Path(work))
        else:
            result = relevance(dpmk.open_store(args.store), Path(work), args.share)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
