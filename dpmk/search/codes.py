"""From sets to sign bits, and from sign bits back to estimates of the kernel."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from dpmk.pyramid import simd
from dpmk.pyramid.by_set import SetSignature, split
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.jit import compiled
from dpmk.search.hyperplanes import Hyperplanes
from dpmk.search.metric import Metric

WORD_BITS = 64


class Projector:
    """r'Gx for each hyperplane r and each set's encoding x, where G is a metric's map or none."""

    def __init__(self, grids: Grids, n_bits: int, metric: Metric | None = None) -> None:
        self._hyperplanes, self._metric = Hyperplanes(grids, n_bits), metric

    def project(
        self, sets: Sequence[SetSignature], embeddings: np.ndarray | None = None
    ) -> np.ndarray:
        projections = self._hyperplanes.project(sets)
        if self._metric and embeddings is not None:
            # The implicit hash: G only adds a weighted sum of the basis's encodings.
            projections += self._metric.stretch.moves(embeddings) @ self._projected_axes
            projections /= embeddings[:, -1:]
        return projections

    @cached_property
    def _projected_axes(self) -> np.ndarray:
        assert self._metric
        basis = [one for part in self._metric.basis.parts for one in split(part)]
        return self._metric.stretch.axes.T.astype(np.float32) @ self._hyperplanes.project(basis)


def sign_bits(offsets: np.ndarray) -> np.ndarray:
    return np.packbits(offsets >= 0, axis=-1, bitorder="little")


def encode(projections: np.ndarray, centre: np.ndarray) -> dict[str, np.ndarray]:
    """Each set's `codes`, and the two `terms` that `estimate` needs.

    All sets share much of their encoding, so signs are taken about the mean, which spreads them.
    """
    offsets = projections - centre
    scales = np.einsum("ij,ij->i", offsets, offsets) / np.maximum(abs(offsets).sum(axis=1), 1e-30)
    return {"codes": sign_bits(offsets), "terms": np.column_stack([scales, offsets @ centre])}


def estimate(
    offset: np.ndarray, codes: np.ndarray, terms: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """A query's kernel with some coded sets, less a constant.

    Only the sets lose their magnitudes, so this halves the reranking that Hamming distances need.
    """
    lanes = np.empty((len(positions), WORD_BITS), np.float32)
    _sum_where_set(offset, codes.view(np.uint64), positions, lanes)
    sums = np.einsum("ij->i", lanes)
    return (2 * sums - offset.sum()) * terms[positions, 0] + terms[positions, 1]


@intrinsic
def _add_where(_: Any, total: Any, bits: Any, values: Any) -> Any:
    """Add the values of the lanes whose bit is set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.bitcast(args[1], ir.VectorType(ir.IntType(1), total.lanes))
        return builder.select(flags, builder.fadd(args[0], args[2]), args[0])

    return total(total, bits, values), generate


@compiled
def _sum_where_set(
    values: np.ndarray, codes: np.ndarray, positions: np.ndarray, lanes: np.ndarray
) -> None:
    for index in range(len(positions)):
        code, total = codes[positions[index]], simd.zeros(np.float32, WORD_BITS)
        for word in range(len(code)):
            total = _add_where(total, code[word], simd.load(values, word * WORD_BITS, WORD_BITS))
        simd.store(lanes, (index, 0), total)
