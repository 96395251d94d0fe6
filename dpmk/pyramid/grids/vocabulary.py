"""Vocabulary-guided pyramids: nested bins from hierarchical k-means on a sample."""

import math
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids.forest import (
    LEAST_MEMBERS,
    MAX_BRANCHING,
    ForestGrids,
    draw_members,
    grow_trees,
    join_trees,
)
from dpmk.pyramid.grids.kmeans import grow_tree
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.grids.preparation import Preparation
from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.grids.scale import clipped_gaps, median_distance, round_to_8_bits, typical_point
from dpmk.pyramid.grids.trees import Points

N_DIAMETER_PAIRS = 2048
WEIGHT_DECAY = 6  # from the finest level to the top, weights fall by e to this power


@dataclass(frozen=True, kw_only=True)
class VocabularyParameters(KernelParameters):
    kind = "vocabulary"
    PYRAMIDS_ARE = "trees"

    branching: int = 5
    binarize: bool = False
    balance: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_whole("branching", "The branching", 2, MAX_BRANCHING)
        self._check_between("balance", 0, 1)
        if self.binarize and self.balance:
            raise InputError("`binarize` balances columns, as `balance` does. Drop one of them.")


@dataclass(frozen=True, eq=False, repr=False)
class VocabularyGrids(ForestGrids):
    """A feature x is the point (x - centre) * scales or, when binarizing, x > centre."""

    parameters: VocabularyParameters
    diameters: np.ndarray  # (L,) each level's median bin diameter, between points

    @classmethod
    def fit(
        cls,
        parameters: VocabularyParameters,
        preparation: Preparation,
        sample: Sample,
        n_threads: int,
    ) -> Self:
        rng = np.random.default_rng([parameters.seed, 0])
        centre, scales, points = _sample_points(parameters, sample, rng)
        shape = parameters.branching, parameters.n_levels - 1

        def draw() -> tuple[Points, np.ndarray]:
            return points, draw_members(len(points.exact), shape[0] ** shape[1], rng)

        first = grow_tree(points, members := draw()[1], *shape)
        # The trees are alike, so the first speaks for all.
        diameters = _median_diameters(points.exact, members, first.paths, rng)
        others = grow_trees(draw, parameters.n_pyramids - 1, *shape, n_threads)
        forest = join_trees(chain([first], others), parameters.n_pyramids)
        weights = np.array(parameters.weights or _weights_for(diameters))
        return cls(
            parameters, preparation, len(centre), weights, centre, scales, *forest, diameters
        )

    def _points(self, features: np.ndarray) -> Points:
        values = np.array(features, np.float64, order="C")
        if self.parameters.binarize:
            return Points.of(np.greater(values, self.centre, out=values))
        with np.errstate(over="ignore", invalid="ignore"):
            values -= self.centre
            values *= self.scales
        return Points.of(values)


def _sample_points(
    parameters: VocabularyParameters, sample: Sample, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Points]:
    """The centre, the scales, and the sample as points."""
    if parameters.binarize:
        centre = _fairest_cuts(sample, rng)
        bits = (sample.features > centre).astype(np.float64)
        return centre, np.ones_like(centre), Points.of(bits)
    unit = math.ldexp(1, math.frexp(round_to_8_bits(median_distance(sample, None, rng)))[1])
    scales = _balancing(sample, parameters.balance, rng) / unit
    values = clipped_gaps(sample, unit)
    values *= scales
    return typical_point(sample), scales, Points.of(values)


def _balancing(sample: Sample, power: float, rng: np.random.Generator) -> np.ndarray:
    """Factors that shrink wide columns, which would otherwise take all of a tree's few splits."""
    factors = np.ones(sample.features.shape[1])
    if power and len(sample.features):
        values = sample.draw(LEAST_MEMBERS, rng)
        spreads = np.ptp(np.quantile(values, [0.05, 0.95], axis=0, method="lower"), axis=0)
        if (varies := spreads > 0).any():
            ratios = (np.median(spreads[varies]) / spreads[varies]).clip(2.0**-40, 2.0**40)
            factors[varies] = [round_to_8_bits(ratio**power) for ratio in ratios]
    return factors


def _fairest_cuts(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """Each column's median, or just below it if the values equal to it belong with the larger."""
    if not len(sample.features):
        return typical_point(sample)
    values = sample.draw(LEAST_MEMBERS, rng)
    median = np.quantile(values, 0.5, axis=0, method="lower")
    more_below = (values < median).sum(axis=0) > (values > median).sum(axis=0)
    return np.where(more_below, np.nextafter(median, -np.inf), median)


def _median_diameters(
    points: np.ndarray, members: np.ndarray, paths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each level, finest first, the median distance between unequal points of one bin.

    A bin's largest distance would grow with the sample, and follow its outliers.
    """
    diameters = []
    for nodes in paths[::-1]:
        order = np.argsort(nodes, kind="stable")
        pairs = rng.permutation(np.flatnonzero(np.diff(nodes[order]) == 0))[:N_DIAMETER_PAIRS]
        gaps = points[members[order[pairs]]] - points[members[order[pairs + 1]]]
        lengths = np.linalg.norm(gaps[gaps.any(axis=1)], axis=1)
        diameters.append(round_to_8_bits(np.median(lengths)) if len(lengths) else 0.0)
    return np.maximum.accumulate(diameters)


def _weights_for(diameters: np.ndarray) -> list[float]:
    """exp(-diameter / sigma), with sigma a share of the diameters' range.

    In many dimensions bins shrink so slowly that 1 / diameter would make all levels alike.
    """
    span = diameters[-1] - diameters[0]
    places = (diameters - diameters[0]) / span if span else np.linspace(0, 1, len(diameters))
    return [round_to_8_bits(math.exp(-WEIGHT_DECAY * place)) for place in places]
