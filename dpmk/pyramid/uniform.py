"""Shifted uniform grids, on random projections (DAPMK) or on the features themselves (PMK)."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from dpmk.pyramid import binning
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.parameters import KernelParameters
from dpmk.pyramid.preparation import Preparation
from dpmk.pyramid.sample import Sample
from dpmk.pyramid.scale import choose_side, reined_in, typical_point


@dataclass(frozen=True, eq=False, repr=False)
class UniformGrids(Grids):
    """Level i of pyramid h puts x in floor((P[h] @ (x - centre) + shifts[h]) / (side * 2**i))."""

    SAMPLE_RUNS: ClassVar[int] = 12

    centre: np.ndarray  # (d,)
    projections: np.ndarray | None  # (H, k, d), or None for PMK
    shifts: np.ndarray  # (H, k)
    finest_side: float

    @classmethod
    def fit(cls, parameters: KernelParameters, preparation: Preparation, sample: Sample) -> Self:
        rng = np.random.default_rng([parameters.seed, 0])
        d, n_levels = sample.features.shape[1], parameters.n_levels
        projections = None
        if parameters.kind == "dapmk":
            projections = rng.standard_normal((parameters.n_pyramids, parameters.n_components, d))
        if parameters.n_pyramids:
            shape = (parameters.n_pyramids, d) if projections is None else projections.shape[:2]
            # Level L - 1 is a single bin, so the coarsest grid is level L - 2.
            shifts = rng.random(shape) * 2.0 ** (n_levels - 2)
            centre = typical_point(sample)
        else:
            shifts, centre = np.zeros((1, d)), np.zeros(d)
        weights = np.array(parameters.weights or 0.5 ** np.arange(n_levels))

        def finest_keys(side: float) -> np.ndarray:
            first = None if projections is None else projections[:1]
            binner = binning.make_binner(centre, first, shifts[:1] * side, side)
            keys, bad_row = binning.bin_keys(binner, sample.features, n_levels=1)
            if bad_row != binning.ALL_BINNED:  # an outlier must not hide how the rest match
                keys, _ = binning.bin_keys(binner, reined_in(sample, side) + centre, n_levels=1)
            return keys[0, 0]

        side = parameters.finest_side
        if isinstance(side, str):
            side = choose_side(sample, projections, finest_keys, rng)
        return cls(parameters, preparation, d, weights, centre, projections, shifts * side, side)

    def bin_keys(self, features: np.ndarray) -> tuple[np.ndarray, int]:
        return binning.bin_keys(self._binner, features, self.n_levels - 1)

    @cached_property
    def _binner(self) -> binning.Binner:
        return binning.make_binner(self.centre, self.projections, self.shifts, self.finest_side)
