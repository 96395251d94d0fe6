"""How a matrix of similarities is judged. It is in memory, so that rivals are judged alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sklearn
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.model_selection import LeaveOneGroupOut, RepeatedStratifiedKFold
from sklearn.svm import SVC

from benchmarks.datasets import BAGS
from dpmk.evaluate.retrieval.precision import score_ranking

C = 10
TRAINING_IMAGES = 15
N_MATCHED_PAIRS = 600

Fold = tuple[np.ndarray, np.ndarray]


@dataclass
class Collection:
    name: str
    sets: list[np.ndarray]
    classes: np.ndarray
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, store: Any) -> "Collection":
        sets = np.split(store.read(0, len(store)), np.cumsum(store.sizes)[:-1])
        return cls(name, sets, np.unique(store.labels, return_inverse=True)[1], store.groups)

    def some(self, chosen: np.ndarray) -> list[np.ndarray]:
        return [self.sets[position] for position in np.flatnonzero(chosen)]

    @cached_property
    def train(self) -> np.ndarray | None:
        """Which sets are for training, if the data set has one fixed split."""
        if self.name != "caltech":
            return None
        earlier = np.tril(self.classes[:, None] == self.classes, -1).sum(axis=1)
        return earlier < TRAINING_IMAGES

    def folds(self) -> Iterable[Fold]:
        if self.train is not None:
            return [(np.flatnonzero(self.train), np.flatnonzero(~self.train))]
        if self.groups is not None:
            return LeaveOneGroupOut().split(self.classes, groups=self.groups)
        n_folds, n_repeats = (10, 10) if self.name in BAGS else (5, 1)
        return stratified_folds(self.classes, n_folds, n_repeats)

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        rng, n_sets = np.random.default_rng(0), len(self.sets)
        first = rng.integers(n_sets, size=N_MATCHED_PAIRS)
        return first, (first + rng.integers(1, n_sets, size=N_MATCHED_PAIRS)) % n_sets

    @cached_property
    def exact_costs(self) -> list[float]:
        pairs = zip(*self.pairs, strict=True)
        return [exact_cost(self.sets[one], self.sets[other]) for one, other in pairs]


def score(collection: Collection, matrix: np.ndarray) -> dict[str, float]:
    scores = {"accuracy": accuracy(matrix, collection.classes, collection.folds())}
    if collection.train is None:
        scores["map"] = retrieval(matrix, collection.classes)["map"]
    if collection.name == "eth400":
        scores["correlation"] = spearmanr(matrix[collection.pairs], collection.exact_costs)[0]
    return scores


def retrieval(matrix: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
    """As `dpmk retrieve --own-group`: the mAP, and precision at each percent of recall."""
    queries = []
    for position, row in enumerate(matrix):
        others, is_hit = np.delete(row, position), np.delete(classes, position) == classes[position]
        queries.append(score_ranking(np.sort(others), np.sort(others[is_hit]), np.array([1])))
    return {
        "map": np.mean([query.average_precision for query in queries]),
        "precision": np.mean([query.precision for query in queries], axis=0).tolist(),
    }


def accuracy(matrix: np.ndarray, classes: np.ndarray, folds: Iterable[Fold]) -> float:
    """As `dpmk svm` with a fixed C: one-vs-rest, pooled over the folds."""
    is_right = []
    for train, test in folds:
        among, across = matrix[np.ix_(train, train)], matrix[np.ix_(test, train)]
        among = np.add(among, among.T, dtype=np.float64) / 2  # MaxSim is not symmetric
        margins = []
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            for positive in range(classes.max() + 1):
                svm = SVC(C=C, kernel="precomputed").fit(among, classes[train] == positive)
                margins.append(across[:, svm.support_] @ svm.dual_coef_[0] + svm.intercept_)
        is_right.extend(np.argmax(margins, axis=0) == classes[test])
    return float(np.mean(is_right))


def stratified_folds(classes: np.ndarray, n_folds: int, n_repeats: int = 1) -> Iterable[Fold]:
    splitter = RepeatedStratifiedKFold(n_splits=n_folds, n_repeats=n_repeats, random_state=0)
    return splitter.split(classes, classes)


def exact_cost(one: np.ndarray, other: np.ndarray) -> float:
    """The least sum of L2 distances over one-to-one matchings."""
    distances = cdist(one, other)
    return float(distances[linear_sum_assignment(distances)].sum())
