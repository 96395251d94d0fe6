"""The seeded sample from which grids are chosen. It depends on the sets, not on their chunks."""

from dataclasses import dataclass

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.sets import Sets, join_sets, read_finite

# Each sampled set may cost a whole chunk's read, so take few, in runs of neighbours.
FEATURES_PER_RUN = 512
MOST_SETS_PER_RUN = 64
MOST_FEATURES_PER_SET = 16_384
MOST_VALUES_PER_SET = 2**19
MOST_VALUES = 2**24
LEAST_FEATURES_KEPT = 32


@dataclass(frozen=True)
class Sample:
    """Non-empty sets, end to end. Very large ones are thinned."""

    features: np.ndarray
    sizes: np.ndarray

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Features drawn with replacement, so that each set weighs the same, in float64."""
        chosen = rng.integers(len(self.sizes), size=count)
        rows = offsets_of(self.sizes)[chosen] + rng.integers(self.sizes[chosen])
        return self.features[rows].astype(np.float64)


def draw_sample(sets: Sets, seed: int, cap: int | None, n_runs: int) -> Sample:
    """Runs of sets, one from each of `n_runs` equal stretches of the collection."""
    rng = np.random.default_rng([seed, 1])
    filled = np.flatnonzero(sets.sizes)
    n_runs = min(n_runs, len(filled))
    values = min(MOST_VALUES_PER_SET, MOST_VALUES // max(n_runs, 1))
    affordable = max(values // sets.dimension, LEAST_FEATURES_KEPT)
    most = min(cap or affordable, affordable, MOST_FEATURES_PER_SET)
    arrays = []
    for stretch in np.array_split(filled, n_runs) if n_runs else ():
        wanted = min(FEATURES_PER_RUN, affordable) // np.median(sets.sizes[stretch])
        length = int(np.clip(wanted, 1, min(MOST_SETS_PER_RUN, len(stretch))))
        run = stretch[rng.integers(len(stretch) - length + 1) :][:length]
        features = read_finite(sets, run[0], run[-1] + 1)
        for array in np.split(features, np.cumsum(sets.sizes[run])[:-1]):
            kept = rng.choice(len(array), most, replace=False) if len(array) > most else slice(None)
            arrays.append(array[kept].copy())  # a view would keep its whole chunk alive
    sizes = np.array([len(array) for array in arrays], dtype=np.int64)
    return Sample(join_sets(arrays, sets.dimension), sizes)
