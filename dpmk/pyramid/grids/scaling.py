"""The centre and the spread of each column, on which fill values such as -999999 have no say."""

import math

import numpy as np

from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.grids.scale import round_to_8_bits

WILD = 50  # times as far from a column's median as its values usually lie
MOST_WILD_SHARE = 0.05
MOST_FILL_VALUES = 3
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
    is_wild = _wild_values(values)
    counted = ~is_wild if is_wild.any() else True
    highest = values.max(axis=0, where=counted, initial=-np.inf)
    lowest = values.min(axis=0, where=counted, initial=np.inf)
    unit = power_of_two_near(np.maximum(abs(highest), abs(lowest)))
    values[is_wild] = 0
    values /= unit
    deviations = values.std(axis=0, where=counted) * unit * (lowest < highest)
    return values.mean(axis=0, where=counted) * unit, deviations


def _wild_values(values: np.ndarray) -> np.ndarray:
    """Values far from all others of their column, if they are few or are one value many times."""
    some = np.sort(values[:: -(-len(values) // _ROWS_FOR_MEDIANS)] / 2, axis=0)  # cannot overflow
    middle = some[(len(some) - 1) // 2]
    distances = np.sort(abs(some - middle), axis=0)
    # Values at the median do not count, since in a sparse column they are nearly all.
    places = ((distances == 0).sum(axis=0) + len(some) - 1) // 2
    usual = np.take_along_axis(distances, places[None], axis=0)[0]
    is_wild = abs(values / 2 - middle) / WILD > np.where(usual > 0, usual, np.inf)
    for column in np.flatnonzero(is_wild.mean(axis=0) > MOST_WILD_SHARE):
        is_wild[:, column] &= len(np.unique(values[is_wild[:, column], column])) <= MOST_FILL_VALUES
    return is_wild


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
