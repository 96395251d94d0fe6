"""Information-theoretic metric learning (Davis, Kulis, Jain, Sra and Dhillon, 2007), with slack.

Each pair in turn is projected onto its bound by the update A += beta * A v v' A, where v is the
pair's difference. In kernel space the same update acts on the kernel matrix, with v = e_i - e_j.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from dpmk.pyramid.native.jit import compiled

_BLOCK = 96  # updates gathered into one matrix product, which is far faster than so many of rank 1
_TOLERANCE = 1e-3


class Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    similar: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Pairs":
        return Pairs(*(field[chosen] for field in self))


def learn_matrix(
    points: np.ndarray, pairs: Pairs, bounds: tuple[float, float], slack: float, n_sweeps: int
) -> np.ndarray:
    """Explicit ITML: the matrix A nearest the identity under which the pairs meet their bounds.

    Similar pairs should have squared distances below `bounds[0]`, and others above `bounds[1]`.
    """
    return _project(np.eye(points.shape[1]), points, pairs, bounds, slack, n_sweeps)


def learn_kernel(
    kernel: np.ndarray, pairs: Pairs, bounds: tuple[float, float], slack: float, n_sweeps: int
) -> np.ndarray:
    """Implicit ITML: X A X' for the A of `learn_matrix`, given only the kernel matrix X X'."""
    return _project(np.array(kernel, np.float64, order="C"), None, pairs, bounds, slack, n_sweeps)


def _project(
    matrix: np.ndarray,
    points: np.ndarray | None,
    pairs: Pairs,
    bounds: tuple[float, float],
    slack: float,
    n_sweeps: int,
) -> np.ndarray:
    signs = np.where(pairs.similar, 1.0, -1.0)
    targets, duals = np.where(pairs.similar, *map(float, bounds)), np.zeros(len(signs))
    for _ in range(n_sweeps):
        before = duals.copy()
        for start in range(0, len(signs), _BLOCK):
            block = slice(start, start + _BLOCK)
            moved, products = _apply(matrix, points, pairs.take(block))
            betas = np.zeros(len(moved))
            _choose_steps(products, signs[block], targets[block], duals[block], slack, betas)
            _update(matrix, moved, products, betas)
        if np.abs(duals - before).sum() <= _TOLERANCE * duals.sum():
            break
    return (matrix + matrix.T) / 2


def _apply(
    matrix: np.ndarray, points: np.ndarray | None, pairs: Pairs
) -> tuple[np.ndarray, np.ndarray]:
    """A v for each pair, and v' A w for each two of them."""
    if points is None:
        moved = matrix[pairs.first] - matrix[pairs.second]
        return moved, np.ascontiguousarray(moved[:, pairs.first] - moved[:, pairs.second])
    differences = points[pairs.first] - points[pairs.second]
    # All products go through SciPy's BLAS. NumPy has its own, whose threads would be in the way.
    moved = blas.dgemm(1.0, matrix.T, differences.T)
    return moved.T, blas.dgemm(1.0, differences.T, moved, trans_a=True).T


@compiled
def _choose_steps(
    products: np.ndarray,
    signs: np.ndarray,
    targets: np.ndarray,
    duals: np.ndarray,
    slack: float,
    betas: np.ndarray,
) -> None:
    """Find each pair's beta, leaving in its row of `products` the values that held at its turn."""
    for pair in range(len(betas)):
        distance, sign = products[pair, pair], signs[pair]
        if distance <= 1e-12 * targets[pair]:  # no metric can part two equal points
            continue
        wanted = sign * slack / (slack + 1) * (1 / distance - 1 / targets[pair])
        step = min(duals[pair], wanted)
        if not step:
            continue
        duals[pair] -= step
        targets[pair] = 1 / (1 / targets[pair] + sign * step / slack)
        betas[pair] = sign * step / (1 - sign * step * distance)
        for later in range(pair + 1, len(betas)):
            source, row = products[pair, later:], products[later, later:]
            factor = betas[pair] * source[0]
            for column in range(len(row)):
                row[column] += factor * source[column]


def _update(matrix: np.ndarray, moved: np.ndarray, products: np.ndarray, betas: np.ndarray) -> None:
    if not len(active := np.flatnonzero(betas)):
        return
    # Each pair's A v, after the updates of those before it in the block.
    mixing = -products[active][:, active] * betas[active, None]
    moved = blas.dtrsm(1.0, mixing, moved[active].T, side=1, diag=1).T
    scaled = moved * betas[active, None]
    blas.dgemm(1.0, moved.T, scaled.T, 1.0, matrix.T, trans_b=True, overwrite_c=True)
