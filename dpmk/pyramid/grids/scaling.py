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
_ROWS_FOR_SCALES, _VALUES_FOR_SCALES = 8192, 2**21
_COLUMNS_AT_ONCE = 32  # which stay in the cache
_ALIKE, _UNLIKE = 3, 10  # ratios of a wide column's spread to a narrow one's
_LEAST_POWER = 0.25
_FOREIGN = 30  # a column so much wider or narrower than most is in other units


def means_and_deviations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column, without its wild values. A constant column has a deviation of 0."""
    values = np.asarray(values)
    middle, usual = _middles_and_distances(values)
    bands = (slice(at, at + _COLUMNS_AT_ONCE) for at in range(0, len(middle), _COLUMNS_AT_ONCE))
    found = [
        _tame_moments(values[:, band].astype(float), middle[band], usual[band]) for band in bands
    ]
    means, deviations = np.hstack(found)
    return means, deviations


def _tame_moments(values: np.ndarray, middle: np.ndarray, usual: np.ndarray) -> np.ndarray:
    extremes = np.array([values.min(axis=0), values.max(axis=0)])
    counted: np.ndarray | bool = True
    if (abs(extremes / 2 - middle) / WILD_GAP > usual).any():
        is_wild = _wild_among(values, middle, usual)
        if is_wild.any():
            counted = ~is_wild
            extremes[0] = values.min(axis=0, where=counted, initial=np.inf)
            extremes[1] = values.max(axis=0, where=counted, initial=-np.inf)
            values[is_wild] = 0
    unit = power_of_two_near(abs(extremes).max(axis=0))
    values /= unit
    means = values.mean(axis=0, where=counted, keepdims=True)
    deviations = values.std(axis=0, where=counted, mean=means) * (extremes[0] < extremes[1])
    return np.array([means[0], deviations]) * unit


def wild_values(values: np.ndarray) -> np.ndarray:
    """Which values lie beyond a wide gap in their column, if they are few or are often the same."""
    return _wild_among(values, *_middles_and_distances(values))


def _middles_and_distances(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median and usual distance from it, both halved so that nothing overflows."""
    some = values[:: -(-len(values) // _ROWS_FOR_MEDIANS)].astype(np.float64, order="F")
    some /= 2
    some.partition(place := (len(some) - 1) // 2, axis=0)
    some -= (middle := some[place].copy())
    usual = usual_distances(np.abs(some, out=some))
    if usual.any():  # a nearly constant column is judged by the others
        usual[usual == 0] = np.median(usual[usual > 0])
    return middle, np.where(usual > 0, usual, np.inf)


def _wild_among(values: np.ndarray, middle: np.ndarray, usual: np.ndarray) -> np.ndarray:
    distances = abs(values / 2.0 - middle)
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
    affordable = max(_VALUES_FOR_SCALES // sample.features.shape[1], _ROWS_FOR_MEDIANS)
    rows = sample.rows(min(affordable, _ROWS_FOR_SCALES), rng)
    centre, spreads = means_and_deviations(np.asarray(sample.features)[rows])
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
