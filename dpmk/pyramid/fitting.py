"""From parameters and sets to grids."""

from dataclasses import replace
from typing import Any

from dpmk.errors import InputError
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.parameters import MAX_GRID_VALUES, KernelParameters
from dpmk.pyramid.preparation import Preparation
from dpmk.pyramid.sample import draw_sample
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.uniform import UniformGrids

RUNS_TO_STANDARDIZE = 96  # columns' statistics need more sets than a scale does


def grids_class(kind: str) -> type[Grids]:
    if kind == "vocabulary":
        from dpmk.pyramid.vocabulary import VocabularyGrids

        return VocabularyGrids
    return UniformGrids


def request_of(kernel: Any) -> KernelParameters | Grids:
    """What a `kernel=` argument asks for: it may be an estimator, parameters, grids or None."""
    if kernel is None or isinstance(kernel, KernelParameters | Grids):
        return kernel or KernelParameters()
    if not hasattr(kernel, "request"):
        raise InputError(f"`kernel` must be one of dpmk's, such as dpmk.DAPMK(), not {kernel!r}.")
    return kernel.request()


def fit_grids(parameters: KernelParameters | Grids, sets: Sets) -> Grids:
    """Choose grids from a seeded sample of the sets. Given grids are kept."""
    if isinstance(parameters, Grids):
        return parameters
    if not len(sets) or not sets.dimension:
        raise InputError("There are no features from which to choose the grids.")
    directions = parameters.n_components if parameters.kind == "dapmk" else 1
    if parameters.n_pyramids * directions * sets.dimension > MAX_GRID_VALUES:
        raise InputError(
            f"The grids would hold over {MAX_GRID_VALUES:,} values. Use fewer projections or "
            "components."
        )
    kind = grids_class(parameters.kind)
    n_runs = max(kind.SAMPLE_RUNS, RUNS_TO_STANDARDIZE if parameters.standardize else 0)
    sample = draw_sample(sets, parameters.seed, parameters.max_features, n_runs)
    preparation = Preparation.fit(parameters, sample.features)
    prepared = replace(sample, features=preparation.apply(sample.features))
    return kind.fit(parameters, preparation, prepared)
