"""The kernels among which `cross_validate_svm` and `train_svm` choose for a collection of sets."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from dpmk.evaluate.svm.binned import BinnedKernel, Counts, LabelWeightedKernel, variant
from dpmk.evaluate.svm.kernels import Kernel
from dpmk.evaluate.svm.outcome import Outcome
from dpmk.pyramid.grids.auto import DEPTH, AutoParameters
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.masses import COUNT, PRESENCE, Masses
from dpmk.pyramid.grids.pooling import Pooling
from dpmk.pyramid.sets import Sets

HALF_POOLED, AUTO, COUNTS = "auto with more pooling", "auto", "plain counts of bins"
MEANS, MEANS_AND_DEVIATIONS = "RBF on means", "RBF on means and deviations"
LABEL_WEIGHTED = "bins weighted by the labels"

# Vectors that are short beside their last 1 lie on a nearly flat patch of the sphere.
_MEANS_LENGTH, _MEANS_SHARPNESSES = 1 / 3, (2.5, 15.0)
_NO_BINS = Masses(1.0, np.empty(0, np.uint64), np.empty(0, np.float32), other_weight=0.0)
_FEW_CLASSES, _MOST_CLASSES_WEIGHTED = 4, 32
_FEW_FEATURES, _COLUMNS_FOR_FEW = 2**13, 16
_FEWEST_TREES, _MOST_TREES, _VALUES_TIMES_TREES = 10, 40, 2**29


def binnings(
    sets: Sets,
    outcome: Outcome,
    fit: Callable[[AutoParameters], Grids],
    seed: int,
    max_features: int | None,
) -> list[Grids]:
    """The auto kernel's grids. Sets with positions get them both with and without.

    A small collection can afford more trees. On very few features they would all be alike, so
    each then sees only some columns. No model gains from the level of signs.
    """
    n_values = max(int(sets.sizes.sum()) * sets.dimension, 1)
    if outcome.classes is None or len(outcome.classes) <= _FEW_CLASSES:
        n_values = max(n_values // 2, 1)  # bins weighted by the labels gain most from more trees
    n_trees = int(np.clip(_VALUES_TIMES_TREES // n_values, _FEWEST_TREES, _MOST_TREES))
    wanted = AutoParameters(
        n_pyramids=n_trees, n_levels=DEPTH + 1, seed=seed, max_features=max_features
    )
    if sets.sizes.sum() < _FEW_FEATURES:
        wanted = replace(wanted, n_columns=_COLUMNS_FOR_FEW)
    first = fit(wanted)
    if not sets.n_coordinates:
        return [first]
    return [first, fit(replace(wanted, use_positions=not first.n_coordinates))]


def candidates(
    every: list[tuple[Grids, Counts]], outcome: Outcome, sample: np.ndarray
) -> Iterator[Kernel]:
    """The first is the one to keep unless another is clearly better."""
    for grids, counts in every:
        suffix = ", using positions" if grids.n_coordinates else ""
        assert grids.pooling
        half = replace(grids.pooling, share=0.5, sharpness=1.0)
        yield BinnedKernel(HALF_POOLED + suffix, _with_pooling(grids, half), counts)
        yield BinnedKernel(AUTO + suffix, grids, counts)
        if grids.n_coordinates:
            continue
        binless = variant(grids, PRESENCE, _NO_BINS)
        yield BinnedKernel(
            MEANS_AND_DEVIATIONS, _with_pooling(binless, replace(half, share=1.0)), counts
        )
        for pooling in _of_means(grids.pooling, counts.moments_of(sample)):
            yield BinnedKernel(MEANS, _with_pooling(binless, pooling), counts)
        if not grids.weight_step:  # weights were counted as shares of their set
            yield BinnedKernel(COUNTS, variant(grids, COUNT, None), counts)
        if outcome.classes is None or len(outcome.classes) <= _MOST_CLASSES_WEIGHTED:
            yield LabelWeightedKernel(LABEL_WEIGHTED, grids, counts, outcome, sample)


def _with_pooling(grids: Grids, pooling: Pooling) -> Grids:
    parameters = replace(grids.parameters, pooling=pooling.share, normalize=True)
    return replace(grids, parameters=parameters, pooling=pooling)


def _of_means(pooling: Pooling, moments: np.ndarray) -> Iterator[Pooling]:
    """Much as the baseline: a wide and a narrow kernel on the means, plain and standardised."""
    means = np.hsplit(np.where(np.isnan(moments), pooling.usual, moments), 2)[0]
    gaps, spreads = means - np.hsplit(pooling.usual, 2)[0], means.std(axis=0)
    for gains in (np.ones(len(spreads)), 1 / np.where(spreads > 1e-3, spreads, 1)):
        length = np.median(np.sqrt(np.square(gaps * gains).sum(axis=1))) or 1
        scaled = np.append(gains * _MEANS_LENGTH / length, np.zeros(len(gains)))
        for sharpness in _MEANS_SHARPNESSES:
            yield replace(pooling, gains=scaled, share=1.0, sharpness=sharpness)
