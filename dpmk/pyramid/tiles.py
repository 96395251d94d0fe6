"""The tile routine: kernel values of a partition of row sets against a block of column sets.

Intersections are summed as integers, level by level, and only then weighted, in a fixed order.
So a value does not depend on how the sets were grouped, nor on which of them was the row.
"""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid import simd
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.jit import aligned_zeros, compiled, inlined
from dpmk.pyramid.keys import FREE, find_slot
from dpmk.pyramid.panels import BITS, BYTE_LAYER, POSTINGS, STRIP, STRIP_WORDS, Panels
from dpmk.pyramid.sets import offsets_of
from dpmk.pyramid.signatures import Signatures, count_of, set_of

_BATCH = 16  # bit layers added at once
_BYTE_LANES = 4 * simd.REGISTER_BYTES
_LINE = 16  # rows are padded by a cache line, so that they do not all fall in one cache set


class _Walks(NamedTuple):
    """For one level, the layers that each row must visit.

    A row has no more of them than features, so one stretch of `layers` holds both its bit layers,
    from the front, and its byte layers (as layer << 8 | count), from the back.
    """

    starts: np.ndarray  # (rows + 1,)
    ends: np.ndarray  # (2, rows): where the bit layers end, and where the byte layers begin
    layers: np.ndarray


