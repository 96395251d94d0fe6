"""From features to the keys of their bins on uniform grids.

A feature's cell is defined in float64, with the projection summed from the first column to the
last. A float32 product finds nearly all cells, and those within its error of an edge are redone.
Each vector lane holds one feature, so nothing is ever summed across lanes.
"""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid.grids.parameters import MAX_LEVELS
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, as_readable, compiled, inlined, read_only
from dpmk.pyramid.native.keys import random_words

# Twelve running sums, of two registers by six components, fit every CPU's registers.
LANES = simd.REGISTER_BYTES // 2
COMPONENTS_AT_ONCE = 6
CELL_LIMIT = 2.0**53  # past it, float64 cannot tell neighbouring cells apart
ALL_BINNED = -1


class Binner(NamedTuple):
    """Grids, laid out for the compiled routines. Without projections, those arrays are empty."""

    centre: np.ndarray  # (d,)
    shifts: np.ndarray  # (H, k)
    side: float
    multipliers: np.ndarray  # (levels, k) for hashing a cell
    projections: np.ndarray  # (H, k, d)
    rough_projections: np.ndarray  # (H, groups, d, COMPONENTS_AT_ONCE) float32
    whole_shifts: np.ndarray  # (H, k) in cells
    rough_terms: np.ndarray  # (H, k, 3) float32: rest of the shift, error per length, safe band


def make_binner(
    centre: np.ndarray, projections: np.ndarray | None, shifts: np.ndarray, side: float
) -> Binner:
    (n_pyramids, k), d = shifts.shape, len(centre)
    rough_terms = np.zeros((n_pyramids, k, 3), np.float32)
    whole_shifts = np.floor(shifts / side)
    if projections is None:
        projections, rough = np.empty((0, 0, 0)), np.empty((0, 0, 0, 0))
    else:
        padded = np.pad(projections, ((0, 0), (0, -k % COMPONENTS_AT_ONCE), (0, 0)))
        rough = padded.reshape(n_pyramids, -1, COMPONENTS_AT_ONCE, d).transpose(0, 1, 3, 2)
        # A sum of d products errs by at most d roundings of |feature| * |direction|; a few more
        # cover the conversions, and the second factor the error in the lengths themselves.
        roundings = (d + 8) * 2.0**-24
        rough_terms[..., 0] = shifts / side - whole_shifts
        rough_terms[..., 1] = np.linalg.norm(projections, axis=2) * roundings * (1 + 4 * roundings)
        rough_terms[..., 2] = 0.5 - 2.0**-21 - np.abs(whole_shifts) * 2.0**-50
    multipliers = random_words(MAX_LEVELS * k, seed=0).view(np.int64).reshape(-1, k) | 1
    rest = multipliers, projections, rough.astype(np.float32), whole_shifts.astype(np.int64)
    return Binner(read_only(centre), read_only(shifts), side, *map(read_only, (*rest, rough_terms)))


