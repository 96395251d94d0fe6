"""MaxSim: the sum, over a query's features, of each one's largest dot product with a set's."""

import math
from collections.abc import Sequence

import numpy as np

from dpmk.exact.vectors import paired_products, squared_lengths
from dpmk.pyramid.grids.trees import LANES
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, as_readable, compiled, inlined

_ROWS = 8  # of a set, that meet a vector of the query's features at once
_PRODUCTS_AT_ONCE = 2**22
_VALUES_IN_CACHE = 2**17  # of a query
_ROUNDING, _SMALLEST, _LARGEST = 2.0**-23, 1e-37, 1e37  # of float32, with room to spare


def maxsim(query: np.ndarray, other: np.ndarray) -> float:
    """Of two results of `as_real` that are not empty."""

    bands = np.array_split(query, len(query) * len(other) // _PRODUCTS_AT_ONCE + 1)
    best = np.concatenate([(band @ other.T).argmax(axis=1) for band in bands])
    return math.fsum(paired_products(query, other[best]).tolist())


def maxsim_ceilings(query: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """MaxSim in float32, straight from the stored values, plus all that rounding can have lost."""
    d, sums, squares = query.shape[1], np.zeros(len(others)), np.zeros(len(others))
    step = max(_VALUES_IN_CACHE // d // LANES, 1) * LANES
    rows = aligned_zeros((_ROWS, d), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(query), step):
            band = query[start : start + step]
            turned = aligned_zeros((-(-len(band) // LANES), d, LANES), np.float32)
            turned[np.arange(len(band)) // LANES, :, np.arange(len(band)) % LANES] = band
            best = aligned_zeros((len(turned), LANES), np.float32)
            for number, other in enumerate(others):
                total, squares[number] = _add_up_best(as_readable(other), turned, rows, best)
                sums[number] += total
        # Adding 1e-15 covers lengths whose squares were too small for float32.
        own, longest = np.sqrt(squared_lengths(query)).sum(), np.sqrt(squares) + 1e-15
        error = (own + _SMALLEST / _ROUNDING) * longest * _ROUNDING + _SMALLEST * len(query)
        is_safe = np.maximum(own, own * longest) < _LARGEST
        return np.where(is_safe, sums + error * (d + 4), np.inf)


@compiled
def _add_up_best(
    other: np.ndarray, turned: np.ndarray, rows: np.ndarray, best: np.ndarray
) -> tuple[float, float]:
    """Also gives the largest squared length of the set's features."""
    for block in range(len(best)):
        simd.store(best, (block, 0), simd.zeros(np.float32, LANES) - np.inf)
    longest = 0.0
    for start in range(0, len(other), _ROWS):
        for row in range(_ROWS):  # the last row stands in for those past the end
            longest = max(longest, _load_row(other, min(start + row, len(other) - 1), rows, row))
        for block in range(len(best)):
            found = _largest_products(turned, block, rows, other, start + _ROWS)
            simd.store(best, (block, 0), simd.larger(found, simd.load(best, (block, 0), LANES)))
    total = 0.0
    for block in range(len(best)):
        for lane in range(LANES):
            total += best[block, lane]
    return total, longest


@inlined
def _load_row(other: np.ndarray, source: int, rows: np.ndarray, target: int) -> float:
    whole, squares = rows.shape[1] // LANES * LANES, simd.zeros(np.float32, LANES)
    for column in range(0, whole, LANES):
        values = simd.convert(simd.load_real(other, (source, column), LANES), np.float32)
        simd.store(rows, (target, column), values)
        squares = simd.multiply_add(values, values, squares)
    square = np.float64(simd.total(squares))
    for column in range(whole, rows.shape[1]):
        value = simd.convert(simd.load_real(other, (source, column), 1), np.float32)
        simd.store(rows, (target, column), value)
        square += simd.total(value * value)
    return square


@inlined
def _largest_products(
    turned: np.ndarray, block: int, rows: np.ndarray, other: np.ndarray, following: int
) -> object:
    """Meanwhile the following rows of the other set come in from memory."""
    a = b = c = d = e = f = g = h = simd.zeros(np.float32, LANES)
    for column in range(rows.shape[1]):
        simd.prefetch(other, (following, column * _ROWS))
        values = simd.load(turned, (block, column, 0), LANES)
        a = simd.multiply_add(values, rows[0, column], a)
        b = simd.multiply_add(values, rows[1, column], b)
        c = simd.multiply_add(values, rows[2, column], c)
        d = simd.multiply_add(values, rows[3, column], d)
        e = simd.multiply_add(values, rows[4, column], e)
        f = simd.multiply_add(values, rows[5, column], f)
        g = simd.multiply_add(values, rows[6, column], g)
        h = simd.multiply_add(values, rows[7, column], h)
    first = simd.larger(simd.larger(a, b), simd.larger(c, d))
    return simd.larger(first, simd.larger(simd.larger(e, f), simd.larger(g, h)))
