"""The pooled part of a kernel: one vector of whole numbers for each set, compared by its cosine."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.grids.scale import round_to_8_bits
from dpmk.pyramid.grids.scaling import LIMIT
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import as_readable, compiled, inlined, read_only

LENGTH = 2048  # so that float32 holds each partial sum of a dot product exactly
FINE_STEPS = 1024  # in a spread. Float64 sums these and their squares exactly, so in any order
_WILD = 4 * LIMIT * FINE_STEPS
_DEVIATIONS = 0.5  # how much they count beside the means
_LEAST_RELIABILITY = 0.02
_LANES, _ROWS_AT_ONCE = 16, 16


@dataclass(frozen=True, eq=False)
class Pooling:
    """A set's vector is its columns' means and deviations, each less its usual value, and 1.

    The 1 is about as long as the rest. It keeps a set that is near the usual from pointing in a
    direction that is only noise. The kernel gives `share` of its weight to (1 + cosine) / 2.
    With a `sharpness`, it is (1 + sharpness * (1 - cosine)) ** -4, which is like an RBF kernel.
    """

    centre: np.ndarray  # (d,)
    scales: np.ndarray  # (d,)
    usual: np.ndarray  # (2 * d,)
    gains: np.ndarray  # (2 * d,)
    share: float = 0.0
    sharpness: float = 0.0

    @classmethod
    def fit(
        cls, sample: Sample, centre: np.ndarray, scales: np.ndarray, rng: np.random.Generator
    ) -> tuple["Pooling", float]:
        """Also how well two halves of a set agree on their vector, from about 0 to 1."""
        features, d = np.asarray(sample.features), len(centre)
        if not len(features):
            return cls(centre, scales, np.zeros(2 * d), np.ones(2 * d)), _LEAST_RELIABILITY
        is_first = rng.integers(2, size=len(features))
        one, other = (
            _sums(features, sample.sizes, half, centre, scales) for half in (is_first, 1 - is_first)
        )
        whole, has_halves = _moments(one + other), (one[:, 0, 0] > 0) & (other[:, 0, 0] > 0)
        halves = zip(
            *(np.hsplit(_moments(sums[has_halves]), 2) for sums in (one, other)), strict=True
        )
        reliabilities = [_agreement(*pair) for pair in halves]
        usual = whole.mean(axis=0)
        gaps = np.hsplit(whole - usual, 2)
        # Means or deviations that are mostly noise count for less.
        factors = [
            (reliability / variance) ** 0.5 if (variance := np.square(own).mean()) > 0 else 0.0
            for reliability, own in zip(reliabilities, gaps, strict=True)
        ]
        gains = np.repeat([factors[0], factors[1] * _DEVIATIONS], d)
        lengths = np.sqrt(np.square((whole - usual) * gains).sum(axis=1))
        gains /= np.median(lengths) or lengths.mean() or 1
        pooling = cls(centre, scales, usual, np.array(list(map(round_to_8_bits, gains))))
        return pooling, max(reliabilities)

    def moments(self, features: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(sets, 2 * d), from prepared features that each count so many times. NaN if empty."""
        return self.moments_from(self.sums(features, sizes, counts))

    def sums(self, features: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Whole numbers, so those of the parts of a set add up to those of the set."""
        return _sums(features, sizes, counts, self.centre, self.scales)

    @staticmethod
    def moments_from(sums: np.ndarray) -> np.ndarray:
        return np.where(sums[:, 0, :1] > 0, _moments(sums), np.nan)

    def scaled(self, features: np.ndarray) -> np.ndarray:
        """Prepared features as they enter `moments`: each is the mean of a set of its own."""
        ones = np.ones(len(features), np.int64)
        return self.sums(features, ones, ones)[:, 1] / FINE_STEPS

    def vectors(self, moments: np.ndarray) -> np.ndarray:
        """(sets, 2 * d + 1) int16. An empty set's is 0."""
        values = np.column_stack([(moments - self.usual) * self.gains, np.ones(len(moments))])
        # A running sum has one order on every CPU; `sum` does not promise that.
        values *= LENGTH / np.sqrt(np.cumsum(values * values, axis=1)[:, -1:])
        return np.rint(np.nan_to_num(values)).astype(np.int16)


def _agreement(one: np.ndarray, other: np.ndarray) -> float:
    """The share of sets' differences that is no accident of which features they hold."""
    if len(one) < 2:
        return 1.0
    one, other = one - one.mean(axis=0), other - other.mean(axis=0)
    spread = np.square(one + other).sum()
    return max(4 * float((one * other).sum() / spread) if spread else 0, _LEAST_RELIABILITY)


def _moments(sums: np.ndarray) -> np.ndarray:
    """The columns' means, and then their deviations."""
    means, squares = (sums[:, power] / np.maximum(sums[:, 0], 1) for power in (1, 2))
    return np.hstack([means, np.sqrt(np.maximum(squares - means * means, 0))]) / FINE_STEPS


def _sums(
    features: np.ndarray,
    sizes: np.ndarray,
    counts: np.ndarray,
    centre: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """(sets, 3, d): the sums of each column's scaled values to the powers 0, 1 and 2."""
    sums, offsets = np.zeros((len(sizes), 3, len(centre))), offsets_of(sizes)
    sums[:, 0] = np.diff(offsets_of(counts)[offsets])[:, None]
    scaling, rows = (read_only(centre), read_only(scales * FINE_STEPS)), np.flatnonzero(counts)
    counted = rows, counts[rows].astype(np.float64)
    _add_up(as_readable(features), *counted, rows.searchsorted(offsets), *scaling, sums)
    return sums


@compiled
def _add_up(
    features: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    offsets: np.ndarray,
    centre: np.ndarray,
    scales: np.ndarray,
    sums: np.ndarray,
) -> None:
    whole = len(centre) // _LANES * _LANES
    for owner in range(len(sums)):
        for start in range(offsets[owner], offsets[owner + 1], _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, offsets[owner + 1])
            some = features, rows[start:stop], counts[start:stop], centre, scales
            for column in range(0, whole, _LANES):
                _add_columns(some, column, simd.zeros(np.float64, _LANES), sums[owner])
            for column in range(whole, len(centre)):
                _add_columns(some, column, simd.zeros(np.float64, 1), sums[owner])


@inlined
def _add_columns(some: tuple, column: int, zeros: Any, sums: np.ndarray) -> None:
    """As many columns as `zeros` has lanes."""
    (features, rows, counts, centre, scales), lanes = some, simd.lanes_of(zeros)
    middle, factors = simd.load(centre, column, lanes), simd.load(scales, column, lanes)
    once, twice = simd.load(sums, (1, column), lanes), simd.load(sums, (2, column), lanes)
    for index in range(len(rows)):
        simd.prefetch(features, (rows[index] + _ROWS_AT_ONCE, column))
        steps = (simd.load_real(features, (rows[index], column), lanes) - middle) * factors
        within = simd.rint(
            simd.smaller(simd.larger(steps, -LIMIT * FINE_STEPS), LIMIT * FINE_STEPS)
        )
        tame = simd.where_below(simd.absolute(steps), _WILD, within, zeros)  # or a fill value
        counted = tame * counts[index]
        once, twice = once + counted, simd.multiply_add(counted, tame, twice)
    simd.store(sums, (1, column), once)
    simd.store(sums, (2, column), twice)
