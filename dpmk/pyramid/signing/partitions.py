"""Cutting a collection into partitions, and signing one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.errors import InputError
from dpmk.pyramid.feature_set import extras_of, with_extras
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.preparation import places_of, rows_under_cap
from dpmk.pyramid.sets import Sets, name_row, read_finite
from dpmk.pyramid.signing.counting import count_bins
from dpmk.pyramid.signing.merging import add_counts
from dpmk.pyramid.signing.signatures import MAX_PARTITION_SETS, Signatures
from dpmk.pyramid.signing.weighing import weigh
from dpmk.pyramid.signing.weights import whole_weights

PARTITION_BYTES = 128 * 2**20
_VALUES_PREPARED_AT_ONCE = 2**18
_FEATURES_WORTH_A_THREAD = 8192


def working_bytes_per_feature(grids: Grids) -> int:
    """Reading a feature, and its keys. Stored partitions depend on this."""
    return 4 * grids.dimension + 8 * grids.n_segments + 64


def most_binned_at_once(grids: Grids) -> int:
    """Twice a usual partition's features."""
    return max(2 * PARTITION_BYTES // working_bytes_per_feature(grids), 4)


def partition(sizes: np.ndarray, grids: Grids, most_sets: int = MAX_PARTITION_SETS) -> list[range]:
    """Cut sets into runs with similar numbers of features. None crosses a multiple of `most_sets`.

    So appending sets changes only the last few partitions.
    """
    most_features = max(PARTITION_BYTES // working_bytes_per_feature(grids), 1)
    edges = [0]
    for start in range(0, len(sizes), most_sets):
        ends = np.cumsum(sizes[start : start + most_sets])
        n_parts = -(-ends[-1] // most_features)
        cuts = np.searchsorted(ends, np.arange(1, n_parts) * ends[-1] // max(n_parts, 1), "right")
        edges += [*(start + np.unique(cuts[cuts > 0])).tolist(), start + len(ends)]
    return [range(start, stop) for start, stop in pairwise(edges)]


def shares_of(sizes: np.ndarray, grids: Grids, n_threads: int) -> list[range]:
    """Partitions that are not stored, and so can be small enough to give each thread some."""
    n_shares = int(np.clip(sizes.sum() // _FEATURES_WORTH_A_THREAD, 1, n_threads))
    return partition(sizes, grids, int(np.clip(-(-len(sizes) // n_shares), 1, MAX_PARTITION_SETS)))


class Counted(NamedTuple):
    """All that `weigh` needs of some sets."""

    counts: Signatures
    moments: np.ndarray  # (sets, 2 * d); no columns for a kernel without a pooled part


@dataclass(frozen=True)
class Binned:
    """The features that count: those that have a weight and are under the cap."""

    grids: Grids
    rows: np.ndarray  # among all that were read
    features: np.ndarray
    sizes: np.ndarray
    counts: np.ndarray | None  # how many times each counts, if they have weights
    name_row: Callable[[int], str]

    @property
    def every_count(self) -> np.ndarray:
        return np.ones(len(self.rows), np.int64) if self.counts is None else self.counts

    @cached_property
    def keys(self) -> np.ndarray:
        keys, bad_row = _prepared_keys(self.grids, self.features)
        if bad_row >= 0:
            raise InputError(
                f"{self.name_row(self.rows[bad_row])} holds a value too large to bin. Check it, or "
                "give a larger `finest_side`."
            )
        return keys

    def counted(self) -> Counted:
        """Keys take far more memory than counts, so a huge set is counted a run at a time."""
        pooling, n_rows, most = self.grids.pooling, len(self.rows), most_binned_at_once(self.grids)
        step = most // 4
        runs = (
            [self] if n_rows <= most else (self._run(n, n + step) for n in range(0, n_rows, step))
        )
        total, sums = None, np.zeros(())
        for run in runs:
            counts = count_bins(run.keys, run.sizes, run.counts)
            total = add_counts(total, counts) if total else counts
            if pooling:
                prepared = self.grids.preparation.apply(run.features)
                sums = sums + pooling.sums(prepared, run.sizes, run.every_count)
        assert total
        return Counted(
            total, pooling.moments_from(sums) if pooling else np.empty((len(self.sizes), 0))
        )

    def _run(self, start: int, stop: int) -> "Binned":
        sizes, span = np.diff(offsets_of(self.sizes).clip(start, stop)), slice(start, stop)
        counts = None if self.counts is None else self.counts[span]
        return Binned(
            self.grids, self.rows[span], self.features[span], sizes, counts, self.name_row
        )


def sign(grids: Grids, sets: Sets, part: range, features: np.ndarray | None = None) -> Signatures:
    """The signatures of one partition. Pass its `features` if they have been read already."""
    return weigh(grids, *bin_features(grids, sets, part, features).counted())


def bin_features(
    grids: Grids,
    sets: Sets,
    part: range,
    features: np.ndarray | None = None,
    only: np.ndarray | None = None,
) -> Binned:
    """Of a partition's sets, or of those that the mask `only` marks."""
    if features is None:
        features = read_finite(sets, part.start, part.stop)
    sizes, extras = sets.sizes[part.start : part.stop], extras_of(features)
    if grids.n_coordinates:
        positions = extras.get("positions", np.empty((0, grids.n_coordinates)))
        extras["positions"] = places_of(positions, sizes)
    else:
        extras.pop("positions", None)
    features = with_extras(np.asarray(features).reshape(len(features), grids.dimension), **extras)
    counts = None
    if "weights" in extras:
        counts = whole_weights(grids, extras["weights"], sizes, lambda n: sets.name(part[n]))
    rows, sizes = _rows_to_count(grids, features, sizes, counts, only)
    features = features if len(rows) == len(features) else features[rows]
    counts = None if counts is None else counts[rows]
    return Binned(grids, rows, features, sizes, counts, partial(name_row, sets, part.start))


def _rows_to_count(
    grids: Grids,
    features: np.ndarray,
    sizes: np.ndarray,
    counts: np.ndarray | None,
    only: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the wanted sets that have a weight and are under the cap; and how many each has."""
    only = np.ones(len(sizes), bool) if only is None else only
    rows = np.flatnonzero(only.repeat(sizes) & (True if counts is None else counts > 0))
    sizes = np.diff(rows.searchsorted(offsets_of(sizes)))[only]
    if (cap := grids.parameters.max_features) and sizes.max() > cap:
        some = features if len(rows) == len(features) else features[rows]
        rows = rows[rows_under_cap(some, sizes, cap, grids.parameters.seed)]
    return rows, grids.capped_sizes(sizes)


def _prepared_keys(grids: Grids, features: np.ndarray) -> tuple[np.ndarray, int]:
    if not grids.preparation.changes_values:
        return grids.bin_keys(features)
    keys = np.empty((grids.n_pyramids, grids.n_levels - 1, len(features)), np.uint64)
    step = max(_VALUES_PREPARED_AT_ONCE // grids.dimension, 64)
    for start in range(0, len(features), step):
        prepared = grids.preparation.apply(features[start : start + step])
        found, bad_row = grids.bin_keys(prepared)
        if bad_row >= 0:
            return keys, start + bad_row
        keys[..., start : start + step] = found[..., : len(prepared)]
    return keys, -1
