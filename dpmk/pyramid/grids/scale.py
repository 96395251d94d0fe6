"""The automatic finest side, which decides whether the kernel is any good."""

import math
from collections.abc import Callable

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids.sample import Sample

N_FEATURE_PAIRS = 1024
MOST_DIRECTIONS = 64
SHARE_OF_DISTANCE = 1 / 6
MOST_MATCHED_AT_FINEST = 1 / 4
MOST_HALVINGS = 20


def typical_point(sample: Sample) -> np.ndarray:
    """Each column's lower median: a value from the data, so that subtracting it rounds little."""
    if not len(sample.features):
        return np.zeros(sample.features.shape[1])
    spread_out = sample.features[:: max(1, len(sample.features) // 256)].astype(np.float64)
    return np.sort(spread_out, axis=0)[(len(spread_out) - 1) // 2].copy()


def clipped_gaps(sample: Sample, unit: float) -> np.ndarray:
    """The features less the typical point, with wild values brought within 2**30 units of it."""
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = sample.features - typical_point(sample)
    return np.clip(gaps, -unit * 2**30, unit * 2**30, out=gaps)


def choose_side(
    sample: Sample,
    projections: np.ndarray | None,
    finest_keys: Callable[[Sample, float], np.ndarray],
    rng: np.random.Generator,
) -> float:
    """A sixth of the median distance between features, or less if sets then match too easily.

    `finest_keys` bins the sample with a given side.
    """
    side = round_to_8_bits(median_distance(sample, projections, rng) * SHARE_OF_DISTANCE)
    if len(sample.sizes) < 2:
        return side

    def matched_at(side: float) -> float:
        return _share_matched(finest_keys(sample, side)[: len(sample.features)], sample.sizes)

    matched = matched_at(side)
    if matched <= MOST_MATCHED_AT_FINEST:
        return side
    # Repeated features match at any side, so only the share of the others counts.
    repeated = matched_at(side / 2**MOST_HALVINGS)
    allowed = repeated + MOST_MATCHED_AT_FINEST * (1 - repeated) + 1e-9  # the shares are rounded
    if matched <= allowed:
        return side
    side /= 2
    for _ in range(MOST_HALVINGS - 1):
        if matched_at(side) <= allowed:
            break
        side /= 2
    # A whole halving may overshoot: in 3-D it matches a third as many features.
    for step in (1.4, 1.2):
        if matched_at(wider := round_to_8_bits(side * step)) <= allowed:
            side = wider
    return side


def median_distance(
    sample: Sample, projections: np.ndarray | None, rng: np.random.Generator
) -> float:
    """The median L1 distance between two unequal features, in the space that is binned."""
    with np.errstate(over="ignore", invalid="ignore"):
        distance = _median_length(_unequal_gaps(sample, rng), projections)
    if not 1e-280 < distance < 1e280:
        raise InputError("The features' values are too large or too small to bin. Rescale them.")
    return distance


def _unequal_gaps(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """Differences between unequal features. If there are none, one of the features' own size."""
    features = sample.features
    if len(features):
        gaps = sample.draw(N_FEATURE_PAIRS, rng) - sample.draw(N_FEATURE_PAIRS, rng)
        gaps = gaps[gaps.any(axis=1)]
        if len(gaps) >= N_FEATURE_PAIRS // 100:
            return gaps
        others = features[(features != features[0]).any(axis=1)][:N_FEATURE_PAIRS]
        if len(others):  # nearly every feature is the same one
            return others.astype(np.float64) - features[0]
    size = np.abs(features[:1].astype(np.float64)).max(initial=0)
    return np.full((1, features.shape[1]), size or 1.0)


def _median_length(gaps: np.ndarray, projections: np.ndarray | None) -> float:
    if projections is None:
        return float(np.median(np.abs(gaps).sum(axis=1)))
    some = projections[: max(1, MOST_DIRECTIONS // projections.shape[1])]
    projected = np.einsum("nd,hkd->hnk", gaps, some)  # waking BLAS's threads would take longer
    return float(np.median(np.abs(projected).sum(axis=2).mean(axis=0)))


def _share_matched(keys: np.ndarray, sizes: np.ndarray) -> float:
    """The mean, over all pairs of sets, of their intersection over sqrt(size * size)."""
    n_sets = len(sizes)
    bins = np.unique(keys, return_inverse=True)[1]
    owners = np.repeat(np.arange(n_sets), sizes)
    entries, counts = np.unique(bins * n_sets + owners, return_counts=True)
    # With a bin's counts in rising order, each is the minimum in its pairs with all later ones.
    order = np.lexsort((counts, entries // n_sets))
    bins, owners = np.divmod(entries[order], n_sets)
    scales = 1 / np.sqrt(sizes[owners])
    so_far = np.cumsum(scales)
    later = so_far[np.cumsum(np.bincount(bins))[bins] - 1] - so_far
    total = np.cumsum(counts[order] * scales * later)[-1]  # `sum` does not promise its order
    return float(total) / math.comb(n_sets, 2)


def round_to_8_bits(value: float) -> float:
    """Drop the digits that depend on BLAS."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 256) / 256, exponent)
