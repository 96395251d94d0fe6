"""Kernels on sets that were binned once. They differ in what a bin is worth, which is cheap."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from dpmk.evaluate.svm.kernels import Kernel
from dpmk.evaluate.svm.outcome import Outcome
from dpmk.evaluate.svm.projection import Projection
from dpmk.evaluate.svm.reading import Reader
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.masses import ROOT, UNITS, Masses
from dpmk.pyramid.matching.matrix import Columns
from dpmk.pyramid.matching.panels import join_bins
from dpmk.pyramid.native.jit import compiled
from dpmk.pyramid.signing.merging import select
from dpmk.pyramid.signing.signatures import SET_BITS, SET_MASK, Signatures
from dpmk.pyramid.signing.weighing import only_bins, weigh
from dpmk.threads import map_on_threads

BY_CHANCE = 0.01
"""The share of bins that the labels would weight if they had nothing to do with the sets."""

_ROOT_OF_A_WEIGHT = 64  # roughly, since a weighted set's counts add up to millions
_LEVELS_WEIGHTED = 2  # the finest; every set holds the coarser bins


@dataclass(eq=False)
class Counts:
    """The counts of the `held` sets. The others are read again when their values are wanted."""

    reader: Reader
    rows: np.ndarray  # where the outcome's sets are among the reader's
    held: np.ndarray
    parts: list[Signatures]
    moments: np.ndarray
    _subsets: dict[bytes, list[Signatures]] = field(default_factory=dict)

    def holds(self, sets: np.ndarray) -> bool:
        return bool(np.isin(sets, self.held).all())

    def moments_of(self, sets: np.ndarray) -> np.ndarray:
        return self.moments[self.held.searchsorted(sets)]

    def of(self, sets: np.ndarray) -> list[Signatures]:
        """Of some ascending sets that are held."""
        if len(sets) == len(self.held):
            return self.parts
        if (key := sets.tobytes()) not in self._subsets:
            self._subsets[key] = select(self.parts, self.held.searchsorted(sets))
        return self._subsets[key]


@dataclass(eq=False)
class BinnedKernel(Kernel):
    name: str
    grids: Grids
    counts: Counts

    def values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        reader, others = self.counts.reader, self.support(columns)[1]
        if not self.counts.holds(rows):
            return Projection(Columns(self.grids, others)).of_rows(reader, self.counts.rows[rows])
        matcher = Columns(self.grids, others, reader.n_threads)
        if np.array_equal(rows, columns):
            return matcher.gram(np.float32)
        return matcher.match(self.support(rows)[1], np.float32)

    def support(self, sets: np.ndarray) -> tuple[Grids, list[Signatures]]:
        parts, n_threads = self.counts.of(sets), self.counts.reader.n_threads
        ends = np.cumsum([len(part.sizes) for part in parts])
        pairs = zip(parts, np.split(self.counts.moments_of(sets), ends), strict=False)
        return self.grids, map_on_threads(lambda pair: weigh(self.grids, *pair), pairs, n_threads)


@dataclass(eq=False)
class LabelWeightedKernel(BinnedKernel):
    """For classes that a few features decide. A mass is the root of a count, not of a share.

    A bin's weight is by how much its chi-square with the label exceeds what chance would give.
    Only the `sample`'s training sets have a say. Most bins get no weight.
    """

    USES_LABELS = True

    outcome: Outcome
    sample: np.ndarray

    def fitted(self, train: np.ndarray) -> Kernel:
        (keys, roots), is_known = self._roots, np.isin(self.sample, train)
        statistics, freedom = _chi_squares(roots, self.outcome, self.sample, is_known)
        excess = statistics - chdtri(freedom, BY_CHANCE)
        weights = excess[excess > 0]
        if len(weights):
            weights = np.maximum(weights / np.median(weights), 1 / UNITS)
        scale = UNITS / (_ROOT_OF_A_WEIGHT if self.grids.weight_step else 1)
        masses = Masses(scale, keys[excess > 0], weights.astype(np.float32), other_weight=0.0)
        return BinnedKernel(self.name, variant(self.grids, ROOT, masses), self.counts)

    @cached_property
    def _roots(self) -> tuple[np.ndarray, Any]:
        """The bins' keys, and a sparse matrix (sample, bins) of the roots of the sets' counts."""
        levels = np.arange(self.grids.n_segments) % (self.grids.n_levels - 1)
        parts = [
            only_bins(part, (levels < _LEVELS_WEIGHTED).repeat(np.diff(part.starts[:, 0])))
            for part in self.counts.of(self.sample)
        ]
        *_, keys, numbers = join_bins(parts)
        blocks = []
        for part, bins in zip(parts, numbers, strict=True):
            roots = np.sqrt(part.entries >> SET_BITS, dtype=np.float32)
            places = (part.entries & SET_MASK).astype(np.int32), bins.repeat(part.holders)
            blocks.append(sparse.csc_array((roots, places), shape=(len(part.sizes), len(keys))))
        order = keys.argsort()
        return keys[order], sparse.vstack(blocks, format="csc")[:, order]


def _chi_squares(
    roots: Any, outcome: Outcome, sample: np.ndarray, is_known: np.ndarray
) -> tuple[np.ndarray, int]:
    """Each bin's statistic, and their degrees of freedom. A quantity counts by its ranks."""
    targets = outcome.targets[sample[is_known]]
    columns, codes = np.zeros(len(sample), np.int64), 1.0 * is_known
    if outcome.classes is not None:
        columns[is_known] = np.unique(targets, return_inverse=True)[1]
    elif len(targets):
        ranks = sum(np.sort(targets).searchsorted(targets, side) for side in ("left", "right"))
        codes[is_known] = ranks - np.mean(ranks)
    totals, squares = np.bincount(columns, codes), np.bincount(columns, codes**2).clip(1e-9)
    sets = is_known / max(len(targets), 1), columns, codes
    statistics, table = np.empty(roots.shape[1]), (roots.indptr, roots.indices, roots.data)
    _test_bins(table, sets, totals, 1 / squares, np.zeros(len(totals)), statistics)
    return statistics, max(len(totals) - 1, 1)


@compiled
def _test_bins(
    table: tuple,
    sets: tuple,
    totals: np.ndarray,
    scales: np.ndarray,
    sums: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Each set has a share in the means, and a code in one column. `sums` begin and end as 0."""
    (offsets, owners, roots), (shares, columns, codes) = table, sets
    for index in range(len(statistics)):
        mean = square = total = 0.0
        for entry in range(np.uint64(offsets[index]), np.uint64(offsets[index + 1])):
            owner, root = np.uint64(owners[entry]), np.float64(roots[entry])
            mean, square = mean + shares[owner] * root, square + shares[owner] * root * root
            sums[np.uint64(columns[owner])] += codes[owner] * root
        for column in range(len(sums)):
            surplus, sums[column] = sums[column] - mean * totals[column], 0
            total += surplus * surplus * scales[column]
        statistics[index] = total / max(square - mean * mean, 1e-6)


def variant(grids: Grids, mass: str, masses: Masses | None) -> Grids:
    """The same bins with other masses, no pooled part and no normalising."""
    parameters = replace(grids.parameters, mass=mass, rarity=0, pooling=0, normalize=False)
    return replace(grids, parameters=parameters, masses=masses, pooling=None)
