"""The seeded sample from which grids are chosen. It depends on the sets, not on their chunks."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.sets import Sets, join_sets, read_finite
from dpmk.threads import map_on_threads

FEATURES_PER_RUN = 512
MOST_SETS_PER_RUN = 64
MOST_FEATURES_PER_SET = 16_384
MOST_VALUES_PER_SET = 2**19
MOST_VALUES = 2**24
MOST_VALUES_READ = 2**30
LEAST_FEATURES_KEPT = 32
_FEWEST_SETS = 32
_MOST_THREADS = 4  # each holds a whole set


class SampleSize(NamedTuple):
    """Each sampled set may cost a whole chunk's read, so they are taken in runs of neighbours."""

    n_runs: int
    least_sets_per_run: int = 1
    most_features: int = MOST_VALUES


@dataclass(frozen=True)
class Sample:
    """Non-empty sets, end to end. Very large ones are thinned."""

    features: np.ndarray
    sizes: np.ndarray

    def rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows drawn with replacement, so that each set weighs the same."""
        chosen = rng.integers(len(self.sizes), size=count)
        return offsets_of(self.sizes)[chosen] + rng.integers(self.sizes[chosen])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The features of `rows`, in float64."""
        return np.asarray(self.features)[self.rows(count, rng)].astype(np.float64)

    @property
    def owners(self) -> np.ndarray:
        """Each feature's set."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def only(self, is_kept: np.ndarray) -> "Sample":
        sizes = np.bincount(self.owners[is_kept])
        return Sample(self.features[is_kept], sizes[sizes > 0])

    def spread_out(self, count: int) -> "Sample":
        """With no more than `count` of the sets, from all over."""
        if len(self.sizes) <= count:
            return self
        is_kept = np.zeros(len(self.sizes), bool)
        is_kept[np.linspace(0, len(is_kept) - 1, count).astype(int)] = True
        return self.only(is_kept.repeat(self.sizes))

    def thinned(self, most: int, rng: np.random.Generator) -> "Sample":
        """With no more than `most` features of any set."""
        if self.sizes.max(initial=0) <= most:
            return self
        order = np.argsort(self.owners + rng.random(len(self.features)), kind="stable")
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order)) - offsets_of(self.sizes)[self.owners]
        return self.only(ranks < most)


def draw_sample(
    sets: Sets,
    seed: int,
    cap: int | None,
    size: SampleSize,
    among: np.ndarray | None = None,
    n_threads: int = 1,
) -> Sample:
    """Runs of sets, one from each of some equal stretches of the collection, or of `among`."""
    rng, offsets = np.random.default_rng([seed, 1]), offsets_of(sets.sizes)
    filled = np.flatnonzero(sets.sizes) if among is None else among[sets.sizes[among] > 0]
    n_runs, depth = min(size.n_runs, len(filled)), size.least_sets_per_run
    most_values = depth * MOST_VALUES
    # A set is read whole, however little of it is kept.
    readable = (
        MOST_VALUES_READ * len(filled) // (int(sets.sizes[filled].sum()) * sets.dimension + 1)
    )
    if (readable := max(readable, _FEWEST_SETS)) < min(n_runs * depth, len(filled)):
        n_runs, depth = min(n_runs, readable), 1
    n_sets = max(min(n_runs * depth, len(filled)), 1)
    values = min(MOST_VALUES_PER_SET, most_values // n_sets)
    affordable = min(values // sets.dimension, size.most_features // n_sets)
    affordable = max(affordable, LEAST_FEATURES_KEPT)
    most = min(cap or affordable, affordable, MOST_FEATURES_PER_SET)
    reads, chosen = [], []
    for stretch in np.array_split(filled, n_runs) if n_runs else ():
        wanted = min(FEATURES_PER_RUN, affordable) // np.median(sets.sizes[stretch])
        length = int(min(max(wanted, 1) * depth, MOST_SETS_PER_RUN, len(stretch)))
        run = stretch[rng.integers(len(stretch) - length + 1) :][:length]
        for part in _short_reads(run, offsets):
            rows = [
                start
                + (rng.choice(count, most, replace=False) if count > most else np.arange(count))
                for start, count in zip(
                    offsets[part] - offsets[part[0]], sets.sizes[part], strict=True
                )
            ]
            reads.append(_Read(part[0], part[-1] + 1, np.concatenate(rows)))
        chosen += run.tolist()
    arrays = map_on_threads(partial(_read, sets), reads, min(n_threads, _MOST_THREADS))
    return Sample(join_sets(arrays, sets.dimension), np.minimum(sets.sizes[chosen], most))


class _Read(NamedTuple):
    start: int
    stop: int
    rows: np.ndarray  # to keep, of the features of those sets


def _read(sets: Sets, read: _Read) -> np.ndarray:
    features = read_finite(sets, read.start, read.stop)
    # Rows are copied, since a view would keep all that was read alive.
    return features if len(read.rows) == len(features) else features[read.rows]


def _short_reads(run: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
    """A run in pieces, so that no two large sets are read at once, nor many that lie between."""
    return np.split(run, np.flatnonzero(np.diff(offsets[run] // MOST_FEATURES_PER_SET)) + 1)
