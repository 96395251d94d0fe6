"""The form of a metric that was learned in kernel space."""

from typing import NamedTuple

import numpy as np

NOISE = 1e-5  # smaller squared lengths that come from a float32 kernel matrix are rounding


class LinearMap(NamedTuple):
    """A map G of the sets' encodings, which stretches a few orthogonal axes about a centre.

    The axes lie in the span of a basis of sets, so the kernel against that basis places any set on
    them. A set's *embedding* is its place, then the three numbers that `scores` needs.
    """

    axes: np.ndarray  # (basis, axes): each as a weighted sum of the basis's encodings
    factors: np.ndarray  # (axes,)
    centre: np.ndarray  # (axes,)

    def embed(self, kernel: np.ndarray) -> np.ndarray:
        """From the normalised kernel (sets, basis). Empty sets, all 0 there, stay as they are."""
        places, is_filled = kernel @ self.axes, kernel.any(axis=1)
        drift = (1 - self.factors) * self.centre
        offsets = (places @ (self.factors * drift) + drift @ drift / 2) * is_filled
        squared_lengths = 1 + places**2 @ (self.factors**2 - 1) + 2 * offsets
        lengths = np.sqrt(np.maximum(squared_lengths, NOISE))
        return np.column_stack([places, offsets, is_filled, lengths]).astype(np.float32)

    def scores(self, kernel: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The learned kernel, normalised, from the plain one and both sides' embeddings."""
        gains = (self.factors**2 - 1).astype(np.float32)
        weighted = np.column_stack([rows[:, :-3] * gains, rows[:, -2], rows[:, -3]])
        values = kernel + weighted @ columns[:, :-1].T
        values /= rows[:, -1:]
        values /= columns[:, -1]
        return np.clip(values, -1, 1, out=values)

    def moves(self, embeddings: np.ndarray) -> np.ndarray:
        """How far the map moves each set along each axis."""
        moves = (embeddings[:, :-3] - self.centre) * (self.factors - 1) * embeddings[:, -2:-1]
        return moves.astype(np.float32)