def bin_keys(binner: Binner, features: np.ndarray, n_levels: int) -> tuple[np.ndarray, int]:
    """Keys (H, levels, features), and the first row too large to bin or else ALL_BINNED."""
    (n_pyramids, k), d = binner.shifts.shape, len(binner.centre)
    keys = np.empty((n_pyramids, n_levels, -(-len(features) // LANES) * LANES), np.int64)
    scratch = (
        aligned_zeros((d, LANES), np.float64),
        aligned_zeros((d + 1, LANES), np.float32),
        aligned_zeros((k + COMPONENTS_AT_ONCE, LANES), np.float32),
        aligned_zeros((k, LANES), np.int64),
    )
    bad_row = _bin_features(as_readable(features), binner, scratch, keys)
    return keys.view(np.uint64), bad_row


@compiled
def _bin_features(features: np.ndarray, binner: Binner, scratch: tuple, keys: np.ndarray) -> int:
    for start in range(0, len(features), LANES):
        for lane in range(0, LANES, 4):
            _transpose(features, start + lane, binner.centre, scratch[0], lane)
        bad_lane = _bin_lanes(binner, scratch, keys, start)
        if bad_lane != ALL_BINNED:
            return start + bad_lane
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


@compiled
def _bin_lanes(binner: Binner, scratch: tuple, keys: np.ndarray, start: int) -> int:
    points, rough_points, projected, cells = scratch
    is_projected = len(binner.projections) > 0
    if is_projected:
        _roughen(points, binner.side, rough_points)
    for pyramid in range(len(keys)):
        if is_projected:
            _project(rough_points, binner.rough_projections, pyramid, projected)
        for component in range(len(cells)):
            if is_projected:
                doubtful = _rough_cells(binner, scratch, pyramid, component)
            else:
                shifted = (
                    simd.load(points, (component, 0), LANES) + binner.shifts[pyramid, component]
                )
                cell = simd.floor(shifted / binner.side)
                simd.store(cells, (component, 0), simd.convert(cell, np.int64))
                doubtful = simd.not_below(simd.absolute(cell), CELL_LIMIT)
            for lane in range(LANES if doubtful else 0):
                if doubtful >> lane & 1:
                    exact = _exact_cell(binner, points, lane, pyramid, component)
                    if not abs(exact) < CELL_LIMIT:
                        return lane
                    cells[component, lane] = np.int64(exact)
        _hash_cells(cells, binner.multipliers, keys, pyramid, start)
    return ALL_BINNED


@inlined
def _roughen(points: np.ndarray, side: float, rough_points: np.ndarray) -> None:
    """Points in float32 and in units of the side, with their lengths as a last row."""
    squares, per_side = simd.zeros(np.float32, LANES), 1 / side
    for column in range(len(points)):
        values = simd.convert(simd.load(points, (column, 0), LANES) * per_side, np.float32)
        simd.store(rough_points, (column, 0), values)
        squares = simd.multiply_add(values, values, squares)
    simd.store(rough_points, (len(points), 0), simd.sqrt(squares))


@inlined
def _project(points: np.ndarray, directions: np.ndarray, pyramid: int, out: np.ndarray) -> None:
    for group in range(directions.shape[1]):
        a = b = c = d = e = f = simd.zeros(np.float32, LANES)
        for column in range(directions.shape[2]):
            values = simd.load(points, (column, 0), LANES)
            a = simd.multiply_add(values, directions[pyramid, group, column, 0], a)
            b = simd.multiply_add(values, directions[pyramid, group, column, 1], b)
            c = simd.multiply_add(values, directions[pyramid, group, column, 2], c)
            d = simd.multiply_add(values, directions[pyramid, group, column, 3], d)
            e = simd.multiply_add(values, directions[pyramid, group, column, 4], e)
            f = simd.multiply_add(values, directions[pyramid, group, column, 5], f)
        row = group * COMPONENTS_AT_ONCE
        simd.store(out, (row, 0), a)
        simd.store(out, (row + 1, 0), b)
        simd.store(out, (row + 2, 0), c)
        simd.store(out, (row + 3, 0), d)
        simd.store(out, (row + 4, 0), e)
        simd.store(out, (row + 5, 0), f)


@inlined
def _rough_cells(binner: Binner, scratch: tuple, pyramid: int, component: int) -> int:
    """Find a component's cells in float32, and flag the lanes that are too near an edge."""
    points, rough_points, projected, cells = scratch
    terms = binner.rough_terms
    place = simd.load(projected, (component, 0), LANES) + terms[pyramid, component, 0]
    cell = simd.floor(place)
    whole = simd.convert(simd.convert(cell, np.int32), np.int64)
    simd.store(cells, (component, 0), whole + binner.whole_shifts[pyramid, component])
    error = simd.load(rough_points, (len(points), 0), LANES) * terms[pyramid, component, 1]
    return simd.not_below(simd.absolute(place - cell - 0.5) + error, terms[pyramid, component, 2])


@inlined
def _exact_cell(
    binner: Binner, points: np.ndarray, lane: int, pyramid: int, component: int
) -> float:
    if len(binner.projections):
        place = 0.0
        for column in range(len(points)):
            place += points[column, lane] * binner.projections[pyramid, component, column]
    else:
        place = points[component, lane]
    return np.floor((place + binner.shifts[pyramid, component]) / binner.side)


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
