"""Solving support vector machines on one Gram matrix, two coefficients at a time.

The method and its stopping rule are LIBSVM's (Fan, Chen and Lin, 2005). LIBSVM itself would copy
the matrix for each class, scan it a value at a time, and start afresh for each C.
"""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dpmk.evaluate.svm.machines import Goals
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, compiled, inlined
from dpmk.threads import map_on_threads

log = logging.getLogger(__name__)

_STEPS_PER_SET, _MOST_ROUNDS = 50, 1000
_LANES = 32
_LEAST_CURVATURE = 1e-30


class Dual(NamedTuple):
    """Maximise b·targets - margin * |b| - b·(K + ridge)·b / 2, where sum(b) = 0 within bounds.

    The arrays are (outputs, sets). The bounds are multiplied by C, and the ridge is divided by it.
    """

    targets: np.ndarray
    low: np.ndarray
    high: np.ndarray
    margin: float
    ridge: np.ndarray

    @classmethod
    def of(cls, goals: Goals, is_squared: bool) -> "Dual":
        """Of a machine that pays C for each miss times its weight, or for its square."""
        targets, weights, margin = goals
        bounds = np.broadcast_to(np.inf, weights.shape) if is_squared else weights
        ridge = 0.5 / weights if is_squared else np.zeros(weights.shape)
        if margin:
            return cls(targets, -bounds, bounds, margin, ridge)
        low, high = np.where(targets < 0, -bounds, 0.0), np.where(targets > 0, bounds, 0.0)
        return cls(targets, low, high, margin, ridge)


