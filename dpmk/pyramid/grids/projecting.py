"""A feature's cell along a random direction: roughly for many at once, and exactly for one.

The cell is defined in float64, with the projection summed from the first column to the last. A
product of 16-bit whole numbers finds nearly all cells, and knows its own error. Each vector lane
holds one feature, so that product never sums across lanes.
"""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid.native import simd, words
from dpmk.pyramid.native.jit import aligned_zeros, compiled, inlined, read_only

# Twelve running sums, of two registers by six components, fit most CPUs' registers.
LANES = max(simd.REGISTER_BYTES // 2, words.SIDE)
COMPONENTS_AT_ONCE = 6
_COLUMNS = 16  # of one feature, read at once
_FEATURE_LENGTH = 32_000  # in whole numbers


class Directions(NamedTuple):
    """Projections and shifts, laid out for the compiled routines."""

    exact: np.ndarray  # (H, k, d)
    pairs: np.ndarray  # (H, groups, d / 2, COMPONENTS_AT_ONCE) words of two columns each
    whole_shifts: np.ndarray  # (H, k) in cells
    terms: np.ndarray  # (H, k, 4) float32: unit of `pairs`, rest of the shift, length, safe band
    rounding: float  # the most that `pairs` are off, as a share of a direction's length

    @classmethod
    def of(cls, projections: np.ndarray, shifts: np.ndarray) -> "Directions":
        """The shifts are in cells."""
        n_pyramids, k, d = projections.shape
        lengths = np.linalg.norm(projections, axis=2).clip(1e-30)
        longest = (2**31 - 1) / (1.01 * _FEATURE_LENGTH + d**0.5) - d**0.5  # so that no sum wraps
        units = np.maximum(lengths / longest, abs(projections).max(axis=2) / (2**15 - 1))
        whole = np.rint(projections / units[..., None])
        errors = np.linalg.norm(whole * units[..., None] - projections, axis=2) / lengths
        padded = np.pad(whole.astype(np.int16), ((0, 0), (0, -k % COMPONENTS_AT_ONCE), (0, d % 2)))
        pairs = padded.view(np.int32).reshape(n_pyramids, -1, COMPONENTS_AT_ONCE, (d + 1) // 2)
        whole_shifts = np.floor(shifts)
        band = 0.5 - 2.0**-21 - abs(whole_shifts) * 2.0**-50
        terms = np.stack([units, shifts - whole_shifts, lengths, band], axis=2, dtype=np.float32)
        arrays = projections, pairs.swapaxes(2, 3), whole_shifts.astype(np.int64), terms
        exact, pairs, whole_shifts, terms = map(read_only, arrays)
        # A few roundings in float32 come on top.
        return cls(exact, pairs, whole_shifts, terms, float(errors.max()) + 2.0**-20)


class Batch(NamedTuple):
    """Room for the features of all lanes. Lengths are in units of the bins' side."""

    gaps: np.ndarray  # (padded d,) float32: one feature, less the centre
    rows: np.ndarray  # (LANES, padded d) int16
    pairs: np.ndarray  # (padded d / 2, LANES) words
    units: np.ndarray  # (LANES,) of `pairs`
    lengths: np.ndarray  # (LANES,) at the most
    errors: np.ndarray  # (LANES,) the most that a product with a direction of length 1 is off
    products: np.ndarray  # (padded k, LANES) int32

    @classmethod
    def allocate(cls, k: int, d: int) -> "Batch":
        width = words.padded_width(d, np.int16)
        units, lengths, errors = aligned_zeros((3, LANES), np.float32)
        rows = aligned_zeros((width,), np.float32), aligned_zeros((LANES, width), np.int16)
        products = aligned_zeros((k + COMPONENTS_AT_ONCE, LANES), np.int32)
        pairs = aligned_zeros((width // 2, LANES), np.int32)
        return cls(*rows, pairs, units, lengths, errors, products)


@inlined
def load_batch(
    features: np.ndarray, start: int, centre: np.ndarray, side: float, rounding: float, batch: Batch
) -> None:
    """Past the end, the last feature is repeated. One that overflows gets an error of NaN."""
    slack = np.float32(1 + (len(centre) + 8) * 2.0**-22)  # for the error of a sum of squares
    for lane in range(LANES):
        squares = _load_gaps(features, min(start + lane, len(features) - 1), centre, side, batch)
        length = np.sqrt(squares) * slack + np.float32(1e-15)  # in case the squares underflowed
        per_unit, left = np.float32(_FEATURE_LENGTH) / length, simd.zeros(np.float32, _COLUMNS)
        for at in range(0, len(centre), _COLUMNS):
            values = simd.load(batch.gaps, at, _COLUMNS) * per_unit
            whole = simd.rint(values)
            left = simd.multiply_add(values - whole, values - whole, left)
            within = simd.convert(simd.smaller(whole, _FEATURE_LENGTH), np.int32)  # not NaN
            simd.store(batch.rows, (lane, at), simd.convert(within, np.int16))
        lost = np.sqrt(simd.total(left)) * slack / per_unit
        batch.units[lane], batch.lengths[lane] = 1 / per_unit, length
        batch.errors[lane] = (lost + (length + lost) * rounding) * slack
    for lane in range(0, LANES, words.SIDE):
        words.transpose(batch.rows, lane, batch.pairs, lane)


@inlined
def _load_gaps(
    features: np.ndarray, row: int, centre: np.ndarray, side: float, batch: Batch
) -> np.float32:
    """Gives their sum of squares."""
    whole, per_side = len(centre) // _COLUMNS * _COLUMNS, 1 / side
    squares, rest = simd.zeros(np.float32, _COLUMNS), np.float32(0)
    for at in range(0, whole, _COLUMNS):
        simd.prefetch(features, (row + 4, at))
        gaps = simd.load_real(features, (row, at), _COLUMNS) - simd.load(centre, at, _COLUMNS)
        values = simd.convert(gaps * per_side, np.float32)
        simd.store(batch.gaps, at, values)
        squares = simd.multiply_add(values, values, squares)
    for at in range(whole, len(centre)):
        batch.gaps[at] = _gap(features, row, at, centre) * per_side
        rest += batch.gaps[at] * batch.gaps[at]
    return simd.total(squares) + rest


@inlined
def _gap(features: np.ndarray, row: int, column: int, centre: np.ndarray) -> float:
    return simd.total(simd.load_real(features, (row, column), 1)) - centre[column]


@inlined
def project(batch: Batch, directions: np.ndarray, pyramid: int) -> None:
    out = batch.products
    for group in range(directions.shape[1]):
        a = b = c = d = e = f = simd.zeros(np.int32, LANES)
        for pair in range(directions.shape[2]):
            values = simd.load(batch.pairs, (pair, 0), LANES)
            a = words.add_pair_products(a, values, directions[pyramid, group, pair, 0])
            b = words.add_pair_products(b, values, directions[pyramid, group, pair, 1])
            c = words.add_pair_products(c, values, directions[pyramid, group, pair, 2])
            d = words.add_pair_products(d, values, directions[pyramid, group, pair, 3])
            e = words.add_pair_products(e, values, directions[pyramid, group, pair, 4])
            f = words.add_pair_products(f, values, directions[pyramid, group, pair, 5])
        row = group * COMPONENTS_AT_ONCE
        simd.store(out, (row, 0), a)
        simd.store(out, (row + 1, 0), b)
        simd.store(out, (row + 2, 0), c)
        simd.store(out, (row + 3, 0), d)
        simd.store(out, (row + 4, 0), e)
        simd.store(out, (row + 5, 0), f)


@inlined
def rough_cells(
    batch: Batch, directions: Directions, pyramid: int, component: int, cells: np.ndarray
) -> int:
    """Store a component's cells, and flag the lanes that are too near an edge to be sure."""
    terms = directions.terms
    products = simd.convert(simd.load(batch.products, (component, 0), LANES), np.float32)
    units = simd.load(batch.units, 0, LANES) * terms[pyramid, component, 0]
    place = simd.multiply_add(products, units, terms[pyramid, component, 1])
    cell = simd.floor(place)
    whole = simd.convert(simd.convert(cell, np.int32), np.int64)
    simd.store(cells, (component, 0), whole + directions.whole_shifts[pyramid, component])
    errors, off_centre = simd.load(batch.errors, 0, LANES), simd.absolute(place - cell - 0.5)
    reach = simd.multiply_add(errors, terms[pyramid, component, 2], off_centre)
    return simd.not_below(reach, terms[pyramid, component, 3])


@compiled
def exact_cell(
    features: np.ndarray,
    row: int,
    centre: np.ndarray,
    direction: np.ndarray,
    shift: float,
    side: float,
    most: float,
) -> float:
    """`most` bounds the projection, in cells. A sum in any order nearly always settles the cell."""
    whole, sums, place = len(centre) // 32 * 32, simd.zeros(np.float64, 32), 0.0
    for at in range(0, whole, 32):
        gaps = simd.load_real(features, (row, at), 32) - simd.load(centre, at, 32)
        sums = simd.multiply_add(gaps, simd.load(direction, at, 32), sums)
    for at in range(whole, len(centre)):
        place += _gap(features, row, at, centre) * direction[at]
    place, error = place + simd.total(sums), most * side * (len(centre) + 8) * 2.0**-51 + 1e-310
    cell = np.floor((place - error + shift) / side)
    if cell == np.floor((place + error + shift) / side):
        return cell
    place = 0.0
    for at in range(len(centre)):
        place += _gap(features, row, at, centre) * direction[at]
    return np.floor((place + shift) / side)
