"""One small job that most of these tests run, and the matrix that it must give."""

from functools import cache

import numpy as np

import dpmk
from tests.samples import clustered_sets

N_SETS, TILE = 36, 8
N_CHUNKS_A_SIDE, N_TILES = 5, 15
SETS = clustered_sets(N_SETS)
MORE_SETS = clustered_sets(7, seed=1)
GRAM = ("gram", "--store", "features.zarr", "--tile-size", TILE, "--json")
OUT = "features.gram.zarr"


@cache
def fitted(seed=0):
    return dpmk.DAPMK(random_state=seed, n_jobs=1).fit(SETS)


def expected(sets=SETS, seed=0):
    """The estimator's matrix of these sets, under the grids that SETS give."""
    return dpmk.DAPMK(grids=fitted(seed).grids_, n_jobs=1).fit_transform(sets).astype(np.float32)


def assert_matrix(path, matrix):
    np.testing.assert_array_equal(dpmk.open_gram(path).to_numpy(), matrix)


def assert_neighbours(path, matrix, k, is_square=True):
    matrix = matrix.copy()
    if is_square:
        np.fill_diagonal(matrix, -np.inf)
    best = np.argsort(-matrix, axis=1, kind="stable")[:, : min(k, matrix.shape[1] - is_square)]
    found = dpmk.open_neighbours(path)
    np.testing.assert_array_equal(found.positions, best)
    np.testing.assert_array_equal(found.scores, np.take_along_axis(matrix, best, axis=1))


def tiles(outcome):
    return outcome.json["tiles_computed"], outcome.json["tiles_reused"]


def assert_refused(outcome, *phrases):
    """A failure that ends in one line of explanation."""
    assert outcome.code == 1, outcome
    assert "Traceback" not in outcome.err
    message = outcome.err.splitlines()[-1]
    assert message.startswith("Error: ")
    for phrase in phrases:
        assert phrase in message


def contents(folder, but=None):
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: file.read_bytes() for name, file in files.items() if name != but}
