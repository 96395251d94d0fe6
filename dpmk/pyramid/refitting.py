"""Whether grids still suit a collection that has changed since they were chosen."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.errors import InputError
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.masses import COUNT
from dpmk.pyramid.grids.sample import SampleSize, draw_sample
from dpmk.pyramid.sets import Sets, as_sets
from dpmk.pyramid.signing.partitions import bin_features

_TRIAL = SampleSize(n_runs=32, least_sets_per_run=4, most_features=2**15)
_FEW_SETS, _GROWTH = 32, 4


def why_unfit(grids: Grids, sets: Sets, n_fitted: int | None) -> str | None:
    """None if they suit these sets. `n_fitted` is how many sets they were chosen from."""
    parameters, n_filled = grids.parameters, np.count_nonzero(sets.sizes)
    if not n_filled:
        return None
    has_statistics = parameters.rarity or parameters.pooling or parameters.standardize
    if has_statistics and n_fitted and n_fitted < _FEW_SETS and n_filled >= _GROWTH * n_fitted:
        return f"they were chosen from only {n_fitted} set(s)"
    if grids.SAMPLE_SIZE.n_runs > _TRIAL.n_runs:  # such grids take long to fit in earnest
        sample = draw_sample(sets, parameters.seed, parameters.max_features, _TRIAL)
        sets = as_sets([sample.features[a:b] for a, b in pairwise(offsets_of(sample.sizes))])
        parameters = replace(parameters, n_pyramids=1, mass=COUNT, rarity=0, pooling=0)
    fresh = fit_grids(parameters, sets)
    try:
        grids.check_sets(sets)
        return grids.misfit(fresh, partial(_keys, sets))
    except InputError:
        return "they cannot take these features"


def _keys(sets: Sets, grids: Grids) -> np.ndarray:
    binned = bin_features(grids, sets, range(len(sets)))
    return binned.keys[..., : len(binned.rows)]
