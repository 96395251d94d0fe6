"""The baseline that a kernel has to beat: the cosine of the sets' centred means."""

import logging
from typing import Any

import numpy as np

from dpmk.evaluate.given_matrix import GivenMatrix
from dpmk.evaluate.retrieval.candidates import Candidates
from dpmk.evaluate.retrieval.expansion import Blocks, blocks_of, expanded_blocks

log = logging.getLogger(__name__)

_ROUNDING = 1e-13  # how far, relative to its size, the sum over a set may move a constant


class Cosines:
    """The products of unit vectors, read like a `Gram`."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray) -> None:
        self.rows, self.columns, self.shape = rows, columns, (len(rows), len(columns))

    def to_numpy(self, rows: Any, columns: Any) -> np.ndarray:
        return self.rows[rows] @ self.columns[columns].T


def pooled_blocks(candidates: Candidates, rows: np.ndarray, n_neighbours: int) -> Blocks | None:
    """Mean pooling's scores for these rows, or None if the sets' means cannot be had."""
    if (cosines := _cosines(candidates)) is None:
        return None
    if not n_neighbours:
        return blocks_of(cosines, rows, cosines.shape[1])
    among = Cosines(cosines.columns, cosines.columns)
    return expanded_blocks(cosines, among, rows, candidates, n_neighbours)


def _cosines(candidates: Candidates) -> Cosines | None:
    stored, source = candidates.stored, candidates.column_source
    if source is None or isinstance(stored, GivenMatrix):
        return None
    sides: list[tuple[np.ndarray, np.ndarray]] = []
    for result in [stored] if stored.is_square else [stored, source]:
        if (means := result.means()) is None:
            log.warning(
                f"{result.location} is from an earlier dpmk and lacks the sets' means, so mean "
                "pooling is not scored. Run `compute_gram` on it again to add them."
            )
            return None
        length = stored.plan.n_columns if sides else len(stored)
        sides.append((means[:length], result.fingerprints[:length, 0] != 0))
    centre, scale = _centre_and_scale(*sides[-1])
    vectors = [_unit_vectors(*side, centre, scale) for side in sides]
    return Cosines(vectors[0], vectors[-1])


def _centre_and_scale(means: np.ndarray, is_filled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One scale for all dimensions, which float32 can bear, but 0 for those that are constant."""
    filled = means if is_filled.all() or not is_filled.any() else means[is_filled]
    low, high = filled.min(axis=0), filled.max(axis=0)
    spreads = np.where(high - low > _ROUNDING * abs(high), high - low, 0)
    return filled.mean(axis=0), (spreads > 0) / (spreads.max() or 1)


def _unit_vectors(
    means: np.ndarray, is_filled: np.ndarray, centre: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """An empty set has no mean, and gets zeros. Works in `means`, which may be large."""
    means -= centre
    means *= scale
    means[~is_filled] = 0
    lengths = np.sqrt(np.einsum("ij,ij->i", means, means))
    means /= np.where(lengths > 0, lengths, 1)[:, None]
    return means.astype(np.float32)
