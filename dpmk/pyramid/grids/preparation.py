"""What happens to raw features before they are binned. Queries get the same treatment."""

from dataclasses import dataclass

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.grids.parameters import KernelParameters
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
        sample = sample.astype(np.float64)
        unit = _power_of_two_near(np.abs(sample).max(axis=0))
        deviation = (sample / unit).std(axis=0) * unit
        # A column that the sample shows as constant has no scale; borrow the others'.
        varies = sample.min(axis=0) < sample.max(axis=0)
        deviation[~varies] = np.median(deviation[varies]) if varies.any() else 1.0
        return cls((sample / unit).mean(axis=0) * unit, deviation, parameters.unit_length)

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
                values /= _power_of_two_near(np.abs(values).max(axis=1, keepdims=True))
                # A running sum has one order on every CPU; `sum` does not promise that.
                lengths = np.sqrt(np.cumsum(values * values, axis=1)[:, -1:])
                values /= np.where(lengths > 0, lengths, 1)
        return values


def _power_of_two_near(values: np.ndarray) -> np.ndarray:
    """Dividing by this is exact, and keeps squares from overflowing."""
    return np.ldexp(0.5, np.frexp(values)[1])


def rows_under_cap(features: np.ndarray, sizes: np.ndarray, cap: int, seed: int) -> np.ndarray:
    """The rows to keep so that no set has more than `cap`.

    The draw is from each set's sorted features, so their order and units do not matter.
    """
    keep = np.ones(len(features), bool)
    offsets = offsets_of(sizes)
    for position in np.flatnonzero(sizes > cap):
        start, stop = offsets[position : position + 2]
        dropped = np.argpartition(random_words(stop - start, seed), cap)[cap:]
        keep[start + _sorted_rows(features[start:stop])[dropped]] = False
    return np.flatnonzero(keep)


def _sorted_rows(features: np.ndarray) -> np.ndarray:
    """By sign and then size, column by column: the order of big-endian bytes, in any dtype."""
    values = features if features.dtype.kind in "bu" else features + 0.0  # -0.0 becomes 0.0
    values = np.ascontiguousarray(values, values.dtype.newbyteorder(">"))
    return np.argsort(values.view(f"S{values[0].nbytes}")[:, 0])
