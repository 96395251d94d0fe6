"""Points and centres rounded to bytes, whose distances are exact and far quicker to find.

A node's children lie side by side, one in each vector lane, and meet eight points at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from dpmk.pyramid.grids.scaling import LIMIT
from dpmk.pyramid.native import simd, words
from dpmk.pyramid.native.jit import aligned_zeros, as_readable, compiled, inlined, read_only
from dpmk.pyramid.native.words import SIDE

STEPS = 128 // LIMIT  # in a spread
MOST_COLUMNS = 2**14  # so that every score fits 32 bits
_LANES = 16
_AT_ONCE = 8
_SIGN_BITS = np.int32(0x80808080 - 2**32)
_USED = np.repeat(np.array([-1, 0], np.int32), SIDE)
_TAGS = np.arange(SIDE - 1, -1, -1, dtype=np.int32)
_LAST = 2**31 - 1
_MOST_COLUMNS_SHIFTED = 1600


class BytePoints(NamedTuple):
    rough: np.ndarray  # (n, padded width) int8
    width: int

    @classmethod
    def of(
        cls, features: np.ndarray, centre: np.ndarray, scales: np.ndarray, more: np.ndarray
    ) -> "BytePoints":
        """The scaled features, and `more` columns that are scaled already."""
        width = len(centre) + more.shape[1]
        rough = aligned_zeros((len(features), words.padded_width(width, np.int8)), np.int8)
        _round(as_readable(features), read_only(centre), read_only(scales * STEPS), rough)
        rough[:, len(centre) : width] = np.rint(more * STEPS).clip(-127, 127)
        return cls(read_only(rough), width)

    @staticmethod
    def room_for_centres(count: int, width: int) -> np.ndarray:
        """With rows to spare, since a node's children are read 16 at a time."""
        return aligned_zeros((count + SIDE, words.padded_width(width, np.int8)), np.int8)

    def room_for_sums(self, count: int) -> np.ndarray:
        return aligned_zeros((count, self.rough.shape[1]), np.int32)

    def scratch(self) -> np.ndarray:
        return aligned_zeros((self.rough.shape[1] // 4 + 1, SIDE), np.int32)


@compiled
def _round(features: np.ndarray, centre: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    whole = len(centre) // _LANES * _LANES
    for row in range(len(features)):
        for at in range(0, whole, _LANES):
            gaps = simd.load_real(features, (row, at), _LANES) - simd.load(centre, at, _LANES)
            simd.store(out, (row, at), _as_bytes(gaps * simd.load(scales, at, _LANES)))
        for at in range(whole, len(centre)):
            gap = simd.load_real(features, (row, at), 1) - centre[at]
            simd.store(out, (row, at), _as_bytes(gap * scales[at]))


@inlined
def _as_bytes(values: Any) -> Any:
    within = simd.smaller(simd.larger(values, -127), 127)
    return simd.convert(simd.convert(simd.rint(within), np.int32), np.int8)


@compiled
def find_nearest(
    points: BytePoints,
    rows: np.ndarray,
    centres: np.ndarray,
    start: int,
    stop: int,
    panel: np.ndarray,
    found: np.ndarray,
) -> None:
    """Each row's nearest of the centres from `start` to `stop`. A tie goes to the earlier.

    A score's last four bits make way for its centre's number. With over 1,600 columns there is no
    room to move them up, and squared distances within 16 of each other may count as tied.
    """
    rough, last, n_words = points.rough, len(rows) - 1, (points.width + 3) // 4
    shift, best = 4 if points.width <= _MOST_COLUMNS_SHIFTED else 0, panel[len(panel) - 1]
    for first in range(start, stop, SIDE):
        penalties = _lay_out(centres, first, min(stop - first, SIDE), n_words, panel, shift)
        for index in range(0, len(rows), _AT_ONCE):
            own = _eight(rows, index, last)
            a = b = c = d = e = f = g = h = simd.zeros(np.int32, SIDE)
            for at in range(n_words):
                ahead = simd.scalar(rows, min(index + _AT_ONCE + (at & _AT_ONCE - 1), last))
                simd.prefetch(rough, (ahead, 4 * at))
                lanes = simd.load(panel, (at, 0), SIDE)
                a = words.add_byte_products(a, lanes, words.word(rough, (own[0], 4 * at)))
                b = words.add_byte_products(b, lanes, words.word(rough, (own[1], 4 * at)))
                c = words.add_byte_products(c, lanes, words.word(rough, (own[2], 4 * at)))
                d = words.add_byte_products(d, lanes, words.word(rough, (own[3], 4 * at)))
                e = words.add_byte_products(e, lanes, words.word(rough, (own[4], 4 * at)))
                f = words.add_byte_products(f, lanes, words.word(rough, (own[5], 4 * at)))
                g = words.add_byte_products(g, lanes, words.word(rough, (own[6], 4 * at)))
                h = words.add_byte_products(h, lanes, words.word(rough, (own[7], 4 * at)))
            # Each fold interleaves two vectors, so this order leaves the points in theirs.
            scores = _largest_of_four((a, e, c, g), penalties, shift)
            scores = _larger_halves(scores, _largest_of_four((b, f, d, h), penalties, shift))
            simd.store(best, 0, _larger_halves(scores, scores))
            for place in range(min(_AT_ONCE, len(rows) - index)):
                score, slot = np.int64(best[np.uint64(2 * place)]), np.uint64(index + place)
                node = first + (~score & 15)
                rank = (score >> 4 << 32) | (_LAST - node)  # to compare with earlier sixteens
                found[slot] = rank if first == start else max(rank, found[slot])
    for index in range(len(rows)):
        found[index] = _LAST - (found[index] & _LAST)


@inlined
def _largest_of_four(products: tuple, penalties: Any, shift: int) -> Any:
    a, b = _scores(products[0], penalties, shift), _scores(products[1], penalties, shift)
    c, d = _scores(products[2], penalties, shift), _scores(products[3], penalties, shift)
    return _larger_halves(_larger_halves(a, b), _larger_halves(c, d))


@inlined
def _scores(products: Any, penalties: Any, shift: int) -> Any:
    return (((products + products - penalties) << shift) & ~15) | simd.load(_TAGS, 0, SIDE)


@inlined
def _larger_halves(one: Any, other: Any) -> Any:
    """Each vector folded in two, the first in the even lanes."""
    low, high = simd.interleave(one, other)
    return simd.signed_max(low, high)


@inlined
def _eight(rows: np.ndarray, index: int, last: int) -> tuple:
    """Past the end, the last one is repeated."""
    return _four(rows, index, last) + _four(rows, index + 4, last)


@inlined
def _four(rows: np.ndarray, index: int, last: int) -> tuple:
    return (
        simd.scalar(rows, min(index, last)),
        simd.scalar(rows, min(index + 1, last)),
        simd.scalar(rows, min(index + 2, last)),
        simd.scalar(rows, min(index + 3, last)),
    )


@inlined
def _lay_out(
    centres: np.ndarray, first: int, count: int, n_words: int, panel: np.ndarray, shift: int
) -> Any:
    """Put centres into lanes, 128 higher. That adds as much to a point's product with each.

    Gives their squared lengths. The lanes past `count` are emptied, and can never win.
    """
    words.transpose(centres, first, panel, 0)
    is_used = simd.load(_USED, SIDE - count, SIDE)
    products = excess = simd.zeros(np.int32, SIDE)
    for at in range(n_words):
        signed = simd.load(panel, (at, 0), SIDE)
        raised = (signed ^ _SIGN_BITS) & is_used
        products = words.add_byte_products(products, raised, signed)
        excess = words.add_byte_products(excess, _SIGN_BITS, signed)
        simd.store(panel, (at, 0), raised)
    return ((products - excess) & is_used) | ((is_used ^ -1) & (_LAST >> shift))


@inlined
def add(points: BytePoints, row: int, sums: np.ndarray) -> None:
    for at in range(0, points.width, _LANES):
        values = simd.convert(simd.load(points.rough, (row, at), _LANES), np.int32)
        simd.store(sums, at, simd.load(sums, at, _LANES) + values)


@inlined
def store_mean(points: BytePoints, sums: np.ndarray, count: int, centre: np.ndarray) -> None:
    share = np.float32(1) / np.float32(count)
    for at in range(0, points.width, _LANES):
        means = simd.convert(simd.load(sums, at, _LANES), np.float32) * share
        simd.store(centre, at, _as_bytes(means))
        simd.store(sums, at, simd.zeros(np.int32, _LANES))
