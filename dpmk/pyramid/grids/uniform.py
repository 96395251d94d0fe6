"""Shifted uniform grids, on random projections (DAPMK) or on the features themselves (PMK)."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids import binning
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.blanks import without_blanks
from dpmk.pyramid.grids.parameters import KernelParameters, check_grid_size
from dpmk.pyramid.grids.preparation import Preparation
from dpmk.pyramid.grids.sample import Sample, SampleSize
from dpmk.pyramid.grids.scale import choose_side, clipped_gaps, typical_point

MAX_COMPONENTS = 10_000
_MOST_SIDE_RATIO = 2.0


@dataclass(frozen=True, kw_only=True)
class PMKParameters(KernelParameters):
    kind = "pmk"
    PYRAMIDS_ARE = "shifts"
    FEWEST_PYRAMIDS = 0  # which is one unshifted grid

    finest_side: float | str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if (side := self.finest_side) != "auto":
            if not isinstance(side, numbers.Real) or not 1e-290 < float(side) < 1e290:
                raise InputError(
                    f"The finest side must be 'auto' or a positive number, not {side!r}."
                )
            self._set("finest_side", float(side))


@dataclass(frozen=True, kw_only=True)
class DAPMKParameters(PMKParameters):
    kind = "dapmk"
    PYRAMIDS_ARE = "projections"
    FEWEST_PYRAMIDS = 1

    n_components: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_whole("n_components", "The number of components", 1, MAX_COMPONENTS)


@dataclass(frozen=True, eq=False, repr=False)
class UniformGrids(Grids):
    """Level i of pyramid h puts x in floor((P[h] @ (x - centre) + shifts[h]) / (side * 2**i))."""

    SAMPLE_SIZE: ClassVar[SampleSize] = SampleSize(n_runs=12)

    centre: np.ndarray  # (d,)
    projections: np.ndarray | None  # (H, k, d), or None for PMK
    shifts: np.ndarray  # (H, k)
    finest_side: float

    @classmethod
    def fit(
        cls, parameters: PMKParameters, preparation: Preparation, sample: Sample, n_threads: int
    ) -> Self:
        rng = np.random.default_rng([parameters.seed, 0])
        d, n_levels = sample.features.shape[1], parameters.n_levels
        projections, k = None, getattr(parameters, "n_components", 1)
        check_grid_size(parameters.n_pyramids * k * d, "Use fewer projections or components.")
        if isinstance(parameters, DAPMKParameters):
            projections = rng.standard_normal((parameters.n_pyramids, k, d))
        if parameters.n_pyramids:
            shape = (parameters.n_pyramids, d) if projections is None else projections.shape[:2]
            # A random offset for each pyramid, so that no edge splits two close features in all
            # of them. It spans a bin of level L - 2, the coarsest grid: the top is a single bin.
            shifts = rng.random(shape) * 2.0 ** (n_levels - 2)
            centre = typical_point(sample)
        else:
            shifts, centre = np.zeros((1, d)), np.zeros(d)
        weights = np.array(parameters.weights or 0.5 ** np.arange(n_levels))

        def finest_keys(sample: Sample, side: float) -> np.ndarray:
            first = None if projections is None else projections[:1]
            binner = binning.make_binner(centre, first, shifts[:1] * side, side)
            keys, bad_row = binning.bin_keys(binner, sample.features, n_levels=1)
            if bad_row != binning.ALL_BINNED:  # an outlier must not hide how the rest match
                keys, _ = binning.bin_keys(binner, clipped_gaps(sample, side) + centre, n_levels=1)
            return keys[0, 0]

        side = parameters.finest_side
        if isinstance(side, str):
            side = choose_side(sample, projections, finest_keys, rng)
            if (rest := without_blanks(sample)) is not sample:
                wider = choose_side(rest, projections, finest_keys, rng)
                side = wider if wider >= 2 * side else side
        return cls(parameters, preparation, d, weights, centre, projections, shifts * side, side)

    def bin_keys(self, features: np.ndarray) -> tuple[np.ndarray, int]:
        return binning.bin_keys(self._binner, features, self.n_levels - 1)

    def misfit(self, fresh: Self, keys_under: Callable[[Grids], np.ndarray]) -> str | None:
        ratios, old, new = self.finest_side / fresh.finest_side, self.preparation, fresh.preparation
        if old.deviation is not None and new.deviation is not None and not old.unit_length:
            ratios = ratios * old.deviation / new.deviation
        if (ratio := 2 ** np.median(abs(np.log2(ratios)))) <= _MOST_SIDE_RATIO:
            return None
        fault = "wide" if np.median(ratios) > 1 else "narrow"
        return f"their bins are {ratio:,.1f} times too {fault}"

    @cached_property
    def _binner(self) -> binning.Binner:
        return binning.make_binner(self.centre, self.projections, self.shifts, self.finest_side)
