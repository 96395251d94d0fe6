"""From features to the keys of their bins on uniform grids. A vector lane holds one feature."""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid.grids.parameters import MAX_LEVELS
from dpmk.pyramid.grids.projecting import (
    LANES,
    Batch,
    Directions,
    exact_cell,
    load_batch,
    project,
    rough_cells,
)
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, as_readable, compiled, inlined, read_only
from dpmk.pyramid.native.keys import random_words

CELL_LIMIT = 2.0**53  # past it, float64 cannot tell neighbouring cells apart
ALL_BINNED = -1


class Binner(NamedTuple):
    """Grids, laid out for the compiled routines."""

    centre: np.ndarray  # (d,)
    shifts: np.ndarray  # (H, k)
    side: float
    multipliers: np.ndarray  # (levels, k) for hashing a cell
    directions: Directions | None


def make_binner(
    centre: np.ndarray, projections: np.ndarray | None, shifts: np.ndarray, side: float
) -> Binner:
    k = shifts.shape[1]
    multipliers = random_words(MAX_LEVELS * k, seed=0).view(np.int64).reshape(-1, k) | 1
    directions = None if projections is None else Directions.of(projections, shifts / side)
    return Binner(read_only(centre), read_only(shifts), side, read_only(multipliers), directions)


def bin_keys(binner: Binner, features: np.ndarray, n_levels: int) -> tuple[np.ndarray, int]:
    """Keys (H, levels, features), and the first row too large to bin or else ALL_BINNED."""
    (n_pyramids, k), d = binner.shifts.shape, len(binner.centre)
    keys = np.empty((n_pyramids, n_levels, -(-len(features) // LANES) * LANES), np.int64)
    features, cells = as_readable(features), aligned_zeros((k, LANES), np.int64)
    if binner.directions:
        bad_row = _bin_projected(features, binner, Batch.allocate(k, d), cells, keys)
    else:
        bad_row = _bin_columns(features, binner, aligned_zeros((d, LANES), np.float64), cells, keys)
    return keys.view(np.uint64), bad_row


@compiled
def _bin_projected(
    features: np.ndarray, binner: Binner, batch: Batch, cells: np.ndarray, keys: np.ndarray
) -> int:
    centre, shifts, side, multipliers, directions = binner
    assert directions is not None
    for start in range(0, len(features), LANES):
        load_batch(features, start, centre, side, directions.rounding, batch)
        for pyramid in range(len(keys)):
            project(batch, directions.pairs, pyramid)
            for component in range(len(cells)):
                doubtful = rough_cells(batch, directions, pyramid, component, cells)
                while doubtful:
                    lane, doubtful = simd.lowest_bit(doubtful), doubtful & doubtful - 1
                    row, at = min(start + lane, len(features) - 1), (pyramid, component)
                    most = np.float64(batch.lengths[lane]) * directions.terms[at][2]
                    direction = directions.exact[at]
                    cell = exact_cell(features, row, centre, direction, shifts[at], side, most)
                    if not abs(cell) < CELL_LIMIT:
                        return row
                    cells[component, lane] = np.int64(cell)
            _hash_cells(cells, multipliers, keys, pyramid, start)
    return ALL_BINNED


@compiled
def _bin_columns(
    features: np.ndarray, binner: Binner, points: np.ndarray, cells: np.ndarray, keys: np.ndarray
) -> int:
    for start in range(0, len(features), LANES):
        for lane in range(0, LANES, 4):
            _transpose(features, start + lane, binner.centre, points, lane)
        for pyramid in range(len(keys)):
            for column in range(len(cells)):
                shifted = simd.load(points, (column, 0), LANES) + binner.shifts[pyramid, column]
                cell = simd.floor(shifted / binner.side)
                too_large = simd.not_below(simd.absolute(cell), CELL_LIMIT)
                if too_large:
                    return start + simd.lowest_bit(too_large)
                simd.store(cells, (column, 0), simd.convert(cell, np.int64))
            _hash_cells(cells, binner.multipliers, keys, pyramid, start)
    return ALL_BINNED


@inlined
def _transpose(
    features: np.ndarray, row: int, centre: np.ndarray, points: np.ndarray, lane: int
) -> None:
    """Centre four features into four lanes. Past the end, the last one is repeated."""
    last, whole = len(features) - 1, len(centre) // 4 * 4
    rows = min(row, last), min(row + 1, last), min(row + 2, last), min(row + 3, last)
    for column in range(0, whole, 4):
        a = simd.load_real(features, (rows[0], column), 4)
        b = simd.load_real(features, (rows[1], column), 4)
        c = simd.load_real(features, (rows[2], column), 4)
        d = simd.load_real(features, (rows[3], column), 4)
        middle = simd.load(centre, column, 4)
        a, c = simd.interleave(a - middle, c - middle)
        b, d = simd.interleave(b - middle, d - middle)
        turned = simd.interleave(a, b) + simd.interleave(c, d)
        for step in range(4):
            simd.store(points, (column + step, lane), turned[step])
    for column in range(whole, len(centre)):
        for step in range(4):
            value = simd.load_real(features, (rows[step], column), 1)
            simd.store(points, (column, lane + step), value - centre[column])


@inlined
def _hash_cells(
    cells: np.ndarray, multipliers: np.ndarray, keys: np.ndarray, pyramid: int, start: int
) -> None:
    """The coarsest cell is hashed whole. Each finer level adds the bit that it splits that by."""
    coarsest, key = keys.shape[1] - 1, simd.zeros(np.int64, LANES)
    for level in range(coarsest, -1, -1):
        if level == coarsest:
            for component in range(len(cells)):
                cell = simd.load(cells, (component, 0), LANES) >> level
                # Folding high bits down keeps cells apart that differ by a large power of two.
                key = key + (cell + (cell >> 26)) * multipliers[level, component]
        else:
            for component in range(len(cells)):
                bit = simd.load(cells, (component, 0), LANES) & 1 << level
                key = simd.add_where(key, bit, multipliers[level, component])
        simd.store(keys, (pyramid, level, start), key)
