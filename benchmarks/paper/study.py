"""What all parts share: the data, results that are measured once, and tables."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import dpmk
from benchmarks.datasets import store_of
from benchmarks.paper.scores import Collection, score

Method = Callable[[list[np.ndarray], int], np.ndarray]
"""From sets and a seed to their matrix of similarities."""


@dataclass
class Study:
    data: Path
    work: Path
    images: Path
    seeds: range
    _collections: dict[str, Collection] = field(default_factory=dict)

    def collection(self, name: str) -> Collection:
        if name not in self._collections:
            store = dpmk.open_store(store_of(name, self.data, self.work))
            self._collections[name] = Collection.of(name, store)
        return self._collections[name]

    def once(self, key: Sequence[Any], measure: Callable[..., Any], *arguments: Any) -> Any:
        """What `measure(*arguments)` gives, or gave in an earlier run with this work folder."""
        name = " ".join(map(one_line, key))
        path = self.work / "results" / f"{name}.json"
        if not path.exists():
            print(f"Measuring {name}", file=sys.stderr, flush=True)
            result = json.dumps(measure(*arguments))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(result)
        return json.loads(path.read_text())

    def scores(self, name: str, kernel: Any, seeds: range | None = None) -> list[dict[str, float]]:
        """For each seed, the scores of one of dpmk's kernels on a data set."""

        def measure(seed: int) -> dict[str, float]:
            collection = self.collection(name)
            if collection.train is None:
                return score(collection, method_of(kernel)(collection.sets, seed))
            fitted, train = seeded(kernel, seed), collection.train
            matrix = np.full((len(train), len(train)), np.nan)
            matrix[np.ix_(train, train)] = fitted.fit_transform(collection.some(train))
            matrix[np.ix_(~train, train)] = fitted.transform(collection.some(~train))
            return score(collection, matrix)

        return [self.once([name, kernel, seed], measure, seed) for seed in seeds or self.seeds]


def one_line(value: Any) -> str:
    return " ".join(str(value).split())  # scikit-learn wraps a long estimator


def seeded(kernel: Any, seed: int) -> Any:
    return clone(kernel).set_params(random_state=seed, n_jobs=1)


def method_of(kernel: Any) -> Method:
    return lambda sets, seed: seeded(kernel, seed).fit_transform(sets)


def shown(runs: Sequence[dict[str, Any]], measure: str) -> str:
    """The mean over the seeds and, if they differ, their standard deviation."""
    if measure not in runs[0]:
        return ""
    scale, digits, unit = (100, 1, "%") if measure == "accuracy" else (1, 3, "")
    values = scale * np.array([run[measure] for run in runs])
    spread = f" ± {values.std(ddof=1):.{digits}f}" if np.ptp(values) else ""
    return f"{values.mean():.{digits}f}{spread}{unit}"


def mean_of(runs: Sequence[dict[str, Any]], measure: str) -> float:
    return float(np.mean([run[measure] for run in runs]))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n")
