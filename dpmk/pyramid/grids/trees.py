"""Walking features down trees of centres.

The nearest centre is defined in float64, with the squares summed from the first column to the
last; a tie goes to the earlier centre. Float32 finds nearly all, and near ties are redone.
Growing a tree uses the same routine, so it gives the same tree on every CPU. Points that were
rounded to bytes have a faster routine of their own.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dpmk.pyramid.grids import byte_points
from dpmk.pyramid.grids.byte_points import BytePoints
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, by_class, compiled, inlined, read_only

LANES = max(simd.REGISTER_BYTES // 4, 8)
_NARROW, _FEWEST_SIDE_BY_SIDE = 16, 4  # columns and centres


class Points(NamedTuple):
    """Points as the compiled routines take them."""

    exact: np.ndarray  # (n, d) float64
    rough: np.ndarray  # (n, padded d) float32
    lengths: np.ndarray  # (n,) float64, only to bound the error of `rough`

    @classmethod
    def of(cls, exact: np.ndarray) -> "Points":
        with np.errstate(over="ignore", invalid="ignore"):
            lengths = np.sqrt(np.einsum("ij,ij->i", exact, exact))
            rough = cls.room_for_centres(*exact.shape)
            rough[:, : exact.shape[1]] = exact
        return cls(read_only(exact), read_only(rough), read_only(lengths))

    @property
    def width(self) -> int:
        return self.exact.shape[1]

    @staticmethod
    def room_for_centres(count: int, width: int) -> np.ndarray:
        """Rows in float32, filled with zeros to a whole number of vectors."""
        return aligned_zeros((count, -(-width // LANES) * LANES), np.float32)

    def room_for_sums(self, count: int) -> np.ndarray:
        return np.zeros((count, self.rough.shape[1]))

    def scratch(self) -> np.ndarray:
        return aligned_zeros((_NARROW, _NARROW), np.float32)


AnyPoints: TypeAlias = Points | BytePoints


@compiled
def descend(
    points: Any,
    centres: np.ndarray,
    children: np.ndarray,
    root: int,
    room: tuple,
    paths: np.ndarray,
    start: int,
) -> None:
    """Put each point's nodes in the columns of `paths` from `start` on, the first step last.

    `children` holds each node's first child and their number. The points of a node go down
    together, so that its children are fetched once.
    """
    depth, lists, cursors, scratch = room
    for index in range(lists.shape[2]):
        lists[0, 0, index], lists[0, 1, index] = index, root
    for step in range(depth):
        rows, nodes, before = lists[step % 2, 0], lists[step % 2, 1], lists[1 - step % 2]
        if step:
            _sort_by_node(before[0], before[1], root, cursors, rows, nodes)
        begin = 0
        while begin < len(rows):
            node = nodes[begin]
            end, count = cursors[node - root] if step else len(rows), children[node, 1]
            if count:
                own, found = rows[begin:end], nodes[begin:end]
                choose_children(points, own, centres, children[node, 0], count, found, scratch)
            begin = end
        level = paths[len(paths) - 1 - step]
        for index in range(len(rows)):
            level[np.uint64(start + rows[index])] = nodes[index]


def room_to_descend(points: AnyPoints, depth: int, most_nodes: int) -> tuple:
    lists = np.empty((2, 2, len(points.rough)), np.int64)
    return depth, lists, np.empty(most_nodes + 1, np.int64), points.scratch()


@inlined
def choose_children(
    points: Any,
    rows: np.ndarray,
    centres: np.ndarray,
    first: int,
    count: int,
    found: np.ndarray,
    scratch: np.ndarray,
) -> None:
    if count == 1:
        for index in range(len(rows)):
            found[index] = first
    else:
        _find_nearest(points, rows, centres, first, first + count, scratch, found)


def sorted_by_node(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts some nodes and keeps that of equal ones, and the nodes in that order."""
    order, ordered = np.empty((2, len(nodes)), np.int64)
    cursors = np.empty(nodes.max() + 2, np.int64)
    _sort_by_node(np.arange(len(nodes)), nodes, 0, cursors, order, ordered)
    return order, ordered


