"""Hierarchical k-means, a level at a time. Every sum has a fixed order, so the tree does too."""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid.grids.trees import Points, descend
from dpmk.pyramid.native.jit import aligned_zeros, compiled, inlined, read_only

N_ITERATIONS = 6
MOST_MEMBERS_PER_CENTRE = 32  # a mean of more would hardly move
LEAST_MEMBERS_PER_CENTRE = 4
TIGHT = 0.85  # of the radius of its level's median bin


class Tree(NamedTuple):
    """Nodes, coarsest first. Node 0 is the root, and a node's children are consecutive."""

    centres: np.ndarray  # (nodes, d) float32
    children: np.ndarray  # (nodes, 2) int64: the first child, and how many there are
    paths: np.ndarray  # (depth + 1, members): each member's node at each depth


def _most_nodes(n_members: int, branching: int, depth: int) -> int:
    """The smaller of a full tree's size, and ample room for the bins that the members can fill."""
    return min(sum(branching**level for level in range(depth + 1)), 2 * n_members + 1)


def grow_tree(points: Points, members: np.ndarray, branching: int, depth: int) -> Tree:
    """A tree on the points that `members` lists, in random order."""
    capacity = _most_nodes(len(members), branching, depth)
    centres = aligned_zeros((capacity, points.rough.shape[1]), np.float32)
    children = np.zeros((capacity, 2), np.int64)
    so_far = read_only(centres), read_only(children)
    paths, newest = np.zeros((depth + 1, len(members)), np.int64), slice(0, 1)
    for level in range(depth):
        # Bin by bin, so that a bin's centres stay in the cache. Each keeps its random order.
        order = np.argsort(paths[level], kind="stable")
        order = order[paths[level, order] >= newest.start]
        rows, nodes = members[order], paths[level, order]
        bins = nodes - newest.start
        edges = np.searchsorted(nodes, np.arange(newest.start, newest.stop + 1))
        voters = np.arange(len(rows)) - edges[bins] < MOST_MEMBERS_PER_CENTRE * branching
        spreads = _spreads(points, rows[voters], bins[voters], len(edges) - 1)
        wanted = _count_children(np.diff(edges), spreads, branching, is_root=level == 0)
        n_nodes = _seed(points.rough, rows, edges, wanted, newest.stop, centres, children[newest])
        newest = slice(newest.stop, n_nodes)
        voters &= children[nodes, 1] > 0
        for _ in range(N_ITERATIONS):
            chosen = nodes[voters]
            descend(points, rows[voters], *so_far, chosen)
            _move_to_means(points, rows[voters], chosen - newest.start, centres[newest])
        descend(points, rows, *so_far, nodes)
        paths[level + 1] = paths[level]
        paths[level + 1, order] = nodes
    used = slice(newest.stop)
    return Tree(centres[used, : points.exact.shape[1]].copy(), children[used], paths)


def _count_children(
    sizes: np.ndarray, spreads: np.ndarray, branching: int, is_root: bool
) -> np.ndarray:
    """All bins of a level share one weight, so they should be about equally wide.

    A bin that is already narrow is passed down unsplit, as its own only child.
    """
    wanted = np.minimum(sizes // LEAST_MEMBERS_PER_CENTRE, branching)
    if is_root:
        return np.maximum(wanted, 2)  # however small the sample
    wanted[wanted < 2] = 0
    if (can_split := wanted > 0).any():
        typical = np.median(np.repeat(spreads[can_split], sizes[can_split]))
        wanted[can_split & (spreads < TIGHT**2 * typical)] = 1
    return wanted


def _spreads(points: Points, rows: np.ndarray, bins: np.ndarray, n_bins: int) -> np.ndarray:
    """Each bin's mean squared distance from its mean."""
    shape, counts = (n_bins, points.rough.shape[1]), np.bincount(bins, minlength=n_bins).clip(1)
    means, squares = np.zeros(shape), np.zeros(shape)
    _add_up(points.rough, rows, bins, means)
    means /= counts[:, None]
    _add_up_squares(points.rough, rows, bins, means, squares)
    return np.cumsum(squares, axis=1)[:, -1] / counts


def _move_to_means(points: Points, rows: np.ndarray, bins: np.ndarray, centres: np.ndarray) -> None:
    sums, counts = np.zeros(centres.shape), np.bincount(bins, minlength=len(centres))[:, None]
    _add_up(points.rough, rows, bins, sums)
    np.divide(sums, counts, out=centres, where=counts > 0)


@compiled
def _add_up(rough: np.ndarray, rows: np.ndarray, bins: np.ndarray, sums: np.ndarray) -> None:
    for index in range(len(rows)):
        total, point = sums[bins[index]], rough[rows[index]]
        for column in range(len(point)):
            total[column] += point[column]


@compiled
def _add_up_squares(
    rough: np.ndarray, rows: np.ndarray, bins: np.ndarray, means: np.ndarray, sums: np.ndarray
) -> None:
    for index in range(len(rows)):
        total, mean, point = sums[bins[index]], means[bins[index]], rough[rows[index]]
        for column in range(len(point)):
            gap = point[column] - mean[column]
            total[column] += gap * gap


@compiled
def _seed(
    rough: np.ndarray,
    rows: np.ndarray,
    edges: np.ndarray,
    wanted: np.ndarray,
    n_nodes: int,
    centres: np.ndarray,
    children: np.ndarray,
) -> int:
    """Give each node its first few unequal members as children, and count the nodes.

    Unlike k-means++, this spends no centres on outliers.
    """
    for parent in range(len(wanted)):
        count = 0
        for row in rows[edges[parent] : edges[parent + 1]]:
            if count == wanted[parent] or n_nodes + count == len(centres):
                break
            if _is_new(rough[row], centres[n_nodes : n_nodes + count]):
                for column in range(centres.shape[1]):
                    centres[n_nodes + count, column] = rough[row, column]
                count += 1
        if count > 1 or count == wanted[parent] == 1:
            children[parent, 0], children[parent, 1] = n_nodes, count
            n_nodes += count
    return n_nodes


@inlined
def _is_new(point: np.ndarray, centres: np.ndarray) -> bool:
    for node in range(len(centres)):
        column = 0
        while column < len(point) and point[column] == centres[node, column]:
            column += 1
        if column == len(point):
            return False
    return True
