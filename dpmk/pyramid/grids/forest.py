"""What all grids share whose pyramids are trees from hierarchical k-means."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.byte_points import BytePoints
from dpmk.pyramid.grids.kmeans import Tree, grow_tree
from dpmk.pyramid.grids.parameters import check_grid_size
from dpmk.pyramid.grids.sample import SampleSize
from dpmk.pyramid.grids.trees import AnyPoints, Points, descend, room_to_descend
from dpmk.pyramid.native.jit import read_only
from dpmk.threads import map_on_threads

MAX_BRANCHING = 1024
MEMBERS_PER_LEAF = 8
LEAST_MEMBERS = 2**12
MOST_MEMBERS = 2**17
LARGEST_LENGTH = 1e150  # past it, squared distances overflow
_MOST_LEAF_RATIO = 3.0
_VALUES_AT_ONCE = 2**19  # enough that a tree in the cache serves many features
_BYTE_POINTS_AT_ONCE = 2**14  # enough that each node meets dozens
_MOST_TREES_AT_ONCE = 8  # each may hold 200 MB of points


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
    def _points(self, features: np.ndarray) -> AnyPoints:
        """What goes down the trees for each feature."""

    @property
    def is_in_bytes(self) -> bool:
        return self.centres.dtype == np.int8

    @property
    def depth(self) -> int:
        return self.n_levels - 1

    def most_entries(self, sizes: np.ndarray) -> np.ndarray:
        most = super().most_entries(sizes)
        n_nodes = len(self.centres) * self.depth  # a node without children serves several levels
        return np.minimum(most, n_nodes) if self.depth == self.n_levels - 1 else most

    def _split_leaves(
        self, features: np.ndarray, points: AnyPoints, keys: np.ndarray, start: int
    ) -> None:
        """Fill in the levels below the trees' for these features, whose keys begin at `start`."""

    def bin_keys(self, features: np.ndarray) -> tuple[np.ndarray, int]:
        keys = np.empty((self.n_pyramids, self.n_levels - 1, len(features)), np.int64)
        step = max(_VALUES_AT_ONCE // max(self.dimension, 16), 64)
        step = _BYTE_POINTS_AT_ONCE if self.is_in_bytes else step
        for start in range(0, len(features), step):
            points = self._points(some := features[start : start + step])
            if isinstance(points, Points) and not (fits := points.lengths < LARGEST_LENGTH).all():
                return keys.view(np.uint64), start + int(np.argmin(fits))
            room = room_to_descend(points, self.depth, len(self.centres))
            for root, paths in zip(self.roots, keys, strict=True):
                descend(points, *self._forest, root, room, paths, start)
            self._split_leaves(some, points, keys, start)
        return keys.view(np.uint64), -1

    def misfit(self, fresh: Self, keys_under: Callable[[Grids], np.ndarray]) -> str | None:
        if not self.depth:
            return None
        own, new = (_n_in_use(keys_under(grids)[0, -self.depth]) for grids in (self, fresh))
        if new <= _MOST_LEAF_RATIO * own:
            return None
        return f"their trees tell {own:,.0f} kinds of features apart, and new ones {new:,.0f}"

    @cached_property
    def _forest(self) -> tuple[np.ndarray, np.ndarray]:
        count, width = self.centres.shape
        centres = (BytePoints if self.is_in_bytes else Points).room_for_centres(count, width)
        centres[:count, :width] = self.centres
        return read_only(centres), read_only(self.children)


def _n_in_use(leaves: np.ndarray) -> float:
    """As many equally full leaves would have the same entropy."""
    shares = np.unique(leaves, return_counts=True)[1] / len(leaves)
    return float(np.exp(-shares @ np.log(shares)))


def draw_members(n_points: int, n_leaves: int, rng: np.random.Generator) -> np.ndarray:
    """A fresh draw of the points on which to grow a tree."""
    wanted = max(MEMBERS_PER_LEAF * n_leaves, LEAST_MEMBERS)
    return rng.choice(n_points, min(wanted, MOST_MEMBERS, n_points), replace=False)


def grow_trees(
    draw: Callable[[], tuple[AnyPoints, np.ndarray]],
    n_trees: int,
    branching: int,
    depth: int,
    n_threads: int,
) -> Iterator[Tree]:
    """`draw` gives a tree's points and members. It is called in order, whatever the threads."""
    step = min(n_threads, _MOST_TREES_AT_ONCE)
    for start in range(0, n_trees, step):
        draws = [draw() for _ in range(min(step, n_trees - start))]
        yield from map_on_threads(lambda own: grow_tree(*own, branching, depth), draws, step)


def join_trees(
    trees: Iterable[Tree], n_trees: int, dtype: type = np.float32
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The trees' centres and children end to end, and their roots. Bytes stay bytes."""
    centres: list[np.ndarray] = []
    children, roots = [], [0]
    for tree in trees:
        if not centres:  # the trees are alike, so the first speaks for all
            n_values = n_trees * (tree.centres.size + tree.children.size)
            check_grid_size(n_values, "Use fewer trees or levels, or less branching.")
        centres.append(
            tree.centres if tree.centres.dtype == np.int8 else tree.centres.astype(dtype)
        )
        children.append(tree.children + np.array([roots[-1], 0]))
        roots.append(roots[-1] + len(tree.centres))
    return np.concatenate(centres), np.concatenate(children), np.array(roots[:-1])
