"""The registry of the kinds of grids, and the way from a user's choice to fitted grids."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids import uniform, vocabulary
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.grids.preparation import Preparation
from dpmk.pyramid.grids.sample import draw_sample
from dpmk.pyramid.sets import Sets

KINDS: dict[type[KernelParameters], type[Grids]] = {
    uniform.DAPMKParameters: uniform.UniformGrids,
    uniform.PMKParameters: uniform.UniformGrids,
    vocabulary.VocabularyParameters: vocabulary.VocabularyGrids,
}

RUNS_TO_STANDARDIZE = 96  # columns' statistics need more sets than a scale does


def parameters_class(kind: str) -> type[KernelParameters]:
    by_name = {parameters.kind: parameters for parameters in KINDS}
    if kind not in by_name:
        raise InputError(f"The kernel must be one of {', '.join(by_name)}, not {kind!r}.")
    return by_name[kind]


def parameters_from(record: Mapping[str, Any]) -> KernelParameters:
    return parameters_class(record["kind"]).from_record(record)


def grids_from(arrays: Mapping[str, np.ndarray], attributes: Mapping[str, Any]) -> Grids:
    parameters = parameters_from(attributes["parameters"])
    return KINDS[type(parameters)].from_parts(parameters, {**attributes, **arrays})


def request_of(kernel: Any) -> KernelParameters | Grids:
    """What a `kernel=` argument asks for: it may be an estimator, parameters, grids or None."""
    if kernel is None or isinstance(kernel, KernelParameters | Grids):
        return kernel or uniform.DAPMKParameters()
    if not hasattr(kernel, "request"):
        raise InputError(f"`kernel` must be one of dpmk's, such as dpmk.DAPMK(), not {kernel!r}.")
    return kernel.request()


def fit_grids(kernel: Any, sets: Sets) -> Grids:
    """Choose grids from a seeded sample of the sets, or keep given ones. Both must suit them."""
    request = request_of(kernel)
    if not len(sets):
        raise InputError("There are no sets to fit.")
    grids = request if isinstance(request, Grids) else _fit(request, sets)
    grids.check_sets(sets)
    return grids


def _fit(parameters: KernelParameters, sets: Sets) -> Grids:
    if not sets.dimension:
        raise InputError("There are no features from which to choose the grids.")
    kind = KINDS[type(parameters)]
    n_runs = max(kind.SAMPLE_RUNS, RUNS_TO_STANDARDIZE if parameters.standardize else 0)
    sample = draw_sample(sets, parameters.seed, parameters.max_features, n_runs)
    preparation = Preparation.fit(parameters, sample.features)
    prepared = replace(sample, features=preparation.apply(sample.features))
    return kind.fit(parameters, preparation, prepared)
