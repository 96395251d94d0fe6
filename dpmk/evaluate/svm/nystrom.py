"""The Nystrom map: vectors whose dot products approximate the kernel, through a few landmarks."""

from typing import Any

import numpy as np

from dpmk.checks import whole_number
from dpmk.evaluate.svm.memory import require_memory
from dpmk.evaluate.svm.projection import Projection
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.matching.matrix import Columns
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.by_set import regroup, split
from dpmk.pyramid.signing.partitions import sign
from dpmk.threads import map_on_threads

DEFAULT_LANDMARKS = 1000
MAX_LANDMARKS = 20_000
_EIGH_BYTES_PER_PAIR = 40
_SMALLEST_EIGENVALUE = 1e-7  # of the largest; less is float32's rounding


def choose_landmarks(n_sets: int, n_landmarks: Any, rng: np.random.Generator) -> np.ndarray:
    """Ascending positions, drawn without a look at any label. All, if there are too few."""
    count = min(whole_number(n_landmarks, "The number of landmarks", 1, MAX_LANDMARKS), n_sets)
    require_memory(
        count * (4 * n_sets + _EIGH_BYTES_PER_PAIR * count),
        f"Mapping {n_sets:,} sets to {count:,} landmarks",
        "Use fewer landmarks.",
    )
    return np.sort(rng.choice(n_sets, count, replace=False))


def landmark_map(grids: Grids, sets: Sets, positions: np.ndarray, n_threads: int) -> Projection:
    signatures = map_on_threads(
        lambda position: split(sign(grids, sets, range(position, position + 1)))[0],
        positions.tolist(),
        n_threads,
    )
    columns = Columns(grids, regroup(signatures))
    return Projection(columns, whitening(columns.gram(np.float32)))


def whitening(gram: np.ndarray) -> np.ndarray:
    """The float32 matrix that turns kernel values against the landmarks into features.

    The strongest direction comes first. Those that duplicates leave empty map to 0.
    """
    values, vectors = np.linalg.eigh(gram.astype(np.float64))
    is_real = values > max(values[-1], 0) * _SMALLEST_EIGENVALUE
    vectors /= np.sqrt(np.where(is_real, values, np.inf))
    return vectors[:, ::-1].astype(np.float32)
