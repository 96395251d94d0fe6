"""Settling what an index stores for each set, or checking a request against what was settled."""

from dataclasses import dataclass

import numpy as np

from dpmk.checks import whole_number
from dpmk.errors import InputError
from dpmk.metric.applying import Metric
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids.auto import AutoGrids, AutoParameters
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.masses import ROOT
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.by_set import split
from dpmk.pyramid.signing.partitions import sign
from dpmk.search.codes import WORD_BITS, Projector
from dpmk.search.containment import draw_probe
from dpmk.storage.index import Recipe

DEFAULT_BITS, MAX_BITS = 16384, 2**16
_SAMPLE_RUNS, _SETS_PER_RUN, _FEATURES_PER_RUN = 24, 8, 2**13


@dataclass(frozen=True)
class RecipeOptions:
    """What the user asked for. None leaves it to the metric, an earlier build or the default."""

    kernel: KernelParameters | Grids | None
    metric: Metric | None
    n_bits: int | None

    def __post_init__(self) -> None:
        if whole_number(self.n_bits or 0, "The number of bits", 0, MAX_BITS) % WORD_BITS:
            raise InputError(f"The number of bits must be a multiple of {WORD_BITS}.")
        if self.metric and not self._allows(self.metric.grids):
            raise InputError("The metric decides the whole kernel. Drop the kernel's options.")

    def difference(self, recipe: Recipe) -> str | None:
        if not self._allows(recipe.grids):
            return "another kernel"
        if self.n_bits not in (None, recipe.n_bits):
            return f"{recipe.n_bits} bits"
        if self.metric and self.metric.record.digest != (recipe.metric and recipe.metric.digest):
            return "another metric" if recipe.metric else "no metric"
        return None

    def settle(self, sets: Sets, n_threads: int) -> Recipe:
        metric = self.metric
        kernel = metric.grids if metric else self.kernel or AutoParameters()
        grids = fit_grids(kernel, sets, n_threads=n_threads)
        if self.n_bits and not grids.parameters.normalize:
            raise InputError("No hash exists for an unnormalised kernel. Drop `n_bits`.")
        n_bits = DEFAULT_BITS * grids.parameters.normalize if self.n_bits is None else self.n_bits
        centre = _mean_projection(grids, n_bits, metric, sets) if n_bits else np.empty(0, "f4")
        if metric:
            return Recipe(grids, centre, metric.record)
        scores_parts = isinstance(grids, AutoGrids) and grids.parameters.mass == ROOT
        scores_parts &= grids.parameters.normalize
        return Recipe(grids, centre, None, draw_probe(grids, sets) if scores_parts else None)

    def _allows(self, grids: Grids) -> bool:
        return self.kernel in (None, grids, grids.parameters)


def _mean_projection(grids: Grids, n_bits: int, metric: Metric | None, sets: Sets) -> np.ndarray:
    """From short runs of sets all over the store, each of which costs about one chunk to read."""
    projector, projections = Projector(grids, n_bits, metric), []
    n_runs = -(-len(sets) // _SETS_PER_RUN)
    for run in np.unique(np.linspace(0, n_runs - 1, _SAMPLE_RUNS).astype(int)).tolist():
        start = run * _SETS_PER_RUN
        n_sets = np.sum(sets.sizes[start : start + _SETS_PER_RUN].cumsum() <= _FEATURES_PER_RUN)
        signatures = sign(grids, sets, range(start, start + max(int(n_sets), 1)))
        embeddings = metric.embed([signatures])[0] if metric else None
        projections.append(projector.project(split(signatures), embeddings))
    return np.vstack(projections).mean(axis=0)
