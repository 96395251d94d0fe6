"""Points from scaled columns and places: in bytes, unless the features are too close for that."""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.grids.byte_points import MOST_COLUMNS, STEPS, BytePoints, find_nearest
from dpmk.pyramid.grids.scaling import scaled
from dpmk.pyramid.grids.trees import AnyPoints, Points

NO_PLACES = np.empty((0, 0))
_PROBES, _NEIGHBOURS = 256, 4096
_LEAST_GAP = 4  # between neighbours, in units of what rounding adds to it


class PointMaker(NamedTuple):
    centre: np.ndarray
    scales: np.ndarray
    place_scales: np.ndarray = NO_PLACES  # (copies, coordinates)

    def points(self, features: np.ndarray, in_bytes: bool) -> AnyPoints:
        if in_bytes:
            return BytePoints.of(features, self.centre, self.scales, self._places(features))
        return Points.of(self.values(features))

    def values(self, features: np.ndarray) -> np.ndarray:
        values = scaled(features, self.centre, self.scales)
        return np.hstack([values, self._places(features)]) if self.place_scales.size else values

    def bytes_suffice(self, features: np.ndarray) -> bool:
        """Whether most features are far from their neighbours, beside what rounding moves them.

        Embeddings and descriptors are. Dense clouds and tight clusters are not.
        """
        if len(features) < 2 or len(self.centre) > MOST_COLUMNS:
            return False
        rng = np.random.default_rng(0)
        rows = rng.choice(len(features), min(_PROBES + _NEIGHBOURS, len(features)), replace=False)
        some, n_probes = features[rows], min(_PROBES, len(rows) // 2)
        points = BytePoints.of(some, self.centre, self.scales, self._places(some))
        centres = points.room_for_centres(len(rows), points.width)
        centres[: len(rows)], nearest = points.rough, np.empty(n_probes, np.int64)
        probes = np.arange(n_probes)
        find_nearest(points, probes, centres, n_probes, len(rows), points.scratch(), nearest)
        squares = np.square(self.values(some[probes]) - self.values(some[nearest])).mean(axis=1)
        of_rounding = 2 / 12 / STEPS**2
        # Exact repeats lose nothing by rounding.
        return squares.any() and np.median(squares[squares > 0]) >= _LEAST_GAP**2 * of_rounding

    def _places(self, features: np.ndarray) -> np.ndarray:
        if not self.place_scales.size:
            return np.empty((len(features), 0))
        places = extras_of(features)["positions"] - 0.5
        return np.hstack([places * scales for scales in self.place_scales])
