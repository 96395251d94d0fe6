"""The kernels that a machine can be trained on. Sets are named by their position in the outcome."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from dpmk.evaluate.similarities import Similarities
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.grids.scaling import choose_scaling, scaled
from dpmk.pyramid.native.jit import compiled, read_only
from dpmk.pyramid.signing.by_set import regroup
from dpmk.pyramid.signing.signatures import Signatures

SAMPLE_SETS = 1500
"""A kernel is chosen on no more sets than this."""

_ROWS_AT_ONCE = 1024


class Kernel(ABC):
    USES_LABELS: ClassVar[bool] = False
    name: str

    @abstractmethod
    def values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The float32 matrix of some ascending sets against others."""

    def fitted(self, train: np.ndarray) -> "Kernel":
        """What the kernel becomes once it has seen these sets' labels."""
        return self

    def support(self, sets: np.ndarray) -> tuple[Grids, list[Signatures]]:
        """What a model needs to compare new sets with these."""
        raise NotImplementedError

    def square(self, sets: np.ndarray) -> np.ndarray:
        """`values` among some sets. A small matrix is kept, as every fold asks for the same."""
        if len(sets) > SAMPLE_SETS:
            return self.values(sets, sets)
        if (key := sets.tobytes()) not in self._squares:
            self._squares[key] = self.values(sets, sets)
        return self._squares[key]

    @cached_property
    def _squares(self) -> dict[bytes, np.ndarray]:
        return {}


def take_cells(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Put `matrix[np.ix_(rows, columns)]` in the first columns of `out`, ten times as fast."""
    _take_cells(read_only(matrix), read_only(rows), read_only(columns), out)


@compiled
def _take_cells(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for place in range(len(rows)):
        source, target = matrix[rows[place]], out[place]
        for index in range(len(columns)):
            target[index] = source[np.uint64(columns[index])]


@dataclass(eq=False)
class StoredKernel(Kernel):
    """A Gram, as it is or under a metric. `rows` says where the outcome's sets are in it."""

    name: str
    gram: Similarities
    rows: np.ndarray

    def values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rows, columns = self.rows[rows], self.rows[columns]
        part = np.empty((len(rows), len(columns)), np.float32)
        for span, block in self.gram.values.row_blocks():
            first, last = rows.searchsorted([span.start, span.stop])
            take_cells(block, rows[first:last] - span.start, columns, part[first:last])
        return part

    def support(self, sets: np.ndarray) -> tuple[Grids, list[Signatures]]:
        stored = self.gram.stored
        return stored.grids, regroup(stored.signatures().of_rows(self.rows[sets]))


@dataclass(eq=False)
class MeanKernel(Kernel):
    """exp(-sharpness * squared distance) between the sets' vectors."""

    name: str
    vectors: np.ndarray
    sharpness: float

    def values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        part, others = np.empty((len(rows), len(columns)), np.float32), self.vectors[columns]
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            distances = _squared_distances(
                self.vectors[rows[start : start + _ROWS_AT_ONCE]], others
            )
            np.exp(distances * -self.sharpness, out=part[start : start + _ROWS_AT_ONCE])
        return part


def mean_kernels(means: np.ndarray, sample: np.ndarray) -> Sequence[Kernel]:
    """The pooling baseline: RBF kernels of three widths on the means, scaled in two ways."""
    some = Sample(means[sample], np.ones(len(sample), np.int64))
    usual = scaled(means, *choose_scaling(some, np.random.default_rng(0)))
    spreads, kernels = usual[sample].std(axis=0), []
    for vectors in (usual, usual / np.where(spreads > 1e-6, spreads, 1)):
        few = vectors[sample[:: len(sample) // 256 + 1]]
        distances = _squared_distances(few, few)
        unit = float(np.median(apart)) if len(apart := distances[distances > 1e-9]) else 1.0
        kernels += [MeanKernel("mean pooling", vectors, each / unit) for each in (1, 0.25, 4)]
    return kernels


def _squared_distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = -2 * some @ others.T
    distances += np.square(some).sum(axis=1)[:, None]
    distances += np.square(others).sum(axis=1)
    return np.maximum(distances, 0, out=distances)
