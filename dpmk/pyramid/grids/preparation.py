"""What happens to raw features before they are binned. Queries get the same treatment."""

from dataclasses import dataclass

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.feature_set import extras_of, with_extras
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.grids.scaling import means_and_deviations, power_of_two_near
from dpmk.pyramid.native.keys import random_words


@dataclass(frozen=True, eq=False)
class Preparation:
    """Standardising (if `mean` is given), then scaling to unit length."""

    mean: np.ndarray | None = None
    deviation: np.ndarray | None = None
    unit_length: bool = False

    @classmethod
    def fit(cls, parameters: KernelParameters, sample: np.ndarray) -> "Preparation":
        if not parameters.standardize or not len(sample):
            return cls(unit_length=parameters.unit_length)
        mean, deviation = means_and_deviations(sample)
        # A column that the sample shows as constant has no scale; borrow the others'.
        varies = deviation > 0
        deviation[~varies] = np.median(deviation[varies]) if varies.any() else 1.0
        return cls(mean, deviation, parameters.unit_length)

    @property
    def changes_values(self) -> bool:
        return self.mean is not None or self.unit_length

    def apply(self, features: np.ndarray) -> np.ndarray:
        if not self.changes_values:
            return features
        values = np.array(features, dtype=np.float64, order="C")
        with np.errstate(over="ignore", invalid="ignore"):  # binning refuses what overflowed
            if self.mean is not None and self.deviation is not None:
                values -= self.mean
                values /= self.deviation
            if self.unit_length:
                values /= power_of_two_near(np.abs(values).max(axis=1, keepdims=True))
                # A running sum has one order on every CPU; `sum` does not promise that.
                lengths = np.sqrt(np.cumsum(values * values, axis=1)[:, -1:])
                values /= np.where(lengths > 0, lengths, 1)
        return with_extras(values, **extras_of(features))


def places_of(positions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Positions from 0 to 1 across the box that holds their set's; 0.5 where that is flat."""
    if not len(positions):
        return positions
    halves, firsts = positions / 2, offsets_of(sizes)[:-1][sizes > 0]  # which cannot overflow
    low, high = (
        extreme.reduceat(halves, firsts).repeat(sizes[sizes > 0], axis=0)
        for extreme in (np.minimum, np.maximum)
    )
    return np.divide(halves - low, high - low, out=np.full(halves.shape, 0.5), where=high > low)


def rows_under_cap(features: np.ndarray, sizes: np.ndarray, cap: int, seed: int) -> np.ndarray:
    """The rows to keep so that no set has more than `cap`.

    The draw is from each set's sorted features, so their order and units do not matter.
    """
    keep = np.ones(len(features), bool)
    offsets = offsets_of(sizes)
    for position in np.flatnonzero(sizes > cap):
        start, stop = offsets[position : position + 2]
        dropped = np.argpartition(random_words(stop - start, seed), cap)[cap:]
        own = features[start:stop]
        if extras := extras_of(own):  # which tell equal features apart
            own = np.column_stack([own, *extras.values()])
        keep[start + _sorted_rows(own)[dropped]] = False
    return np.flatnonzero(keep)


def _sorted_rows(features: np.ndarray) -> np.ndarray:
    """By sign and then size, column by column: the order of big-endian bytes, in any dtype."""
    values = features if features.dtype.kind in "bu" else features + 0.0  # -0.0 becomes 0.0
    values = np.ascontiguousarray(values, values.dtype.newbyteorder(">"))
    return np.argsort(values.view(f"S{values[0].nbytes}")[:, 0])
