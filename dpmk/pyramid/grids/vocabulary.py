"""Vocabulary-guided pyramids: nested bins from hierarchical k-means on a sample."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import ClassVar, Self

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kmeans import Tree, grow_tree
from dpmk.pyramid.grids.parameters import KernelParameters, check_grid_size
from dpmk.pyramid.grids.preparation import Preparation
from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.grids.scale import clipped_gaps, median_distance, round_to_8_bits, typical_point
from dpmk.pyramid.grids.trees import Points, descend, padded
from dpmk.pyramid.native.jit import read_only

MAX_BRANCHING = 1024
MEMBERS_PER_LEAF = 8
LEAST_MEMBERS = 2**12
MOST_MEMBERS = 2**17
N_DIAMETER_PAIRS = 2048
WEIGHT_DECAY = 6  # from the finest level to the top, weights fall by e to this power
LARGEST_LENGTH = 1e150  # past it, squared distances overflow
_VALUES_AT_ONCE = 2**19  # enough that a tree in the cache serves many features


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
        if not isinstance(self.balance, numbers.Real) or not 0 <= float(self.balance) <= 1:
            raise InputError(f"The balance must be a number from 0 to 1, not {self.balance!r}.")
        self._set("balance", float(self.balance))
        if self.binarize and self.balance:
            raise InputError("`binarize` balances columns, as `balance` does. Drop one of them.")


@dataclass(frozen=True, eq=False, repr=False)
class VocabularyGrids(Grids):
    """Each pyramid is a tree, down which a point goes from each node to its nearest child.

    A feature x is the point (x - centre) * scales or, when binarizing, x > centre. The root is the
    top level. A node without children is also the bin at all finer levels.
    """

    SAMPLE_RUNS: ClassVar[int] = 256

    parameters: VocabularyParameters
    centre: np.ndarray  # (d,)
    scales: np.ndarray  # (d,)
    centres: np.ndarray  # (nodes, d) float32, tree after tree
    children: np.ndarray  # (nodes, 2): the first child, and how many there are
    roots: np.ndarray  # (H,)
    diameters: np.ndarray  # (L,) each level's median bin diameter, between points

    @classmethod
    def fit(
        cls, parameters: VocabularyParameters, preparation: Preparation, sample: Sample
    ) -> Self:
        rng = np.random.default_rng([parameters.seed, 0])
        centre, scales, points = _sample_points(parameters, sample, rng)
        members, first = _grow(parameters, points, rng)
        n_values = parameters.n_pyramids * (first.centres.size + first.children.size)
        check_grid_size(n_values, "Use fewer trees or levels, or less branching.")
        # The trees are alike, so the first speaks for all.
        diameters = _median_diameters(points.exact, members, first.paths, rng)
        others = (_grow(parameters, points, rng)[1] for _ in range(parameters.n_pyramids - 1))
        forest = _join(chain([first], others))
        weights = np.array(parameters.weights or _weights_for(diameters))
        return cls(
            parameters, preparation, len(centre), weights, centre, scales, *forest, diameters
        )

    def bin_keys(self, features: np.ndarray) -> tuple[np.ndarray, int]:
        keys = np.empty((self.n_pyramids, self.n_levels - 1, len(features)), np.uint64)
        step = max(_VALUES_AT_ONCE // max(self.dimension, 16), 64)
        for start in range(0, len(features), step):
            points = self._points(features[start : start + step])
            if not (fits := points.lengths < LARGEST_LENGTH).all():
                return keys, start + int(np.argmin(fits))
            rows = np.arange(len(fits))
            for tree, root in enumerate(self.roots):
                nodes = np.full(len(rows), root)
                for level in reversed(range(self.n_levels - 1)):
                    descend(points, rows, *self._forest, nodes)
                    keys[tree, level, start : start + step] = nodes
        return keys, -1

    def _points(self, features: np.ndarray) -> Points:
        values = features.astype(np.float64, order="C")
        if self.parameters.binarize:
            return Points.of(np.greater(values, self.centre, out=values))
        with np.errstate(over="ignore", invalid="ignore"):
            values -= self.centre
            values *= self.scales
        return Points.of(values)

    @cached_property
    def _forest(self) -> tuple[np.ndarray, np.ndarray]:
        return read_only(padded(self.centres)), read_only(self.children)


def _grow(
    parameters: VocabularyParameters, points: Points, rng: np.random.Generator
) -> tuple[np.ndarray, Tree]:
    """A fresh draw from the points, and a tree on it."""
    branching, depth, n_points = parameters.branching, parameters.n_levels - 1, len(points.exact)
    wanted = max(MEMBERS_PER_LEAF * branching**depth, LEAST_MEMBERS)
    members = rng.choice(n_points, min(wanted, MOST_MEMBERS, n_points), replace=False)
    return members, grow_tree(points, members, branching, depth)


def _join(trees: Iterable[Tree]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The trees' centres and children end to end, and their roots."""
    centres, children, roots = [], [], [0]
    for tree in trees:
        centres.append(tree.centres)
        children.append(tree.children + np.array([roots[-1], 0]))
        roots.append(roots[-1] + len(tree.centres))
    return np.concatenate(centres), np.concatenate(children), np.array(roots[:-1])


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
