"""Distances and dot products between the features of two sets."""

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids.forest import LARGEST_LENGTH
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import as_readable, compiled, inlined, read_only

# A squared distance below this share of the squared lengths has lost too many digits.
_TRUSTED_SHARE = 1e-5
_SINGLE_ROUNDING, _FARTHEST = 2.0**-23, 1e12
_LANES = 8


def as_real(features: np.ndarray) -> np.ndarray:
    """A read-only copy in float64. NumPy converts float16 several times more slowly."""
    values = np.empty(features.shape)
    _convert(as_readable(np.asarray(features)).reshape(-1), values.reshape(-1))
    if features.itemsize > 4 and abs(values).max(initial=0) > LARGEST_LENGTH:
        raise InputError("A feature is too large to compare exactly. Check for fill values.")
    return read_only(values)


def squared_lengths(values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", values, values)


def distance_matrix(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The Euclidean distances between the rows of two results of `as_real`."""
    squares = squared_lengths(one), squared_lengths(other)
    matrix = one @ other.T
    _products_to_distances(matrix, *squares, one, other)
    return matrix


class DistanceFloors:
    """Distances from one set's features in float32, less all that rounding can have added."""

    def __init__(self, one: np.ndarray) -> None:
        self._centre = one.mean(axis=0)
        self.unit = max(float(abs(one - self._centre).max() or 1), 1e-300)
        self._values, self._squares = self._rough(one)

    def of(self, features: np.ndarray) -> np.ndarray:
        """(these features, the set's), in `unit`s."""
        values, squares = self._rough(features)
        matrix = values @ self._values.T
        _products_to_floors(matrix, squares, self._squares)
        return matrix

    def _rough(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.empty(features.shape, np.float32)
        _centre_and_scale(as_real(features), self._centre, 1 / self.unit, values)
        error = (len(self._centre) + 8) * _SINGLE_ROUNDING
        return values, squared_lengths(values) * np.float32(1 - error) - np.float32(1e-30)


def paired_distances(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each row from the same row of the other."""
    gaps = one - other
    return np.sqrt(paired_products(gaps, gaps))


def paired_products(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each row with the same row of the other. Unlike BLAS, it has one order on every CPU."""
    products = np.empty(len(one))
    _multiply_pairs(read_only(one), read_only(other), products)
    return products


@compiled
def _convert(source: np.ndarray, values: np.ndarray) -> None:
    whole = len(values) // _LANES * _LANES
    for start in range(0, whole, _LANES):
        simd.store(values, start, simd.load_real(source, start, _LANES))
    for start in range(whole, len(values)):
        simd.store(values, start, simd.load_real(source, start, 1))


@compiled
def _centre_and_scale(
    features: np.ndarray, centre: np.ndarray, factor: float, values: np.ndarray
) -> None:
    """A far value is brought nearer, which keeps squares finite and only shortens distances."""
    for row in range(len(features)):
        for column in range(len(centre)):
            value = (features[row, column] - centre[column]) * factor
            values[row, column] = min(max(value, -_FARTHEST), _FARTHEST)


@compiled
def _products_to_floors(
    matrix: np.ndarray, row_squares: np.ndarray, column_squares: np.ndarray
) -> None:
    for row in range(len(row_squares)):
        own = row_squares[row]
        for column in range(len(column_squares)):
            square = own + column_squares[column] - np.float32(2) * matrix[row, column]
            matrix[row, column] = np.sqrt(max(square, np.float32(0)))


@compiled
def _multiply_pairs(one: np.ndarray, other: np.ndarray, products: np.ndarray) -> None:
    for row in range(len(one)):
        product = 0.0
        for column in range(one.shape[1]):
            product += one[row, column] * other[row, column]
        products[row] = product


@compiled
def _products_to_distances(
    matrix: np.ndarray,
    row_squares: np.ndarray,
    column_squares: np.ndarray,
    one: np.ndarray,
    other: np.ndarray,
) -> None:
    for row in range(len(one)):
        n_doubtful, own = 0, row_squares[row]
        for column in range(len(other)):
            square = own + column_squares[column] - 2 * matrix[row, column]
            is_doubtful = square < _TRUSTED_SHARE * (own + column_squares[column])
            matrix[row, column] = -1.0 if is_doubtful else np.sqrt(square)
            n_doubtful += is_doubtful
        for column in range(len(other) if n_doubtful else 0):
            if matrix[row, column] < 0:
                matrix[row, column] = _distance(one[row], other[column])


@inlined
def _distance(one: np.ndarray, other: np.ndarray) -> float:
    square = 0.0
    for column in range(len(one)):
        square += (one[column] - other[column]) ** 2
    return np.sqrt(square)
