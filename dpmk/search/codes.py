"""From sets to sign bits, and from sign bits back to estimates of the kernel."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dpmk.metric.applying import Metric
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, compiled
from dpmk.pyramid.signing.by_set import SetSignature, split
from dpmk.search.hyperplanes import Hyperplanes

WORD_BITS = 64


class Projector:
    """r'Gx for each hyperplane r and each set's encoding x, where G is a metric's map or none."""

    def __init__(self, grids: Grids, n_bits: int, metric: Metric | None = None) -> None:
        self._hyperplanes, self.metric = Hyperplanes(grids, n_bits), metric

    def project(
        self, sets: Sequence[SetSignature], embeddings: np.ndarray | None = None
    ) -> np.ndarray:
        projections = self._hyperplanes.project(sets)
        if self.metric and embeddings is not None:
            # The implicit hash: G only adds a weighted sum of the basis's encodings.
            projections += self.metric.map.moves(embeddings) @ self._projected_axes
            projections /= embeddings[:, -1:]
        return projections

    @cached_property
    def _projected_axes(self) -> np.ndarray:
        assert self.metric
        basis = [one for part in self.metric.basis.parts for one in split(part)]
        return self.metric.map.axes.T.astype(np.float32) @ self._hyperplanes.project(basis)


def sign_bits(offsets: np.ndarray) -> np.ndarray:
    return np.packbits(offsets >= 0, axis=-1, bitorder="little")


def codes_of(projections: np.ndarray, centre: np.ndarray) -> dict[str, np.ndarray]:
    """Each set's `codes`, and the two `terms` that `estimate` needs.

    All sets share much of their encoding, so signs are taken about the mean, which spreads them.
    """
    offsets = projections - centre
    scales = np.einsum("ij,ij->i", offsets, offsets) / np.maximum(abs(offsets).sum(axis=1), 1e-30)
    biases = np.einsum("ij,j->i", offsets, centre)  # BLAS would round a row by its place
    return {"codes": sign_bits(offsets), "terms": np.column_stack([scales, biases])}


def estimate(
    offset: np.ndarray, codes: np.ndarray, terms: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """A query's kernel with some coded sets, less a constant.

    Only the sets lose their magnitudes, so this halves the reranking that Hamming distances need.
    """
    # In 16 bits the query stays in the fastest cache. This step keeps each lane's sum in range.
    step = float(abs(offset).max() or 1) / (2**15 // (len(offset) // WORD_BITS) - 1)
    values = aligned_zeros(offset.shape, np.int16)
    values[:] = np.rint(offset / step)
    sums = np.empty(len(positions), np.float32)
    _sum_where_set(values, codes.view(np.uint64), positions, np.empty(WORD_BITS, np.int16), sums)
    scales, biases = terms.take(positions, axis=0).T
    return (2 * sums - np.float32(values.sum())) * step * scales + biases


@compiled
def _sum_where_set(
    values: np.ndarray,
    codes: np.ndarray,
    positions: np.ndarray,
    lanes: np.ndarray,
    sums: np.ndarray,
) -> None:
    for index in range(len(positions)):
        code, total = codes[positions[index]], simd.zeros(np.int16, WORD_BITS)
        ahead = codes[positions[min(index + 2, len(positions) - 1)]]
        for word in range(len(code)):
            simd.prefetch(ahead, word)
            vector = simd.load(values, word * WORD_BITS, WORD_BITS)
            total = simd.add_where(total, code[word], vector)
        simd.store(lanes, 0, total)
        whole = np.int32(0)
        for lane in range(WORD_BITS):
            whole = np.int32(whole + lanes[lane])
        sums[index] = whole