class Matcher:
    """Matches partitions of rows with one block of columns. One thread may use it at a time."""

    def __init__(self, grids: Grids, panels: Panels) -> None:
        self._grids, self._panels = grids, panels
        self._width = len(panels.bits) * STRIP + _LINE
        self._matches = aligned_zeros((0, self._width), np.int32)
        self._totals = aligned_zeros((0, self._width), np.float64)
        self._planes = aligned_zeros((33, STRIP_WORDS), np.uint64)

    def match(self, rows: Signatures, out: np.ndarray) -> None:
        """Fill `out` (rows, any number of leading columns), rounding once if it is float32."""
        grids, n_rows = self._grids, len(rows.sizes)
        n_strips = -(-out.shape[1] // STRIP)
        if n_rows > len(self._matches):
            self._matches = aligned_zeros((n_rows, self._width), np.int32)
            self._totals = aligned_zeros((n_rows, self._width), np.float64)
        starts = offsets_of(rows.sizes * grids.n_pyramids + 2 * _BATCH)
        walks = _Walks(starts, np.empty((2, n_rows), np.uint64), np.empty(starts[-1], np.uint32))
        totals = self._totals[:n_rows]
        totals[:, : n_strips * STRIP] = 0
        for level, value in enumerate(grids.level_values[:-1]):
            if value:
                segments = np.arange(level, len(rows.starts) - 1, grids.n_levels - 1)
                _route(rows, segments, self._panels, n_strips * STRIP, walks, self._matches)
                _walk(walks, self._panels, n_strips, self._planes, self._matches, value, totals)
        column_sizes = self._panels.sizes[: out.shape[1]]
        _finish(
            totals,
            (rows.sizes * float(grids.n_pyramids), _self_totals(grids, rows.sizes)),
            (column_sizes * float(grids.n_pyramids), _self_totals(grids, column_sizes)),
            grids.level_values[-1],
            0.0 if grids.parameters.normalize else float(grids.n_pyramids),
        )
        out[...] = totals[:, : out.shape[1]]


def _self_totals(grids: Grids, sizes: np.ndarray) -> np.ndarray:
    """Summed just as a pair's total is, so that equal sets score exactly 1."""
    totals = np.zeros(len(sizes))
    for value in grids.level_values:
        totals += sizes * grids.n_pyramids * value
    return totals


@compiled
def _route(
    rows: Signatures,
    segments: np.ndarray,
    panels: Panels,
    n_columns: int,
    walks: _Walks,
    matches: np.ndarray,
) -> None:
    """Look up the rows' bins: match the rare ones now, and list the layers of the common ones."""
    for row in range(len(rows.sizes)):
        walks.ends[0, row], walks.ends[1, row] = walks.starts[row], walks.starts[row + 1]
    for segment in segments:
        table = panels.table[panels.table_starts[segment] : panels.table_starts[segment + 1]]
        start = rows.starts[segment, 1]
        for index in range(
            np.uint64(rows.starts[segment, 0]), np.uint64(rows.starts[segment + 1, 0])
        ):
            entries = rows.entries[start : start + rows.holders[index]]
            start += len(entries)
            found = table[find_slot(table, panels.keys, rows.keys[index])]
            if found == FREE:
                continue
            place = panels.places[np.uint32(found)]
            form, first, extent = place[0], np.int64(place[1]), np.int64(place[2])
            if form == POSTINGS:
                _match_postings(
                    entries, panels.postings[first : first + extent], n_columns, matches
                )
            elif form == BITS:
                _list_bit_layers(entries, first, extent, walks)
            else:
                _list_byte_layers(entries, first, extent, walks)


@inlined
def _match_postings(
    entries: np.ndarray, postings: np.ndarray, n_columns: int, matches: np.ndarray
) -> None:
    n_postings = len(postings)
    while n_postings and postings[n_postings - 1, 0] >= n_columns:
        n_postings -= 1
    for entry in entries:
        row, count = np.uint64(set_of(entry)), count_of(entry)
        for index in range(n_postings):
            matches[row, postings[index, 0]] += min(count, postings[index, 1])


_COUNTING = np.arange(_BATCH, dtype=np.uint32)


@inlined
def _list_bit_layers(entries: np.ndarray, first: int, extent: int, walks: _Walks) -> None:
    # Writing a whole batch and keeping part of it spares a loop whose length cannot be predicted.
    batch = simd.load(_COUNTING, 0, _BATCH) + first
    for entry in entries:
        row, count = np.uint64(set_of(entry)), min(count_of(entry), extent)
        end = np.int64(walks.ends[0, row])
        simd.store(walks.layers, end, batch)
        for done in range(_BATCH, count, _BATCH):
            simd.store(walks.layers, end + done, batch + done)
        walks.ends[0, row] = end + count


@inlined
def _list_byte_layers(entries: np.ndarray, first: int, extent: int, walks: _Walks) -> None:
    for entry in entries:
        row, count = np.uint64(set_of(entry)), min(count_of(entry), extent * BYTE_LAYER)
        layer = first
        while count > 0:
            walks.ends[1, row] -= np.uint64(1)
            walks.layers[walks.ends[1, row]] = layer << 8 | min(count, BYTE_LAYER)
            count, layer = count - BYTE_LAYER, layer + 1


@compiled
def _walk(
    walks: _Walks,
    panels: Panels,
    n_strips: int,
    planes: np.ndarray,
    matches: np.ndarray,
    value: float,
    totals: np.ndarray,
) -> None:
    """Add a level to `totals`, and clear `matches`. Strips go outside, so each stays in cache."""
    masks = planes.view(np.uint16)
    for row in range(len(totals)):
        simd.store(walks.layers, walks.ends[0, row], simd.zeros(np.uint32, _BATCH))
    for strip in range(n_strips):
        for row in range(len(totals)):
            found = matches[row, strip * STRIP :]
            byte_layers = walks.layers[np.int64(walks.ends[1, row]) : walks.starts[row + 1]]
            _add_bytes(byte_layers, panels.bytes[strip], found)
            bit_layers = walks.layers[walks.starts[row] : np.int64(walks.ends[0, row])]
            n_planes = _count_bits(bit_layers, panels.bits[strip], planes)
            for group in range(STRIP // 16):
                counts = simd.load(found, group * 16, 16)
                simd.store(found, group * 16, simd.zeros(np.int32, 16))
                for plane in range(n_planes):
                    counts = simd.add_where(counts, masks[plane, group], 1 << plane)
                place = (row, strip * STRIP + group * 16)
                gain = simd.convert(counts, np.float64) * value
                simd.store(totals, place, simd.load(totals, place, 16) + gain)


@inlined
def _add_bytes(layers: np.ndarray, panel: np.ndarray, found: np.ndarray) -> None:
    for start in range(0, len(layers), 256):  # 256 bytes cannot overflow 16 bits
        for lane in range(0, STRIP, _BYTE_LANES):
            sums = simd.zeros(np.uint16, _BYTE_LANES)
            for layer in layers[start : start + 256]:
                counts = simd.convert(simd.load(panel, (layer >> 8, lane), _BYTE_LANES), np.uint16)
                sums = sums + simd.unsigned_min(counts, layer & 255)
            simd.store(
                found, lane, simd.load(found, lane, _BYTE_LANES) + simd.convert(sums, np.int32)
            )


@inlined
def _count_bits(layers: np.ndarray, panel: np.ndarray, planes: np.ndarray) -> int:
    """Count each column's bits over the layers, in binary: plane p gets digit p of all 512 counts.

    This is a Harley-Seal adder tree. The last batch runs on into the empty layers that pad the list.
    """
    n_planes = 0
    while len(layers) >> n_planes:
        simd.store(planes, (n_planes, 0), simd.zeros(np.uint64, STRIP_WORDS))
        n_planes += 1
    ones = twos = fours = eights = simd.zeros(np.uint64, STRIP_WORDS)
    for start in range(0, len(layers), _BATCH):
        ones, twos, fours, first_carry = _add_eight(ones, twos, fours, layers, start, panel)
        ones, twos, fours, second_carry = _add_eight(ones, twos, fours, layers, start + 8, panel)
        eights, carry = _add_three(eights, first_carry, second_carry)
        for plane in range(4, n_planes):
            digit = simd.load(planes, (plane, 0), STRIP_WORDS)
            simd.store(planes, (plane, 0), digit ^ carry)
            carry = digit & carry
    simd.store(planes, (0, 0), ones)
    simd.store(planes, (1, 0), twos)
    simd.store(planes, (2, 0), fours)
    simd.store(planes, (3, 0), eights)
    return n_planes


@inlined
def _add_eight(
    ones: simd.Vector,
    twos: simd.Vector,
    fours: simd.Vector,
    layers: np.ndarray,
    start: int,
    panel: np.ndarray,
) -> tuple:
    ones, first = _add_layers(ones, layers, start, panel)
    ones, second = _add_layers(ones, layers, start + 2, panel)
    twos, low = _add_three(twos, first, second)
    ones, first = _add_layers(ones, layers, start + 4, panel)
    ones, second = _add_layers(ones, layers, start + 6, panel)
    twos, high = _add_three(twos, first, second)
    fours, carry = _add_three(fours, low, high)
    return ones, twos, fours, carry


@inlined
def _add_layers(ones: simd.Vector, layers: np.ndarray, start: int, panel: np.ndarray) -> tuple:
    first = simd.load(panel, (layers[np.uint64(start)], 0), STRIP_WORDS)
    second = simd.load(panel, (layers[np.uint64(start + 1)], 0), STRIP_WORDS)
    return _add_three(ones, first, second)


@inlined
def _add_three(a: simd.Vector, b: simd.Vector, c: simd.Vector) -> tuple:
    """A full adder on each bit: the sum and the carry."""
    either = b ^ c
    return a ^ either, (b & c) | (a & either)


@compiled
def _finish(
    totals: np.ndarray, rows: tuple, columns: tuple, top_value: float, divisor: float
) -> None:
    """Add the top level, where all features meet; then divide, or normalise if `divisor` is 0."""
    (row_features, row_selves), (column_features, column_selves) = rows, columns
    for row in range(len(totals)):
        values, features, own = totals[row], row_features[row], row_selves[row]
        for column in range(len(column_features)):
            total = values[column] + min(features, column_features[column]) * top_value
            other = column_selves[column]
            scale = divisor if divisor else np.sqrt(own * other)
            values[column] = total / scale if scale else np.float64(own == other)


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
