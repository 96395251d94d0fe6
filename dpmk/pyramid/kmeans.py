"""Hierarchical k-means, a level at a time. Every sum has a fixed order, so the tree does too."""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid.jit import aligned_zeros, compiled, inlined, read_only
from dpmk.pyramid.trees import Points, descend

N_ITERATIONS = 2  # more tighten the bins, but measurably help no kernel
MOST_MEMBERS_PER_CENTRE = 32  # a mean of more would hardly move
LEAST_MEMBERS_PER_CENTRE = 4


class Tree(NamedTuple):
    """Nodes, coarsest first. Node 0 is the root, and a node's children are consecutive."""

    centres: np.ndarray  # (nodes, d) float32
    children: np.ndarray  # (nodes, 2) int64: the first child, and how many there are
    paths: np.ndarray  # (depth + 1, members): each member's node at each depth


def most_nodes(n_members: int, branching: int, depth: int) -> int:
    """The smaller of a full tree's size, and room for as many leaves as the members can fill."""
    return min(sum(branching**level for level in range(depth + 1)), n_members + 3)


def grow_tree(points: Points, members: np.ndarray, branching: int, depth: int) -> Tree:
    """A tree on the points that `members` lists, in random order."""
    capacity = most_nodes(len(members), branching, depth)
    centres = aligned_zeros((capacity, points.rough.shape[1]), np.float32)
    children = np.zeros((capacity, 2), np.int64)
    paths, n_nodes, level_start = np.zeros((depth + 1, len(members)), np.int64), 1, 0
    frozen = read_only(centres), read_only(children)
    for level in range(depth):
        # Bin by bin, so that a bin's centres stay in the cache. Each keeps its random order.
        order = np.argsort(paths[level], kind="stable")
        rows, nodes = members[order], paths[level, order]
        edges = np.searchsorted(nodes, np.arange(n_nodes + 1))
        first_new = n_nodes
        wanted = np.minimum(np.diff(edges) // LEAST_MEMBERS_PER_CENTRE, branching)
        wanted[0] = max(wanted[0], 2)  # however small the sample, the root splits
        wanted[:level_start] = 0
        n_nodes = _seed(points.rough, rows, edges, wanted, centres, children)
        voters = np.arange(len(rows)) - edges[nodes] < MOST_MEMBERS_PER_CENTRE * branching
        voters &= children[nodes, 1] > 0
        for _ in range(N_ITERATIONS):
            chosen = nodes[voters]
            descend(points, rows[voters], *frozen, chosen)
            _move_to_means(points, rows[voters], chosen - first_new, centres[first_new:n_nodes])
        descend(points, rows, *frozen, nodes)
        paths[level + 1, order], level_start = nodes, first_new
    return Tree(centres[:n_nodes, : points.exact.shape[1]].copy(), children[:n_nodes], paths)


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
def _seed(
    rough: np.ndarray,
    rows: np.ndarray,
    edges: np.ndarray,
    wanted: np.ndarray,
    centres: np.ndarray,
    children: np.ndarray,
) -> int:
    """Give each node its first few unequal members as children, and count the nodes.

    Unlike k-means++, this spends no centres on outliers.
    """
    n_nodes = len(wanted)
    for parent in range(len(wanted)):
        count = 0
        for row in rows[edges[parent] : edges[parent + 1]]:
            if count == wanted[parent] or n_nodes + count == len(centres):
                break
            if _is_new(rough[row], centres[n_nodes : n_nodes + count]):
                for column in range(centres.shape[1]):
                    centres[n_nodes + count, column] = rough[row, column]
                count += 1
        if count > 1:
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
