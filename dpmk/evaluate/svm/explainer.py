"""Each feature's share of a model's decision."""

from functools import cached_property
from typing import Any

import numpy as np

from dpmk.evaluate.svm.projection import Projection
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.shares import Sharer
from dpmk.pyramid.signing.partitions import bin_features
from dpmk.pyramid.signing.weighing import weigh


class Explainer:
    def __init__(self, projection: Projection) -> None:
        self.projection = projection

    def __reduce__(self) -> tuple[Any, ...]:
        return Explainer, (self.projection,)

    @cached_property
    def sharer(self) -> Sharer:
        return Sharer(self.projection.columns.grids, self.projection.columns.parts)


class Decision:
    """A model's `sums` for one set: its decision values, less the intercepts."""

    def __init__(
        self, explainer: Explainer, sets: Sets, position: int, features: np.ndarray
    ) -> None:
        projection, grids = explainer.projection, explainer.projection.columns.grids
        self._explainer, self._n_features = explainer, len(features)
        self._binned = bin_features(grids, sets, range(position, position + 1), features)
        counts, self._moments = self._binned.counted()
        self._signature = weigh(grids, counts, self._moments)
        exact = projection.values(self._signature, np.float64)[0]
        # A decision is made from values in float32, so the shares get the same rounding.
        rounded = exact.astype(np.float32)
        roundings = np.divide(rounded, exact, out=np.ones(len(exact)), where=exact != 0)
        self._weights = projection.matrix * roundings[:, None]
        self.sums = rounded @ projection.matrix

    def shares(self, outputs: Any = slice(None)) -> np.ndarray:
        """(features, outputs). A feature that the model passes over gets 0."""
        weights, binned = self._weights[:, outputs], self._binned
        shares = np.zeros((self._n_features, weights.shape[1]))
        if not len(binned.rows):  # no feature has a weight, and that is what decides
            return shares + self.sums[outputs] / max(self._n_features, 1)
        found = self._explainer.sharer.shares(binned, self._moments, self._signature, weights)
        shares[binned.rows] = found
        return shares
