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
from dpmk.pyramid.signing.merging import select
from dpmk.pyramid.signing.signatures import SET_BITS, SET_MASK, Signatures
from dpmk.pyramid.signing.weighing import weigh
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
        statistics, freedom = _chi_squares(roots[is_known], self.outcome, self.sample[is_known])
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
        parts, keys, owners, counts, first = self.counts.of(self.sample), [], [], [], 0
        for part in parts:
            levels = np.arange(self.grids.n_segments) % (self.grids.n_levels - 1)
            is_fine = (levels < _LEVELS_WEIGHTED).repeat(np.diff(part.starts[:, 0]))
            keys.append((part.keys[is_fine], part.holders[is_fine]))
            entries = part.entries[is_fine.repeat(part.holders)]
            owners.append((entries & SET_MASK) + first)
            counts.append(entries >> SET_BITS)
            first += len(part.sizes)
        every, holders = map(np.concatenate, zip(*keys, strict=True))
        distinct, bins = np.unique(every, return_inverse=True)
        places = np.concatenate(owners).astype(np.int32), bins.astype(np.int32).repeat(holders)
        roots = np.sqrt(np.concatenate(counts, dtype=np.float32))
        return distinct, sparse.csr_array((roots, places), shape=(first, len(distinct)))


def _chi_squares(roots: Any, outcome: Outcome, sets: np.ndarray) -> tuple[np.ndarray, int]:
    """Each bin's statistic, and their degrees of freedom. A quantity counts by its ranks."""
    targets = outcome.targets[sets]
    if outcome.classes is None:
        ranks = np.sort(targets).searchsorted(targets) + np.sort(targets).searchsorted(
            targets, "right"
        )
        codes = (ranks - ranks.mean())[:, None] if len(sets) else np.empty((0, 1))
    else:
        codes = 1.0 * (targets[:, None] == np.unique(targets))
    roots, evenly = roots.astype(np.float64), np.full(len(sets), 1 / max(len(sets), 1))
    means = evenly @ roots
    variances = evenly @ roots.power(2) - means**2
    surplus = roots.T @ codes - np.outer(means, codes.sum(axis=0))
    statistics = (np.square(surplus) / np.square(codes).sum(axis=0).clip(1e-9)).sum(axis=1)
    return statistics / variances.clip(1e-6), max(codes.shape[1] - 1, 1)


def variant(grids: Grids, mass: str, masses: Masses | None) -> Grids:
    """The same bins with other masses, no pooled part and no normalising."""
    parameters = replace(grids.parameters, mass=mass, rarity=0, pooling=0, normalize=False)
    return replace(grids, parameters=parameters, masses=masses, pooling=None)