@compiled
def _sort_by_node(
    rows: np.ndarray,
    nodes: np.ndarray,
    root: int,
    cursors: np.ndarray,
    sorted_rows: np.ndarray,
    sorted_nodes: np.ndarray,
) -> None:
    """`cursors` are left where each node's rows end."""
    n_nodes = 0
    for index in range(len(nodes)):
        n_nodes = max(n_nodes, nodes[index] - root + 1)
    for index in range(n_nodes + 1):
        cursors[index] = 0
    for node in nodes:
        cursors[np.uint64(node - root + 1)] += 1
    for index in range(n_nodes):
        cursors[index + 1] += cursors[index]
    for index in range(len(rows)):
        own = np.uint64(nodes[index] - root)
        place = np.uint64(cursors[own])
        sorted_rows[place], sorted_nodes[place] = rows[index], nodes[index]
        cursors[own] += 1


@inlined
def _find_nearest_of_floats(
    points: Points,
    rows: np.ndarray,
    centres: np.ndarray,
    start: int,
    stop: int,
    panel: np.ndarray,
    found: np.ndarray,
) -> None:
    width, count = points.exact.shape[1], stop - start
    if width > _NARROW or not _FEWEST_SIDE_BY_SIDE <= count <= _NARROW:
        for index in range(len(rows)):
            found[index] = _nearest(points, rows[index], centres, start, stop)
        return
    for column in range(width):  # a few columns would not fill a vector, but the centres do
        for lane in range(_NARROW):
            panel[column, lane] = centres[start + lane, column] if lane < count else 3e38
    for index in range(len(rows)):
        lane = _nearest_lane(points, rows[index], panel)
        if lane < 0:
            lane = _exactly_nearest(points.exact, rows[index], centres, start, stop) - start
        found[index] = start + lane


@inlined
def _nearest_lane(points: Points, row: int, panel: np.ndarray) -> int:
    """Or -1 in a near tie, by the same bound as in `_nearest`."""
    squares = simd.zeros(np.float32, _NARROW)
    for column in range(points.exact.shape[1]):
        gaps = simd.load(panel, (column, 0), _NARROW) - simd.scalar(points.rough, (row, column))
        squares = simd.multiply_add(gaps, gaps, squares)
    reach = np.sqrt(-simd.largest(squares * -1)) + points.lengths[row] * 2.0**-22 + 1e-15
    near = simd.not_below(squares, reach * reach * (1 + 2.0**-15)) ^ (1 << _NARROW) - 1
    return simd.lowest_bit(near) if near and not near & near - 1 else -1


_find_nearest = by_class({Points: _find_nearest_of_floats, BytePoints: byte_points.find_nearest})


@inlined
def _nearest(points: Points, row: int, centres: np.ndarray, start: int, stop: int) -> int:
    nearest, best, second = start, np.float32(np.inf), np.float32(np.inf)
    for node in range(start, stop):
        squares = simd.zeros(np.float32, LANES)
        for column in range(0, centres.shape[1], LANES):
            gap = simd.load(points.rough, (row, column), LANES)
            gap = gap - simd.load(centres, (node, column), LANES)
            squares = simd.multiply_add(gap, gap, squares)
        distance = simd.total(squares)
        nearest = node if distance < best else nearest
        best, second = min(best, distance), min(second, max(best, distance))
    # Rounding the point moves each distance by a rounding of its length, and summing squares by
    # d / 2 roundings of the distance. The last term covers underflow. Overflow fails the test.
    near, far = np.sqrt(np.float64(best)), np.sqrt(np.float64(second))
    error = (points.lengths[row] + far * (centres.shape[1] + 8)) * 2.0**-22 + 1e-15
    if far - near > error:
        return nearest
    return _exactly_nearest(points.exact, row, centres, start, stop)


@inlined
def _exactly_nearest(
    exact: np.ndarray, row: int, centres: np.ndarray, start: int, stop: int
) -> int:
    nearest, best = start, np.inf
    for node in range(start, stop):
        distance = 0.0
        for column in range(exact.shape[1]):
            gap = exact[row, column] - np.float64(centres[node, column])
            distance += gap * gap
        if distance < best:
            nearest, best = node, distance
    return nearest
