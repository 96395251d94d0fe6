"""The tile routine: kernel values of a partition of row sets against a block of column sets.

Intersections are summed as integers, level by level, and only then weighted, in a fixed order.
So a value does not depend on how the sets were grouped, nor on which of them was the row. Pooled
vectors are whole numbers too, and short enough that their products are exact.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.matching.panels import (
    DEPTH,
    FIRST_LAYER,
    FIRST_POSTING,
    N_POSTINGS,
    POSTINGS_AT_ONCE,
    STRIP,
    Panels,
    prefetch_bins,
    squares_of,
)
from dpmk.pyramid.matching.walks import Walks, list_bit_layers, list_byte_layers, walk
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, compiled, inlined
from dpmk.pyramid.native.keys import FREE, find_slot
from dpmk.pyramid.signing.signatures import (
    MAX_PARTITION_SETS,
    Signatures,
    count_of,
    level_totals,
    self_matches,
    set_of,
)

_UPDATES_AT_ONCE = 1024
_LINE = 16  # rows are padded by a cache line, so that they do not all fall in one cache set


class Matcher:
    """Matches partitions of rows with one block of columns. One thread may use it at a time."""

    def __init__(self, grids: Grids, panels: Panels) -> None:
        self._grids, self._panels = grids, panels
        self._matches = np.empty(0, np.int32)
        self._digits = aligned_zeros((STRIP,), np.uint64)
        self._updates = np.empty(
            _UPDATES_AT_ONCE + (MAX_PARTITION_SETS + 1) * POSTINGS_AT_ONCE, np.int64
        )
        self._columns = _own_values(grids, panels.sizes, panels.totals, panels.squares)

    def values(self, rows: Signatures) -> np.ndarray:
        """The float32 tile of these rows against all the columns."""
        tile = np.empty((len(rows.sizes), len(self._panels.sizes)), np.float32)
        self.match(rows, tile)
        return tile

    def match(self, rows: Signatures, out: np.ndarray) -> None:
        """Fill `out` (rows, any number of leading columns), rounding once if it is float32."""
        grids, n_columns = self._grids, out.shape[1]
        largest = level_totals(grids, rows.sizes, rows.totals).max(axis=1)
        matches, walks = self._room(*out.shape), Walks.allocate(largest)
        *others, (unit, shifts) = _passes(grids, largest.max())
        earlier = np.zeros(matches.shape if others else (0, 0))
        for other_unit, other_shifts in others:
            self._count(rows, other_shifts, walks, matches)
            earlier += matches * other_unit
        self._count(rows, shifts, walks, matches)
        divisor = 0.0 if grids.parameters.normalize else grids.n_pyramids / grids.mass_unit
        pooled, blend = rows.pooled.astype(np.float32), (np.empty((0, 0), np.float32), 0.0, 0.0)
        if pooling := grids.pooling:
            blend = pooled @ self._panels.pooled[:n_columns].T, pooling.share, pooling.sharpness
        sides = _own_values(grids, rows.sizes, rows.totals, squares_of(pooled)), self._columns
        values, top = np.empty(n_columns, out.dtype), grids.level_values[-1]
        _finish(matches, unit, earlier, sides, top, divisor, blend, values, out)

    def intersections(self, rows: Signatures, level: int) -> np.ndarray:
        """The whole numbers (rows, columns) that one level matches, over all pyramids."""
        matches = self._room(len(rows.sizes), n_columns := len(self._panels.sizes))
        walks = Walks.allocate(level_totals(self._grids, rows.sizes, rows.totals)[:, level])
        self._count(rows, {level: 0}, walks, matches)
        return matches[:, :n_columns].copy()

    def cosines(self, rows: Signatures) -> np.ndarray:
        """Of the pooled vectors (rows, columns); 0 where a set is empty."""
        pooled, panels = rows.pooled.astype(np.float32), self._panels
        lengths = np.sqrt(np.outer(squares_of(pooled), panels.squares)).clip(1)
        return (pooled @ panels.pooled.T / lengths).astype(np.float32)

    def _room(self, n_rows: int, n_columns: int) -> np.ndarray:
        width = -(-n_columns // STRIP) * STRIP + _LINE
        if n_rows * width > len(self._matches):
            most = len(self._panels.bits) * STRIP + _LINE
            self._matches = aligned_zeros((n_rows * most,), np.int32)
        return self._matches[: n_rows * width].reshape(n_rows, width)

    def _count(
        self, rows: Signatures, shifts: dict[int, int], walks: Walks, matches: np.ndarray
    ) -> None:
        """Set `matches` to the sum of some levels' intersections, each shifted left."""
        panels, n_strips = self._panels, matches.shape[1] // STRIP
        matches[...] = 0
        for level, shift in shifts.items():
            segments = np.arange(level, len(rows.starts) - 1, self._grids.n_levels - 1)
            shared = np.empty((3, np.diff(rows.starts[:, 0])[segments].sum() + 1), np.int32)
            n_shared = _find_shared(rows, segments, panels, shared)
            walks.clear()
            _route(rows, shared, n_shared, panels, shift, walks, self._updates, matches)
            walk(walks, panels.bits[:n_strips], panels.bytes, shift, self._digits, matches)


def _passes(grids: Grids, largest_total: int) -> Iterator[tuple[float, dict[int, int]]]:
    """Groups of levels that share an integer sum: the sum's unit, and each level's shift in it.

    Where levels are worth powers of two, as by default, one sum holds them all with no rounding.
    """
    values = {level: v for level, v in enumerate(grids.level_values[:-1].tolist()) if v}
    if values and all(math.frexp(value)[0] == 0.5 for value in values.values()):
        unit = min(values.values())
        if sum(values.values()) / unit * largest_total < 2**31:
            yield unit, {level: round(math.log2(v / unit)) for level, v in values.items()}
            return
    yield from [(value, {level: 0}) for level, value in values.items()] or [(0.0, {})]


