"""The grids that need no tuning: wide trees, on columns and positions that they scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.grids.forest import (
    LEAST_MEMBERS,
    ForestGrids,
    draw_members,
    grow_trees,
    join_trees,
)
from dpmk.pyramid.grids.masses import ROOT
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.grids.preparation import Preparation
from dpmk.pyramid.grids.sample import MOST_VALUES, Sample, SampleSize
from dpmk.pyramid.grids.scale import round_to_8_bits
from dpmk.pyramid.grids.scaled_points import NO_PLACES, PointMaker
from dpmk.pyramid.grids.scaling import choose_scaling, scaled
from dpmk.pyramid.grids.trees import AnyPoints, Points
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import compiled, read_only

BRANCHING, DEPTH = 16, 3
SIGN_COLUMNS = 6
LEVEL_VALUES = (1 / 8, 1 / 2, 1 / 4, 1 / 16, 1 / 16)  # the signs, the tree's levels, and the top
POSITIONS_SHARE = 1 / 3  # of the points' variance
_CELLS_A_SIDE = 3
_LEAST_EXPLAINED = 0.002
_LEAST_AGREEMENT = 0.5
_ROWS_FOR_SPREADS = 2**14


@dataclass(frozen=True, kw_only=True)
class AutoParameters(KernelParameters):
    """With four levels, the leaves are not split by signs."""

    kind = "auto"
    PYRAMIDS_ARE = "trees"

    n_levels: int = len(LEVEL_VALUES)
    mass: str = ROOT
    rarity: float = 3.0
    pooling: float | str = "auto"
    use_positions: bool | None = None
    n_columns: int | None = None
    """Grow each tree on this many random columns."""

    def __post_init__(self) -> None:
        self._check_whole("n_levels", "The number of levels", DEPTH + 1, DEPTH + 2)
        super().__post_init__()
        if self.n_columns is not None:
            self._check_whole("n_columns", "The number of columns", 1, 2**31 - 1)
        if self.use_positions not in (None, True, False):
            raise InputError("`use_positions` must be True, False or None.")
        self._set("use_positions", None if self.use_positions is None else bool(self.use_positions))


@dataclass(frozen=True, eq=False, repr=False)
class AutoGrids(ForestGrids):
    """A feature's point is its scaled columns and, perhaps, its place in its set.

    The finest level splits each leaf by the side of its centre on which a few columns lie. That
    tells a near copy of a feature from one that is merely of its kind.
    """

    SAMPLE_SIZE: ClassVar[SampleSize] = SampleSize(256, least_sets_per_run=4, most_features=2**18)
    USES_POSITIONS = True

    sign_columns: np.ndarray  # (H, up to SIGN_COLUMNS)
    place_scales: np.ndarray  # (coordinates,), empty where positions play no part

    @classmethod
    def fit(
        cls, parameters: AutoParameters, preparation: Preparation, sample: Sample, n_threads: int
    ) -> Self:
        rng, n_trees = np.random.default_rng([parameters.seed, 0]), parameters.n_pyramids
        centre, scales = choose_scaling(sample, rng)
        place_scales = _choose_place_scales(parameters.use_positions, sample, centre, scales, rng)
        if len(sample.sizes):  # or a few large sets would get most of the bins
            sample = sample.thinned(int(2 * np.median(sample.sizes)), rng)
        maker, features = PointMaker(centre, scales, place_scales), sample.features
        in_bytes = not parameters.n_columns and maker.bytes_suffice(features)
        rounded = maker.points(features, in_bytes) if in_bytes else None

        def draw() -> tuple[AnyPoints, np.ndarray]:
            members = draw_members(len(features), BRANCHING**DEPTH, rng)
            members = members[: max(MOST_VALUES // len(centre), LEAST_MEMBERS)]
            if rounded:
                return rounded, members
            values = maker.values(features[members])
            if parameters.n_columns:  # a column in which all centres are alike decides nothing
                values[:, rng.permutation(len(centre))[parameters.n_columns :]] = 0
            return Points.of(values), np.arange(len(members))

        trees = grow_trees(draw, n_trees, BRANCHING, DEPTH, n_threads)
        forest, width = join_trees(trees, n_trees, np.float16), len(centre) + len(place_scales)
        signs = np.array([rng.permutation(width)[:SIGN_COLUMNS] for _ in range(n_trees)])
        values = LEVEL_VALUES[-parameters.n_levels :]
        weights = np.array(parameters.weights or np.cumsum(values[::-1])[::-1])
        own = centre, scales, *forest, signs, place_scales
        return cls(parameters, preparation, len(centre), weights, *own)

    @property
    def n_coordinates(self) -> int:
        return len(self.place_scales)

    @property
    def depth(self) -> int:
        return DEPTH

    def column_scaling(
        self, sample: Sample, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.centre, self.scales

    def _points(self, features: np.ndarray) -> AnyPoints:
        maker = PointMaker(self.centre, self.scales, self.place_scales)
        return maker.points(features, self.is_in_bytes)

    def _split_leaves(
        self, features: np.ndarray, points: AnyPoints, keys: np.ndarray, start: int
    ) -> None:
        if self.n_levels > DEPTH + 1:
            values = points.exact if isinstance(points, Points) else points.rough
            _add_signs(values, read_only(self.sign_columns), self._sign_edges, keys, start)

    @cached_property
    def _sign_edges(self) -> np.ndarray:
        """Each node's centre in its tree's sign columns."""
        columns = self.sign_columns.repeat(np.diff(self.roots, append=len(self.centres)), axis=0)
        edges = np.take_along_axis(self.centres, columns, axis=1)
        return edges if self.is_in_bytes else edges.astype(np.float32)


@compiled
def _add_signs(
    values: np.ndarray, columns: np.ndarray, edges: np.ndarray, keys: np.ndarray, start: int
) -> None:
    last = len(values) - 1
    for row in range(len(values)):
        for tree in range(len(columns)):
            leaf, signs = simd.scalar(keys, (tree, 1, start + row)), 0
            simd.prefetch(edges, (simd.scalar(keys, (tree, 1, start + min(row + 2, last))), 0))
            for bit in range(SIGN_COLUMNS):
                if bit == columns.shape[1]:  # a loop of a fixed length is unrolled
                    break
                value = simd.scalar(values, (row, simd.scalar(columns, (tree, bit))))
                signs |= (value > simd.scalar(edges, (leaf, bit))) << bit
            keys[tree, 0, np.uint64(start + row)] = leaf << SIGN_COLUMNS | signs


def _choose_place_scales(
    is_wanted: bool | None,
    sample: Sample,
    centre: np.ndarray,
    scales: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    places = extras_of(sample.features).get("positions")
    if is_wanted and places is None:
        raise InputError("The features have no positions. Drop `use_positions`.")
    if places is None or is_wanted is False:
        return NO_PLACES
    rows = sample.rows(_ROWS_FOR_SPREADS, rng)
    points, places = scaled(sample.features[rows], centre, scales), places[rows]
    variance, of_places = points.var(axis=0).sum(), places.var(axis=0).sum()
    if not is_wanted and variance and not _places_matter(points, places, sample.owners[rows]):
        return NO_PLACES
    ratio = POSITIONS_SHARE / (1 - POSITIONS_SHARE) * (variance or 1) / (of_places or 1)
    return np.full(places.shape[1], round_to_8_bits(min(ratio**0.5, 1e4)))


def _places_matter(points: np.ndarray, places: np.ndarray, owners: np.ndarray) -> bool:
    """Whether the same features lie in the same places from set to set, as in photographs.

    In a slide they do not, and matching only nearby features would throw matches away.
    """
    cells = np.minimum(places * _CELLS_A_SIDE, _CELLS_A_SIDE - 1).astype(np.int64)
    cells = cells @ _CELLS_A_SIDE ** np.arange(places.shape[1])
    profiles = np.zeros((2, cells.max() + 1, points.shape[1]))
    for half, profile in enumerate(profiles):
        if not (is_own := owners % 2 == half).any():
            return False
        mean = points[is_own].mean(axis=0)
        for cell in np.unique(cells[is_own]):
            inside = points[is_own & (cells == cell)]
            profile[cell] = (inside.mean(axis=0) - mean) * (len(inside) / is_own.sum()) ** 0.5
    shared = (profiles[0] * profiles[1]).sum()
    is_consistent = shared > _LEAST_AGREEMENT * np.square(profiles).sum() / 2
    return bool(is_consistent and shared > _LEAST_EXPLAINED * points.var(axis=0).sum())
