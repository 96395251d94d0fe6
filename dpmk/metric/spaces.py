"""The two places where a metric is learned: among vectors, and in the span of some sets.

In both, `learn` gives a model. `similarities` compares some queries with all points, under a model
that was learned among the `known` ones, or with None under the metric that the points came with.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from dpmk.metric.itml import Pairs, learn_kernel, learn_matrix
from dpmk.metric.linear_map import NOISE, LinearMap

_FEW_DIMENSIONS = 128
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class VectorSpace:
    """Its models are matrices G, with A = G'G."""

    points: np.ndarray

    @property
    def dimension(self) -> int:
        return self.points.shape[1]

    def among(self, points: np.ndarray) -> Self:
        return type(self)(self.points[points])

    def squared_distances(self, pairs: Pairs) -> np.ndarray:
        n_pieces = len(pairs.first) * self.dimension // _VALUES_AT_ONCE + 1
        pieces = zip(*(np.array_split(ends, n_pieces) for ends in pairs[:2]), strict=True)
        return np.hstack([((self.points[a] - self.points[b]) ** 2).sum(axis=1) for a, b in pieces])

    def learn(self, pairs: Pairs, bounds: tuple[float, float], slack: float) -> np.ndarray:
        n_sweeps = 10 if self.dimension <= _FEW_DIMENSIONS else 3
        matrix = learn_matrix(self.points, pairs, bounds, slack, n_sweeps)
        # Columns may be in wildly different units, which would drown the small eigenvalues.
        scales = np.sqrt(np.maximum(matrix.diagonal(), np.finfo(float).tiny))
        roots, axes = _square_root(matrix / scales / scales[:, None])
        return (axes * roots) @ axes.T * scales

    def similarities(
        self, model: np.ndarray | None, known: np.ndarray, queries: np.ndarray
    ) -> np.ndarray:
        points = self.points if model is None else self.points @ model.T
        return -cdist(points[queries], points, "sqeuclidean")


@dataclass(frozen=True)
class KernelSpace:
    kernel: np.ndarray

    @property
    def dimension(self) -> int:
        return len(self.kernel)

    def among(self, points: np.ndarray) -> Self:
        return type(self)(self.kernel[np.ix_(points, points)])

    def squared_distances(self, pairs: Pairs) -> np.ndarray:
        selves = self.kernel.diagonal()
        return selves[pairs.first] + selves[pairs.second] - 2 * self.kernel[pairs[:2]]

    def learn(self, pairs: Pairs, bounds: tuple[float, float], slack: float) -> LinearMap:
        lengths, directions = self._span
        # Rounding must not leave the kernel with negative eigenvalues, which updates would inflate.
        places, axes = directions * lengths, directions / lengths
        learned = learn_kernel(places @ places.T, pairs, bounds, slack, n_sweeps=2)
        factors, turn = _square_root(axes.T @ learned @ axes)
        is_stretched = abs(factors - 1) > NOISE
        axes = axes @ turn[:, is_stretched]
        return LinearMap(axes, factors[is_stretched], self.kernel.mean(axis=0) @ axes)

    def similarities(
        self, model: LinearMap | None, known: np.ndarray, queries: np.ndarray
    ) -> np.ndarray:
        if model is None:
            return self.kernel[queries]
        embeddings = model.embed(self.kernel[:, known])
        return model.scores(self.kernel[queries], embeddings[queries], embeddings)

    @cached_property
    def _span(self) -> tuple[np.ndarray, np.ndarray]:
        means = self.kernel.mean(axis=0)
        lengths, directions = _square_root(self.kernel - means - means[:, None] + means.mean())
        return lengths[lengths**2 > NOISE], directions[:, lengths**2 > NOISE]


Space = VectorSpace | KernelSpace


def _square_root(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    return np.sqrt(np.maximum(values, 0)), vectors
