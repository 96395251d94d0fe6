"""Points from scaled columns and places: in bytes, unless the features are too close for that."""

import math
from typing import Any, NamedTuple

import numpy as np

from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.grids.byte_points import MOST_COLUMNS, STEPS, BytePoints, find_nearest
from dpmk.pyramid.grids.scaling import LIMIT, scaled
from dpmk.pyramid.grids.trees import AnyPoints, Points

NO_PLACES = np.empty(0)
_MOST_PLACE_SCALE, _MOST_PLACE_COPIES = 2 * (LIMIT - 0.5), 64
_SHARE_TOO_CLOSE = 0.2
_PROBES, _NEIGHBOURS = 256, 4096
_LEAST_GAP = 4  # between neighbours, in units of what rounding adds to it


class PointMaker(NamedTuple):
    centre: np.ndarray
    scales: np.ndarray
    place_scales: np.ndarray = NO_PLACES  # (coordinates,)

    def points(self, features: np.ndarray, in_bytes: bool) -> AnyPoints:
        if not in_bytes:
            return Points.of(self.values(features))
        # Beside many columns, places reach too far for a byte. Shorter copies add up to the same.
        n_copies = math.ceil((self.place_scales.max(initial=1) / _MOST_PLACE_SCALE) ** 2)
        n_copies = min(n_copies, _MOST_PLACE_COPIES)
        places = np.tile(self._places(features) / math.sqrt(n_copies), n_copies)
        return BytePoints.of(features, self.centre, self.scales, places)

    def values(self, features: np.ndarray) -> np.ndarray:
        values = scaled(features, self.centre, self.scales)
        return np.hstack([values, self._places(features)]) if self.place_scales.size else values

    def bytes_suffice(self, features: np.ndarray) -> bool:
        """Whether rounding moves nearly all features far less than the gap to their neighbours.

        Embeddings and descriptors are. Dense clouds and tight clusters are not.
        """
        if len(features) < 2 or len(self.centre) > MOST_COLUMNS:
            return False
        rng = np.random.default_rng(0)
        rows = rng.choice(len(features), min(_PROBES + _NEIGHBOURS, len(features)), replace=False)
        some, n_probes = features[rows], min(_PROBES, len(rows) // 2)
        points: Any = self.points(some, in_bytes=True)
        centres = points.room_for_centres(len(rows), points.width)
        centres[: len(rows)], nearest = points.rough, np.empty(n_probes, np.int64)
        probes = np.arange(n_probes)
        find_nearest(points, probes, centres, n_probes, len(rows), points.scratch(), nearest)
        squares = np.square(self.values(some[probes]) - self.values(some[nearest])).mean(axis=1)
        of_rounding = 2 / 12 / STEPS**2
        # Exact repeats lose nothing by rounding.
        too_close = (squares > 0) & (squares < _LEAST_GAP**2 * of_rounding)
        return bool(too_close.mean() < _SHARE_TOO_CLOSE)

    def _places(self, features: np.ndarray) -> np.ndarray:
        if not self.place_scales.size:
            return np.empty((len(features), 0))
        return (extras_of(features)["positions"] - 0.5) * self.place_scales
