"""The registry of the kinds of grids."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids import auto, spatial, uniform, vocabulary
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.parameters import KernelParameters

KINDS: dict[type[KernelParameters], type[Grids]] = {
    uniform.DAPMKParameters: uniform.UniformGrids,
    uniform.PMKParameters: uniform.UniformGrids,
    vocabulary.VocabularyParameters: vocabulary.VocabularyGrids,
    spatial.SpatialParameters: spatial.SpatialGrids,
    auto.AutoParameters: auto.AutoGrids,
}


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
    """What a `kernel=` argument asks for: an estimator, its name, parameters, grids or None."""
    if isinstance(kernel, str):
        return parameters_class(kernel)()
    if kernel is None or isinstance(kernel, KernelParameters | Grids):
        return kernel or uniform.DAPMKParameters()
    if not hasattr(kernel, "request"):
        raise InputError(f"`kernel` must be one of dpmk's, such as 'auto', not {kernel!r}.")
    return kernel.request()
