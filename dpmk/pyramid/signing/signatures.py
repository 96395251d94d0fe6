"""Signatures: which bins each set of a partition holds, and how many features in each."""

from typing import Any, NamedTuple

import numpy as np

from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.native.jit import inlined, read_only

SET_BITS = 9
MAX_PARTITION_SETS = 1 << SET_BITS
SET_MASK = MAX_PARTITION_SETS - 1


class Signatures(NamedTuple):
    """The signatures of up to 512 sets, filed by bin so that each key is stored only once.

    A *segment* is one level of one pyramid: number `pyramid * (levels - 1) + level`. The top level
    needs none. Within a segment the keys ascend, and within a bin the sets do.
    """

    sizes: np.ndarray  # (sets,) int64: the mass at the top level; for counts, the features
    starts: np.ndarray  # (segments + 1, 2) int64: each segment's first bin and first entry
    keys: np.ndarray  # (bins,) uint64, well mixed, and different in each segment
    entries: np.ndarray  # uint32: count << SET_BITS | set, bin after bin. A count may be any mass
    holders: np.ndarray  # (bins,) uint16: how many entries each bin has
    totals: np.ndarray  # (sets, levels - 1) int64, over all pyramids; no columns for plain counts
    pooled: np.ndarray  # (sets, width) int16; no columns for a kernel without a pooled part

    def __reduce__(self) -> tuple[Any, ...]:
        return frozen_signatures, tuple(self)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def frozen_signatures(*arrays: np.ndarray) -> Signatures:
    return Signatures(*map(read_only, arrays))


def no_columns(n_sets: int) -> tuple[np.ndarray, np.ndarray]:
    """The `totals` and `pooled` of plain counts."""
    return np.empty((n_sets, 0), np.int64), np.empty((n_sets, 0), np.int16)


def level_totals(grids: Grids, sizes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """(sets, levels): each set's mass over all pyramids, at the top level too."""
    every = np.repeat(sizes[:, None] * grids.n_pyramids, grids.n_levels, axis=1)
    every[:, : totals.shape[1]] = totals
    return every


def self_matches(grids: Grids, sizes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Summed in the order that a pair's matches are, so that equal sets score exactly 1."""
    selves = np.zeros(len(sizes))
    for total, value in zip(level_totals(grids, sizes, totals).T, grids.level_values, strict=True):
        selves += total * value
    return selves


@inlined
def set_of(entry: np.uint32) -> np.int64:
    return np.int64(entry) & SET_MASK


@inlined
def count_of(entry: np.uint32) -> np.int64:
    return np.int64(entry) >> SET_BITS
