"""Walking features down trees of centres.

The nearest centre is defined in float64, with the squares summed from the first column to the
last; a tie goes to the earlier centre. Float32 finds nearly all, and near ties are redone.
Growing a tree uses the same routine, so it gives the same tree on every CPU.
"""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, compiled, inlined, read_only

LANES = max(simd.REGISTER_BYTES // 4, 8)


class Points(NamedTuple):
    """Points as the compiled routines take them."""

    exact: np.ndarray  # (n, d) float64
    rough: np.ndarray  # (n, padded d) float32
    lengths: np.ndarray  # (n,) float64, only to bound the error of `rough`

    @classmethod
    def of(cls, exact: np.ndarray) -> "Points":
        with np.errstate(over="ignore", invalid="ignore"):
            lengths = np.sqrt(np.einsum("ij,ij->i", exact, exact))
            return cls(*map(read_only, (exact, padded(exact), lengths)))


def padded(rows: np.ndarray) -> np.ndarray:
    """Rows in float32, filled with zeros to a whole number of vectors."""
    result = aligned_zeros((len(rows), -(-rows.shape[1] // LANES) * LANES), np.float32)
    result[:, : rows.shape[1]] = rows
    return result


@compiled
def descend(
    points: Points, rows: np.ndarray, centres: np.ndarray, children: np.ndarray, nodes: np.ndarray
) -> None:
    """Move the point of each of `rows` from its node to the nearest child, if there is one.

    `centres` are `padded`. `children` holds each node's first child and their number.
    """
    for index in range(len(rows)):
        first, count = children[nodes[index], 0], children[nodes[index], 1]
        if count == 1:
            nodes[index] = first
        elif count:
            nodes[index] = _nearest(points, rows[index], centres, first, first + count)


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