def _own_values(
    grids: Grids, sizes: np.ndarray, totals: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each set's mass at the top level, its match with itself, and its pooled vector's."""

    return sizes * float(grids.n_pyramids), self_matches(grids, sizes, totals), squares


@compiled
def _find_shared(rows: Signatures, segments: np.ndarray, panels: Panels, shared: np.ndarray) -> int:
    """List the rows' bins that the columns hold too: number in the panels, first and last entry."""
    n_shared = np.uint64(0)
    for segment in segments:
        table = panels.table[panels.table_starts[segment] : panels.table_starts[segment + 1]]
        start = rows.starts[segment, 1]
        first, last = np.uint64(rows.starts[segment, 0]), np.uint64(rows.starts[segment + 1, 0])
        for index in range(first, last):
            found = table[find_slot(table, panels.keys, rows.keys[index])]
            shared[0, n_shared], shared[1, n_shared] = found, start
            start += rows.holders[index]
            shared[2, n_shared] = start
            n_shared += np.uint64(found != FREE)
    return int(np.int64(n_shared))


@compiled
def _route(
    rows: Signatures,
    shared: np.ndarray,
    n_shared: int,
    panels: Panels,
    shift: int,
    walks: Walks,
    updates: np.ndarray,
    matches: np.ndarray,
) -> None:
    """Match postings now, and list the layers for later."""
    bins, n_updates = shared[0, :n_shared], 0
    for index in range(n_shared):
        prefetch_bins(panels, bins, index)
        entries = rows.entries[np.uint32(shared[1, index]) : np.uint32(shared[2, index])]
        place = panels.places[np.uint32(bins[index])]
        first, depth = np.int64(place[FIRST_LAYER]), np.int64(place[DEPTH])
        if depth < 0:
            list_byte_layers(entries, first, -depth, walks)
        elif depth:
            list_bit_layers(entries, first, depth, walks)
        start = np.int64(place[FIRST_POSTING])
        stop = start + place[N_POSTINGS]
        while start < stop:
            postings = simd.load(panels.postings, start, POSTINGS_AT_ONCE)
            n_wanted = min(
                stop - start, simd.leading_below(postings & 0xFFFFFFFF, matches.shape[1])
            )
            n_updates = _list_updates(
                entries, depth, postings, n_wanted, matches, updates, n_updates
            )
            if n_updates > _UPDATES_AT_ONCE:
                _apply(updates, n_updates, shift, matches)
                n_updates = 0
            start += POSTINGS_AT_ONCE
    _apply(updates, n_updates, shift, matches)


@inlined
def _list_updates(
    entries: np.ndarray,
    depth: int,
    postings: Any,
    n_wanted: int,
    matches: np.ndarray,
    updates: np.ndarray,
    n_updates: int,
) -> int:
    """An update is amount << 32 | cell. Applying many in a row lets their cache misses overlap."""
    for entry in entries:
        count = count_of(entry) - depth
        # The count is the high half, so the smaller word has the smaller count.
        smaller = simd.unsigned_min(postings, postings & 0xFFFFFFFF | count << 32)
        simd.store(updates, n_updates, smaller + set_of(entry) * matches.shape[1])
        n_updates += n_wanted if count > 0 else 0
    return n_updates


@inlined
def _apply(updates: np.ndarray, n_updates: int, shift: int, matches: np.ndarray) -> None:
    for index in range(n_updates):
        matches[0, np.uint32(updates[index])] += updates[index] >> 32 << shift


@compiled
def _finish(
    matches: np.ndarray,
    unit: float,
    earlier: np.ndarray,
    sides: tuple,
    top_value: float,
    divisor: float,
    blend: tuple,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the top level, where all features meet; then divide, or normalise if `divisor` is 0."""
    (row_features, row_selves, row_squares), (column_features, column_selves, squares) = sides
    products, share, sharpness = blend
    for row in range(len(out)):
        features, own = row_features[row], row_selves[row]
        for column in range(len(values)):
            total = matches[row, column] * unit + (earlier[row, column] if len(earlier) else 0.0)
            total += min(features, column_features[column]) * top_value
            other = column_selves[column]
            scale = divisor if divisor else np.sqrt(own * other)
            value = total / scale if scale else np.float64(own == other)
            if len(products):
                pooled = _pooled(
                    products[row, column], row_squares[row], squares[column], sharpness
                )
                value += share * (pooled - value)
            values[column] = value
        for column in range(len(values)):
            out[row, column] = values[column]


@inlined
def _pooled(product: float, square: float, other_square: float, sharpness: float) -> float:
    lengths = np.sqrt(square * other_square)
    cosine = product / lengths
    gap = 1 + sharpness * (1 - cosine)
    value = 1 / ((gap * gap) * (gap * gap)) if sharpness else (1 + cosine) / 2
    return value if lengths else np.float64(square == other_square)  # an empty set has no length


def transpose_into(source: np.ndarray, out: np.ndarray) -> None:
    """`out[...] = source.T`, in bands narrow enough to stay in cache."""
    for row in range(0, len(source), _LINE):
        out[:, row : row + _LINE] = source[row : row + _LINE].T


def mirror_lower_triangle(matrix: np.ndarray) -> None:
    for start in range(0, len(matrix), 128):
        stop = start + 128
        matrix[:start, start:stop] = matrix[start:stop, :start].T
        square = matrix[start:stop, start:stop]
        square[...] = np.where(np.tri(len(square), dtype=bool), square, square.T)
