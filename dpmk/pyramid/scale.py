"""The automatic finest side, which decides whether the kernel is any good."""

import math
from collections.abc import Callable

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.sample import Sample
from dpmk.pyramid.sets import offsets_of

N_FEATURE_PAIRS = 2048
MOST_DIRECTIONS = 64
N_SET_PAIRS = 48
SHARE_OF_DISTANCE = 1 / 8
MOST_MATCHED_AT_FINEST = 1 / 4
MOST_HALVINGS = 20


def typical_point(sample: Sample) -> np.ndarray:
    """Each column's lower median: a value from the data, so that subtracting it rounds little."""
    if not len(sample.features):
        return np.zeros(sample.features.shape[1])
    spread_out = sample.features[:: max(1, len(sample.features) // 256)].astype(np.float64)
    return np.sort(spread_out, axis=0)[(len(spread_out) - 1) // 2].copy()


def choose_side(
    sample: Sample,
    projections: np.ndarray | None,
    finest_keys: Callable[[float], np.ndarray | None],
    rng: np.random.Generator,
) -> float:
    """An eighth of the median distance between features, halved while sets match too easily.

    `finest_keys` bins the sample with a given side, or gives None if that is too fine to do.
    """
    side = _round_to_8_bits(_median_distance(sample, projections, rng) * SHARE_OF_DISTANCE)
    if not 1e-280 < side < 1e280:
        raise InputError("The features' values are too large or too small to bin. Rescale them.")
    if len(sample.sizes) < 2:
        return side
    first = rng.integers(len(sample.sizes), size=N_SET_PAIRS)
    second = (first + rng.integers(1, len(sample.sizes), size=N_SET_PAIRS)) % len(sample.sizes)

    def matched_at(side: float) -> np.ndarray:
        keys = finest_keys(side)
        return np.zeros(N_SET_PAIRS) if keys is None else _matched(keys, sample, first, second)

    matched = matched_at(side)
    if matched.mean() <= MOST_MATCHED_AT_FINEST:
        return side
    # Repeated features match at any side, so only the share of the others counts.
    repeated = matched_at(side / 2**MOST_HALVINGS).mean()
    for _ in range(MOST_HALVINGS):
        if matched.mean() - repeated <= MOST_MATCHED_AT_FINEST * (1 - repeated):
            break
        side /= 2
        matched = matched_at(side)
    return side


def _median_distance(
    sample: Sample, projections: np.ndarray | None, rng: np.random.Generator
) -> float:
    """The median L1 distance between two unequal features, in the space that is binned."""
    features = sample.features
    if not len(features) or not (unlike_first := (features != features[0]).any(axis=1)).any():
        return float(np.abs(features[:1].astype(np.float64)).max(initial=0)) or 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = sample.draw(N_FEATURE_PAIRS, rng) - sample.draw(N_FEATURE_PAIRS, rng)
        gaps = gaps[gaps.any(axis=1)]
        if len(gaps) < N_FEATURE_PAIRS // 100:  # nearly every feature is the same one
            gaps = features[unlike_first][:N_FEATURE_PAIRS].astype(np.float64) - features[0]
        if projections is None:
            return float(np.median(np.abs(gaps).sum(axis=1)))
        some = projections[: max(1, MOST_DIRECTIONS // projections.shape[1])]
        distances = np.abs(gaps @ some.transpose(0, 2, 1)).sum(axis=2)
        return float(np.median(distances.mean(axis=0)))


def _matched(keys: np.ndarray, sample: Sample, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of sets, the histogram intersection over the geometric mean of their sizes."""
    offsets = offsets_of(sample.sizes)
    histograms = {
        position: np.unique(keys[offsets[position] : offsets[position + 1]], return_counts=True)
        for position in {*first, *second}
    }
    matches = np.zeros(len(first))
    for pair, (one, other) in enumerate(zip(first, second, strict=True)):
        (keys_a, counts_a), (keys_b, counts_b) = histograms[one], histograms[other]
        _, in_a, in_b = np.intersect1d(keys_a, keys_b, assume_unique=True, return_indices=True)
        matches[pair] = np.minimum(counts_a[in_a], counts_b[in_b]).sum()
    return matches / np.sqrt(sample.sizes[first] * sample.sizes[second])


def _round_to_8_bits(value: float) -> float:
    """Drop the digits that depend on BLAS."""
    if not math.isfinite(value):
        return value
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 256) / 256, exponent)
