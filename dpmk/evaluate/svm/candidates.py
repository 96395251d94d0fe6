"""The kernels among which `cross_validate_svm` and `train_svm` choose for a collection of sets."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dpmk.evaluate.svm.binned import BinnedKernel, Counts, LabelWeightedKernel, variant
from dpmk.evaluate.svm.kernels import Kernel
from dpmk.evaluate.svm.outcome import Outcome
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids.auto import DEPTH, AutoParameters
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.masses import COUNT
from dpmk.pyramid.sets import Sets

HALF_POOLED, AUTO, POOLED, COUNTS = "half pooled", "auto", "pooled", "counts"
LABEL_WEIGHTED = "bins weighted by the labels"

_POOLED_SHARES = {HALF_POOLED: 1 / 2, POOLED: 15 / 16}
_MOST_CLASSES_WEIGHTED = 32
_FEW_FEATURES, _COLUMNS_FOR_FEW = 2**13, 16
_FEWEST_TREES, _MOST_TREES, _VALUES_TIMES_TREES = 10, 40, 2**29


def binnings(
    sets: Sets, among: np.ndarray | None, seed: int, max_features: int | None
) -> list[Grids]:
    """The auto kernel's grids. Sets with positions get them both with and without.

    A small collection can afford more trees. On very few features they would all be alike, so
    each then sees only some columns. No model gains from the level of signs.
    """
    n_values = max(int(sets.sizes.sum()) * sets.dimension, 1)
    n_trees = int(np.clip(_VALUES_TIMES_TREES // n_values, _FEWEST_TREES, _MOST_TREES))
    wanted = AutoParameters(
        n_pyramids=n_trees, n_levels=DEPTH + 1, seed=seed, max_features=max_features
    )
    if sets.sizes.sum() < _FEW_FEATURES:
        wanted = replace(wanted, n_columns=_COLUMNS_FOR_FEW)
    first = fit_grids(wanted, sets, among)
    if not sets.n_coordinates:
        return [first]
    return [first, fit_grids(replace(wanted, use_positions=not first.n_coordinates), sets, among)]


def candidates(
    every: list[tuple[Grids, Counts]], outcome: Outcome, sample: np.ndarray
) -> Iterator[Kernel]:
    """The first is the one to keep unless another is clearly better."""
    for grids, counts in every:
        suffix = ", with positions" if grids.n_coordinates else ""
        assert grids.pooling
        yield BinnedKernel(HALF_POOLED + suffix, _pooled(grids, HALF_POOLED), counts)
        yield BinnedKernel(AUTO + suffix, grids, counts)
        if grids.n_coordinates:
            continue
        yield BinnedKernel(POOLED, _pooled(grids, POOLED), counts)
        yield BinnedKernel(COUNTS, variant(grids, COUNT, None), counts)
        if outcome.classes is None or len(outcome.classes) <= _MOST_CLASSES_WEIGHTED:
            yield LabelWeightedKernel(LABEL_WEIGHTED, grids, counts, outcome, sample)


def _pooled(grids: Grids, name: str) -> Grids:
    assert grids.pooling
    share = _POOLED_SHARES[name]
    pooling = replace(grids.pooling, share=share, is_sharp=True)
    return replace(grids, parameters=replace(grids.parameters, pooling=share), pooling=pooling)
