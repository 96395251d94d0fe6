"""Features' weights as whole numbers, so that sums of them do not depend on any order."""

from collections.abc import Callable

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.errors import InputError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.masses import COUNT

_FINE = 2.0**32
_MOST_ROUNDING = 0.05  # of a set's total


def whole_weights(
    grids: Grids, weights: np.ndarray, sizes: np.ndarray, name: Callable[[int], str]
) -> np.ndarray:
    """How many times each feature counts. `name` gives what messages call a set."""

    def totals(values: np.ndarray) -> np.ndarray:
        return np.diff(offsets_of(values)[offsets_of(sizes)])

    owners = np.arange(len(sizes)).repeat(sizes)
    if grids.parameters.mass != COUNT:  # only proportions matter, so each set has its own step
        largest = np.zeros(len(sizes))
        np.maximum.at(largest, owners, weights)
        fine = np.rint(weights / np.where(largest > 0, largest, 1)[owners] * _FINE).astype(np.int64)
        return np.rint(fine / totals(fine).clip(1)[owners] * (grids.most_mass // 2)).astype(
            np.int64
        )
    assert grids.weight_step
    steps = np.minimum(weights, grids.weight_step * 2 * grids.most_mass) / grids.weight_step
    counts = np.rint(steps).astype(np.int64)
    exact, rounded = np.bincount(owners, steps, len(sizes)), totals(counts)
    is_heavy, is_light = rounded > grids.most_mass, abs(rounded - exact) > _MOST_ROUNDING * exact
    for unfit in np.flatnonzero(is_heavy | is_light):
        raise InputError(
            f"The weights of {name(int(unfit))} are too {'large' if is_heavy[unfit] else 'small'} "
            "beside those that the kernel was fitted to. Check them, fit it again (for a stored "
            "result, with `overwrite=True`), or compare only proportions, with `mass='share'`."
        )
    return counts
