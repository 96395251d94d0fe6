"""The centre and the spread of each column, on which fill values such as -999999 have no say."""

import math

import numpy as np

from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.grids.scale import round_to_8_bits

WILD_GAP = 20  # a fill value lies this many times as far from its column's median as the others
FEW = 0.01  # of a column's values
MOST_FILL_VALUES = 3
_LEAST_TAME = 5
LIMIT = 16
"""Scaled values are cut off this many spreads from their centre."""

_ROWS_FOR_MEDIANS = 2048
_ROWS_FOR_SCALES = 8192
_ALIKE, _UNLIKE = 3, 10  # ratios of a wide column's spread to a narrow one's
_LEAST_POWER = 0.25
_FOREIGN = 30  # a column so much wider or narrower than most is in other units


def means_and_deviations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, without its wild values. A constant column has a deviation of 0."""
    values = np.asarray(values).astype(np.float64)
    is_wild = wild_values(values)
    counted = ~is_wild if is_wild.any() else True
    highest = values.max(axis=0, where=counted, initial=-np.inf)
    lowest = values.min(axis=0, where=counted, initial=np.inf)
    unit = power_of_two_near(np.maximum(abs(highest), abs(lowest)))
    values[is_wild] = 0
    values /= unit
    deviations = values.std(axis=0, where=counted) * unit * (lowest < highest)
    return values.mean(axis=0, where=counted) * unit, deviations


def wild_values(values: np.ndarray) -> np.ndarray:
    """Which values lie beyond a wide gap in their column, if they are few or are often the same."""
    some = values[:: -(-len(values) // _ROWS_FOR_MEDIANS)].astype(np.float64) / 2  # no overflow
    middle = np.quantile(some, 0.5, axis=0, method="lower")
    usual = usual_distances(abs(some - middle))
    if usual.any():  # a nearly constant column is judged by the others
        usual[usual == 0] = np.median(usual[usual > 0])
    distances, usual = abs(values / 2.0 - middle), np.where(usual > 0, usual, np.inf)
    is_wild = distances / WILD_GAP > usual
    for column in np.flatnonzero(is_wild.any(axis=0)):
        is_wild[:, column] = _beyond_a_gap(distances[:, column], usual[column])
    return is_wild


def usual_distances(distances: np.ndarray, share: float = 0.5) -> np.ndarray:
    """A quantile of each column's distances from its median, or 0 if only a few are not 0.

    Those at the median are left out, since in a sparse or binary column they are nearly all.
    """
    n_others = np.count_nonzero(distances, axis=0)
    places = len(distances) - n_others + ((n_others - 1) * share).astype(int)
    found = np.take_along_axis(
        np.sort(distances, axis=0), places.clip(max=len(distances) - 1)[None], 0
    )
    return found[0] * (n_others > max(FEW * len(distances), 1))


def _beyond_a_gap(distances: np.ndarray, usual: float) -> np.ndarray:
    outer = np.sort(distances)[max(len(distances) // 2, _LEAST_TAME - 1) :]
    for edge in outer[:-1][outer[1:] / WILD_GAP > np.maximum(outer[:-1], usual)]:
        is_wild = distances > edge
        # If the rest of the column is constant, a common far value is merely its other state.
        is_repeated = edge > 0 and len(np.unique(distances[is_wild])) <= MOST_FILL_VALUES
        if is_repeated or is_wild.sum() <= max(FEW * len(distances), 1):
            return is_wild
    return np.zeros(len(distances), bool)


def power_of_two_near(values: np.ndarray) -> np.ndarray:
    """Dividing by this is exact, and keeps squares from overflowing."""
    return np.ldexp(0.5, np.frexp(values)[1])


def choose_scaling(sample: Sample, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A centre and factors that give a usual column a spread of 1.

    Columns with much the same spread are in one unit, and keep most of their differences. The
    more the spreads differ, the nearer this comes to standardising.
    """
    if not len(sample.features):
        return np.zeros(sample.features.shape[1]), np.ones(sample.features.shape[1])
    centre, spreads = means_and_deviations(sample.draw(_ROWS_FOR_SCALES, rng))
    if not (varies := spreads > 1e-290).any():
        return centre, 1 / power_of_two_near(np.maximum(abs(centre), 1e-290))
    narrow, usual, wide = np.quantile(spreads[varies], [0.1, 0.5, 0.9], method="nearest").tolist()
    unlikeness = (math.log(wide) - math.log(narrow * _ALIKE)) / math.log(_UNLIKE / _ALIKE)
    power = round_to_8_bits(_LEAST_POWER + (1 - _LEAST_POWER) * min(max(unlikeness, 0), 1))
    spreads[~varies] = usual
    kept = [
        round_to_8_bits((spread / usual) ** (1 - power))
        if usual / _FOREIGN < spread < usual * _FOREIGN
        else 1.0
        for spread in spreads.tolist()
    ]
    return centre, kept / spreads


def scaled(features: np.ndarray, centre: np.ndarray, scales: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = np.subtract(features, centre, dtype=np.float64, order="C")
        values *= scales
    return values.clip(-LIMIT, LIMIT, out=values)
