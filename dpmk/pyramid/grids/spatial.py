"""The spatial pyramid of Lazebnik, Schmid and Ponce: words, counted in ever finer cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.grids.forest import (
    MAX_BRANCHING,
    ForestGrids,
    draw_members,
    grow_trees,
    join_trees,
)
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.grids.preparation import Preparation
from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.grids.scaled_points import PointMaker
from dpmk.pyramid.grids.scaling import choose_scaling
from dpmk.pyramid.grids.trees import AnyPoints
from dpmk.pyramid.sets import carried_by

MAX_LEVELS = 12


@dataclass(frozen=True, kw_only=True)
class SpatialParameters(KernelParameters):
    """`n_levels` counts the grids of cells, the first of which is the whole set."""

    kind = "spatial"
    PYRAMIDS_ARE = "vocabularies"

    n_pyramids: int = 4
    n_levels: int = 3
    n_words: int = 200

    def __post_init__(self) -> None:
        self._check_whole("n_levels", "The number of levels", 1, MAX_LEVELS)
        super().__post_init__()
        self._check_whole("n_words", "The number of words", 2, MAX_BRANCHING)


@dataclass(frozen=True, eq=False, repr=False)
class SpatialGrids(ForestGrids):
    """A bin is a word and a cell. Each finer level halves the cells along every axis.

    Features of different words never match, so the top level has no weight.
    """

    USES_POSITIONS = True

    parameters: SpatialParameters
    n_axes: int

    @classmethod
    def fit(
        cls, parameters: SpatialParameters, preparation: Preparation, sample: Sample, n_threads: int
    ) -> Self:
        if not (n_axes := carried_by(sample.features)[0]):
            raise InputError(
                "The spatial kernel needs a position for each feature, and these have none. "
                "Images get them from `ingest_files`; other sets from its `positions`."
            )
        rng, n_words = np.random.default_rng([parameters.seed, 0]), parameters.n_words
        centre, scales = choose_scaling(sample, rng)
        maker, features = PointMaker(centre, scales), sample.features
        n_trees = parameters.n_pyramids
        points = maker.points(features, maker.bytes_suffice(features))

        def draw() -> tuple[AnyPoints, np.ndarray]:
            return points, draw_members(len(features), n_words, rng)

        forest = join_trees(grow_trees(draw, n_trees, n_words, 1, n_threads), n_trees)
        weights = np.append(parameters.weights or 0.5 ** np.arange(parameters.n_levels), 0)
        return cls(parameters, preparation, len(centre), weights, centre, scales, *forest, n_axes)

    @property
    def n_coordinates(self) -> int:
        return self.n_axes

    @property
    def depth(self) -> int:
        return 1

    def _points(self, features: np.ndarray) -> AnyPoints:
        return PointMaker(self.centre, self.scales).points(features, self.is_in_bytes)

    def _split_leaves(
        self, features: np.ndarray, points: AnyPoints, keys: np.ndarray, start: int
    ) -> None:
        found, places = keys[..., start : start + len(features)], extras_of(features)["positions"]
        for level, side in enumerate(2 ** np.arange(self.parameters.n_levels - 1, 0, -1)):
            cells = np.minimum(places * side, side - 1).astype(np.int64)
            numbers = cells @ side ** np.arange(self.n_axes)
            found[:, level] = found[:, -1] * side**self.n_axes + numbers
