"""Data for the tests of search and of learned metrics."""

import numpy as np

import dpmk

KERNEL = dpmk.DAPMK(n_components=3, n_projections=3, n_levels=5)


def distracted_sets(n_sets, seed=0, n_classes=4):
    """A few features tell the class, and many more tell one of eight irrelevant backgrounds."""
    centres = np.random.default_rng(7).normal(size=(n_classes + 8, 3, 5)) * 4
    rng = np.random.default_rng(seed)
    sets = []
    for position in range(n_sets):
        telling = centres[position % n_classes][rng.integers(3, size=2)]
        background = centres[n_classes + rng.integers(8)][rng.integers(3, size=rng.integers(8, 20))]
        features = np.vstack([telling, background])
        sets.append(features + rng.normal(size=features.shape) * 0.5)
    return sets, np.arange(n_sets) % n_classes


def best_of(matrix, k):
    """Slowly: each row's best positions and scores, the earlier of equals first."""
    matrix = matrix.astype(np.float32)
    positions = np.argsort(-matrix, axis=1, kind="stable")[:, :k]
    return positions, np.take_along_axis(matrix, positions, axis=1)


def kernel_between(grids, rows, columns):
    normalize = grids.parameters.normalize
    return dpmk.DAPMK(grids=grids, normalize=normalize).fit(columns).transform(rows)
