"""What all grids share whose pyramids are trees from hierarchical k-means."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kmeans import Tree
from dpmk.pyramid.grids.parameters import check_grid_size
from dpmk.pyramid.grids.sample import SampleSize
from dpmk.pyramid.grids.trees import Points, descend, padded
from dpmk.pyramid.native.jit import read_only

MAX_BRANCHING = 1024
MEMBERS_PER_LEAF = 8
LEAST_MEMBERS = 2**12
MOST_MEMBERS = 2**17
LARGEST_LENGTH = 1e150  # past it, squared distances overflow
_MOST_LEAF_RATIO = 3.0
_VALUES_AT_ONCE = 2**19  # enough that a tree in the cache serves many features


@dataclass(frozen=True, eq=False, repr=False)
class ForestGrids(Grids):
    """Each pyramid is a tree, down which a point goes from each node to its nearest child.

    The root is the top level. A node without children is also the bin at the tree's finer levels.
    Any levels below the tree's split its leaves in some other way.
    """

    SAMPLE_SIZE: ClassVar[SampleSize] = SampleSize(n_runs=256)

    centre: np.ndarray  # (d,)
    scales: np.ndarray  # (d,)
    centres: np.ndarray  # (nodes, d), tree after tree
    children: np.ndarray  # (nodes, 2): the first child, and how many there are
    roots: np.ndarray  # (H,)

    @abstractmethod
    def _points(self, features: np.ndarray) -> np.ndarray:
        """What goes down the trees for each feature, in float64."""

    @property
    def depth(self) -> int:
        return self.n_levels - 1

    def most_entries(self, sizes: np.ndarray) -> np.ndarray:
        most = super().most_entries(sizes)
        n_nodes = len(self.centres) * self.depth  # a node without children serves several levels
        return np.minimum(most, n_nodes) if self.depth == self.n_levels - 1 else most

    def _split_leaves(
        self, features: np.ndarray, points: Points, tree: int, leaves: np.ndarray
    ) -> list[np.ndarray]:
        """The keys of the levels below a tree's, finest first."""
        return []

    def bin_keys(self, features: np.ndarray) -> tuple[np.ndarray, int]:
        keys = np.empty((self.n_pyramids, self.n_levels - 1, len(features)), np.uint64)
        step = max(_VALUES_AT_ONCE // max(self.dimension, 16), 64)
        for start in range(0, len(features), step):
            some, found = features[start : start + step], keys[..., start : start + step]
            points = Points.of(self._points(some))
            if not (fits := points.lengths < LARGEST_LENGTH).all():
                return keys, start + int(np.argmin(fits))
            rows = np.arange(len(fits))
            for tree, root in enumerate(self.roots):
                nodes = np.full(len(rows), root)
                for depth in range(1, self.depth + 1):
                    descend(points, rows, *self._forest, nodes)
                    found[tree, -depth] = nodes
                for level, finer in enumerate(self._split_leaves(some, points, tree, nodes)):
                    found[tree, level] = finer
        return keys, -1

    def misfit(self, fresh: Self, keys_under: Callable[[Grids], np.ndarray]) -> str | None:
        if not self.depth:
            return None
        own, new = (_n_in_use(keys_under(grids)[0, -self.depth]) for grids in (self, fresh))
        if new <= _MOST_LEAF_RATIO * own:
            return None
        return f"their trees tell {own:,.0f} kinds of features apart, and new ones {new:,.0f}"

    @cached_property
    def _forest(self) -> tuple[np.ndarray, np.ndarray]:
        return read_only(padded(self.centres)), read_only(self.children)


def _n_in_use(leaves: np.ndarray) -> float:
    """As many equally full leaves would have the same entropy."""
    shares = np.unique(leaves, return_counts=True)[1] / len(leaves)
    return float(np.exp(-shares @ np.log(shares)))


def draw_members(n_points: int, n_leaves: int, rng: np.random.Generator) -> np.ndarray:
    """A fresh draw of the points on which to grow a tree."""
    wanted = max(MEMBERS_PER_LEAF * n_leaves, LEAST_MEMBERS)
    return rng.choice(n_points, min(wanted, MOST_MEMBERS, n_points), replace=False)


def join_trees(
    trees: Iterable[Tree], n_trees: int, dtype: type = np.float32
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The trees' centres and children end to end, and their roots."""
    centres: list[np.ndarray] = []
    children, roots = [], [0]
    for tree in trees:
        if not centres:  # the trees are alike, so the first speaks for all
            n_values = n_trees * (tree.centres.size + tree.children.size)
            check_grid_size(n_values, "Use fewer trees or levels, or less branching.")
        centres.append(tree.centres.astype(dtype, copy=False))
        children.append(tree.children + np.array([roots[-1], 0]))
        roots.append(roots[-1] + len(tree.centres))
    return np.concatenate(centres), np.concatenate(children), np.array(roots[:-1])
