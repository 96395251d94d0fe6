"""Hierarchical k-means, a level at a time. Every sum has a fixed order, so the tree does too."""

from typing import Any, NamedTuple

import numpy as np

from dpmk.pyramid.grids import byte_points
from dpmk.pyramid.grids.byte_points import BytePoints
from dpmk.pyramid.grids.trees import LANES, AnyPoints, Points, choose_children, sorted_by_node
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import by_class, compiled, inlined

N_ITERATIONS = 6
MOST_MEMBERS_PER_CENTRE = 32  # a mean of more would hardly move
LEAST_MEMBERS_PER_CENTRE = 4
TIGHT = 0.85  # of the radius of its level's median bin


class Tree(NamedTuple):
    """Nodes, coarsest first. Node 0 is the root, and a node's children are consecutive."""

    centres: np.ndarray  # (nodes, d) float32, or int8 for points in bytes
    children: np.ndarray  # (nodes, 2) int64: the first child, and how many there are
    paths: np.ndarray  # (depth + 1, members): each member's node at each depth


def _most_nodes(n_members: int, branching: int, depth: int) -> int:
    """The smaller of a full tree's size, and ample room for the bins that the members can fill."""
    return min(sum(branching**level for level in range(depth + 1)), 2 * n_members + 1)


def grow_tree(points: AnyPoints, members: np.ndarray, branching: int, depth: int) -> Tree:
    """A tree on the points that `members` lists, in random order."""
    capacity, scratch = _most_nodes(len(members), branching, depth), points.scratch()
    centres = points.room_for_centres(capacity, points.width)
    children = np.zeros((capacity, 2), np.int64)
    paths, newest = np.zeros((depth + 1, len(members)), np.int64), slice(0, 1)
    n_voters = MOST_MEMBERS_PER_CENTRE * branching
    room = (
        points.room_for_sums(branching),
        np.zeros(branching, np.int64),
        np.empty(n_voters, np.int64),
    )
    for level in range(depth if len(members) else 0):
        order, nodes = sorted_by_node(paths[level])
        edges = np.searchsorted(nodes, np.arange(newest.start, newest.stop + 1))
        rows, spreads = members[order], np.zeros(len(edges) - 1)
        _measure_spreads(points.rough, rows, edges, n_voters, np.empty(LANES), spreads)
        wanted = _count_children(np.diff(edges), spreads, branching, is_root=level == 0)
        families = children[newest]
        n_nodes = _seed(
            points.rough, rows, edges, wanted, newest.stop, centres[:capacity], families
        )
        _split_bins(points, rows, edges, centres, families, nodes, room, scratch)
        paths[level + 1, order], newest = nodes, slice(newest.stop, n_nodes)
    used = slice(newest.stop)
    return Tree(centres[used, : points.width].copy(), children[used], paths)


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


@compiled
def _measure_spreads(
    rough: np.ndarray,
    rows: np.ndarray,
    edges: np.ndarray,
    n_voters: int,
    sums: np.ndarray,
    spreads: np.ndarray,
) -> None:
    """Each bin's mean squared distance from its mean."""
    for parent in range(len(spreads)):
        voters = rows[edges[parent] : edges[parent + 1]][:n_voters]
        for column in range(0, rough.shape[1] if len(voters) else 0, LANES):
            mean = squares = simd.zeros(np.float64, LANES)
            for row in voters:
                mean = mean + simd.convert(simd.load(rough, (row, column), LANES), np.float64)
            mean = mean / len(voters)
            for row in voters:
                gaps = simd.convert(simd.load(rough, (row, column), LANES), np.float64) - mean
                squares = squares + gaps * gaps
            simd.store(sums, 0, squares)
            for square in sums:
                spreads[parent] += square
        spreads[parent] /= max(len(voters), 1)


@compiled
def _split_bins(
    points: Any,
    rows: np.ndarray,
    edges: np.ndarray,
    centres: np.ndarray,
    children: np.ndarray,
    nodes: np.ndarray,
    room: tuple,
    scratch: np.ndarray,
) -> None:
    """Move each bin's seeds by k-means, and its members to them. One bin fits in the cache."""
    sums, counts, earlier = room
    for parent in range(len(children)):
        first, count = children[parent, 0], children[parent, 1]
        if not count:
            continue
        own, found = rows[edges[parent] : edges[parent + 1]], nodes[edges[parent] :]
        voters, n_moved = own[: len(earlier)], 1
        for iteration in range(N_ITERATIONS):
            choose_children(points, voters, centres, first, count, found, scratch)
            n_moved = 0
            for index in range(len(voters)):
                n_moved += (iteration == 0) | (found[index] != earlier[index])
                earlier[index] = found[index]
            if not n_moved:
                break
            _move_to_means(points, voters, found, first, centres, sums, counts[:count])
        start = 0 if n_moved else len(voters)
        choose_children(points, own[start:], centres, first, count, found[start:], scratch)


@inlined
def _move_to_means(
    points: Any,
    rows: np.ndarray,
    found: np.ndarray,
    first: int,
    centres: np.ndarray,
    sums: np.ndarray,
    counts: np.ndarray,
) -> None:
    """The sums and counts are 0 before and after."""
    for index in range(len(rows)):
        child = found[index] - first
        counts[child] += 1
        _add_point(points, rows[index], sums[child])
    for child in range(len(counts)):
        if counts[child]:
            _store_mean(points, sums[child], counts[child], centres[first + child])
            counts[child] = 0


@inlined
def _add_floats(points: Points, row: int, sums: np.ndarray) -> None:
    point = points.rough[row]
    for column in range(len(point)):
        sums[column] += point[column]


@inlined
def _store_mean_of_floats(points: Points, sums: np.ndarray, count: int, centre: np.ndarray) -> None:
    for column in range(len(centre)):
        centre[column], sums[column] = sums[column] / count, 0


_add_point = by_class({Points: _add_floats, BytePoints: byte_points.add})
_store_mean = by_class({Points: _store_mean_of_floats, BytePoints: byte_points.store_mean})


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