def room_for_matrix(n_sets: int) -> np.ndarray:
    """Zeros, whose first `n_sets` columns are to be filled with the kernel's values."""
    return aligned_zeros((n_sets, -(-n_sets // _LANES) * _LANES), np.float32)


def solve_path(
    matrix: np.ndarray, dual: Dual, costs: Sequence[float], tolerance: float, n_threads: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Coefficients (outputs, sets) and intercepts for each ascending C, each from the last."""
    (n_outputs, n_sets), diagonal = dual.targets.shape, matrix.diagonal()
    coefficients, residuals = np.zeros((n_outputs, n_sets)), _room_for_rows(n_outputs, matrix)
    residuals[:, :n_sets], unfinished = dual.targets, []

    def solve(cost: float, intercepts: np.ndarray, pending: Iterator[int]) -> None:
        room = _room_for_rows(4, matrix)
        room[0, :n_sets] = diagonal
        for output in pending:
            limits = dual.low[output] * cost, dual.high[output] * cost, dual.ridge[output] / cost
            own, left = coefficients[output], residuals[output]
            for _ in range(_MOST_ROUNDS):
                intercepts[output], n_steps = _solve(
                    matrix, *limits, dual.margin, tolerance, own, left, room
                )
                if n_steps < _STEPS_PER_SET * n_sets:
                    break
                left[:n_sets] = dual.targets[output] - _products(matrix, own)  # float32 drifts
            else:
                unfinished.append(output)

    for cost in costs:
        intercepts, pending = np.empty(n_outputs), iter(range(n_outputs))  # all threads drain it
        workers = [pending] * min(n_threads, n_outputs)
        map_on_threads(partial(solve, cost, intercepts), workers, n_threads)
        if unfinished:
            log.warning(f"The SVM stopped short of its optimum at C = {cost:g}. Try a lower C.")
            unfinished.clear()
        yield coefficients.copy(), intercepts


def _products(matrix: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """K·b in float64, without a copy of the matrix."""
    return np.einsum("i,ij->j", coefficients, matrix[:, : len(matrix)], dtype=np.float64)


def _room_for_rows(count: int, matrix: np.ndarray) -> np.ndarray:
    return aligned_zeros((count, matrix.shape[1]), np.float32)


@compiled
def _solve(
    matrix: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    ridge: np.ndarray,
    margin: float,
    tolerance: float,
    coefficients: np.ndarray,
    residuals: np.ndarray,
    room: np.ndarray,
) -> tuple[float, int]:
    """Gives the intercept and the steps taken. `residuals` are the targets less K·b throughout.

    A coefficient's gain on rising is its residual plus `rising`, which is -inf if it cannot. Its
    loss on falling is its residual plus `falling`. Each step raises one and lowers another.
    """
    diagonal, rising, falling, found = room[0], room[1], room[2], room[3]
    terms = low, high, ridge, margin, coefficients, rising, falling
    for index in range(len(rising)):
        rising[index], falling[index] = -np.inf, np.inf
    for index in range(len(coefficients)):
        _price(terms, index)
    up, gain = _move(residuals, matrix[0], matrix[0], 0.0, rising, found)
    n_steps = 0
    while True:
        own = diagonal[up] + ridge[up]
        down, least = _partner(residuals, falling, diagonal, matrix[up], own, gain, found)
        if not gain - least >= tolerance or n_steps == _STEPS_PER_SET * len(coefficients):
            break
        n_steps += 1
        curvature = own + diagonal[down] + ridge[down] - 2.0 * matrix[up, down]
        step = (gain - (residuals[down] + falling[down])) / max(curvature, _LEAST_CURVATURE)
        # The margin's slope changes at 0, so a coefficient stops there.
        ceiling = 0.0 if coefficients[up] < 0 else high[up]
        floor = 0.0 if coefficients[down] > 0 else low[down]
        above, below = ceiling - coefficients[up], coefficients[down] - floor
        step = min(step, above, below)
        coefficients[up] = ceiling if step == above else coefficients[up] + step
        coefficients[down] = floor if step == below else coefficients[down] - step
        _price(terms, up)
        _price(terms, down)
        up, gain = _move(residuals, matrix[up], matrix[down], step, rising, found)
    total, n_free = 0.0, 0
    for index in range(len(coefficients)):
        if rising[index] == falling[index] and coefficients[index]:
            total, n_free = total + residuals[index] + rising[index], n_free + 1
    return total / n_free if n_free else (gain + least) / 2, n_steps


@inlined
def _price(terms: tuple, index: int) -> None:
    low, high, ridge, margin, coefficients, rising, falling = terms
    value = coefficients[index]
    pull = ridge[index] * value
    rising[index] = (margin if value < 0 else -margin) - pull if value < high[index] else -np.inf
    falling[index] = (-margin if value > 0 else margin) - pull if value > low[index] else np.inf


@inlined
def _move(
    residuals: np.ndarray,
    raised: np.ndarray,
    lowered: np.ndarray,
    step: float,
    rising: np.ndarray,
    found: np.ndarray,
) -> tuple[int, float]:
    """Bring the residuals up to date, and find the coefficient that gains most on rising."""
    best, places = simd.zeros(np.float32, _LANES) - np.inf, simd.zeros(np.float32, _LANES)
    for at in range(0, len(residuals), _LANES):
        change = (simd.load(raised, at, _LANES) - simd.load(lowered, at, _LANES)) * step
        left = simd.load(residuals, at, _LANES) - change
        simd.store(residuals, at, left)
        gains = left + simd.load(rising, at, _LANES)
        best, places = simd.larger(gains, best), simd.where_below(best, gains, at, places)
    return _best_lane(best, places, found)


@inlined
def _partner(
    residuals: np.ndarray,
    falling: np.ndarray,
    diagonal: np.ndarray,
    row: np.ndarray,
    own: float,
    gain: float,
    found: np.ndarray,
) -> tuple[int, float]:
    """The coefficient whose fall would gain most in all, and the least loss of any on falling."""
    best = places = simd.zeros(np.float32, _LANES)
    lowest = best + np.inf
    for at in range(0, len(residuals), _LANES):
        losses = simd.load(residuals, at, _LANES) + simd.load(falling, at, _LANES)
        slopes, values = simd.smaller(losses - gain, 0), simd.load(row, at, _LANES)
        curvatures = simd.load(diagonal, at, _LANES) - values - (values - own)
        worth = slopes * slopes / simd.larger(curvatures, _LEAST_CURVATURE)
        best, places = simd.larger(worth, best), simd.where_below(best, worth, at, places)
        lowest = simd.smaller(losses, lowest)
    return _best_lane(best, places, found)[0], -simd.largest(lowest * -1)


@inlined
def _best_lane(best: Any, places: Any, found: np.ndarray) -> tuple[int, float]:
    value = simd.largest(best)
    lane = simd.lowest_bit(simd.not_below(best, value))
    simd.store(found, 0, places)
    return int(found[lane]) + lane, float(value)
