import os

import numpy as np
import pytest
import xarray
from sklearn.cluster import DBSCAN
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import dpmk
from tests.cluster.jobs import (
    GRAM,
    MORE_SETS,
    N_SETS,
    N_TILES,
    SETS,
    assert_matrix,
    assert_neighbours,
    assert_refused,
    expected,
    fitted,
    tiles,
)
from tests.samples import labels_of

NEW = ("gram", "--store", "new.zarr", "--json")


@pytest.fixture
def new(out):
    return dpmk.write_store("new.zarr", MORE_SETS, ids=list("abcdefg"))


def rectangle(sets=MORE_SETS):
    return fitted().transform(sets).astype(np.float32)


@pytest.mark.parametrize("tile_size", [None, 3, 11])
def test_against_gives_the_estimators_transform(out, new, tile_size):
    gram = dpmk.compute_gram(new, against=out, tile_size=tile_size)
    assert_matrix(gram, rectangle())
    assert (gram.ids.tolist(), gram.column_ids.tolist()) == (list("abcdefg"), list(range(N_SETS)))
    assert gram.grids == dpmk.open_gram(out).grids


def test_against_is_ready_for_an_svm(cli, out, new):
    svm = SVC(kernel="precomputed", C=10).fit(dpmk.open_gram(out).to_numpy(), labels_of(N_SETS))
    matrix = dpmk.open_gram(cli(*NEW, "--against", out).json["out"]).to_numpy()
    filled = new.sizes > 0
    np.testing.assert_array_equal(svm.predict(matrix)[filled], labels_of(len(new))[filled])


def test_against_resumes_and_grows_by_rows(cli, out, new):
    command = (*NEW, "--against", out, "--tile-size", 4)
    assert tiles(cli(*command)) == (18, 0)
    assert tiles(cli(*command)) == (0, 18)
    dpmk.write_store("new.zarr", SETS[:2], ids=["h", "i"], append=True)
    grown = cli(*command)
    assert tiles(grown) == (18, 9)
    assert_matrix(grown.json["out"], rectangle(MORE_SETS + SETS[:2]))


def test_against_a_run_that_has_since_grown_gains_its_columns(cli, store, out, new):
    assert cli(*NEW, "--against", out).code == 0
    dpmk.write_store(store, MORE_SETS, append=True)
    assert cli(*GRAM).code == 0
    again = cli(*NEW, "--against", out)
    assert again.json["pairs_matched"] == 7 * 7
    other = dpmk.compute_gram("new.zarr", "other.zarr").location
    refused = cli(*NEW, "--against", other, "--out", again.json["out"])
    assert_refused(refused, "compare against have changed", "--overwrite")
    assert_matrix(again.json["out"], expected(SETS + MORE_SETS)[N_SETS:])


def test_against_refuses_what_does_not_fit_the_earlier_run(cli, store, out, new):
    assert_refused(cli(*NEW, "--against", out, "--levels", 3), "that run's grids")
    assert_refused(cli(*NEW, "--against", store), "found a features store")
    assert_refused(cli(*NEW, "--against", out, "--out", out, "--overwrite"), "another store")
    dpmk.write_store("new.zarr", [np.ones((2, 4))], overwrite=True)
    assert_refused(cli(*NEW, "--against", out), "dimension 4, but 6")
    assert len(os.listdir()) == 3


@pytest.mark.parametrize(("k", "tile_size", "workers"), [(1, 5, 3), (10, 8, 2), (99, None, 1)])
def test_top_k_is_exact(store, k, tile_size, workers):
    cluster = dpmk.ClusterSettings(workers=workers)
    found = dpmk.compute_neighbours(store, client=cluster, k=k, tile_size=tile_size)
    assert_neighbours(found, expected(), k)
    assert "gram" not in found.location.names()


def test_top_k_breaks_ties_by_position_and_keeps_zero_distances(tmp_path):
    sets = [SETS[0], SETS[1], SETS[2]] * 4
    store = dpmk.write_store(tmp_path / "twins.zarr", sets)
    found, gram = dpmk.compute_neighbours(store, k=5, tile_size=5), dpmk.compute_gram(store)
    assert_neighbours(found, gram.to_numpy(), 5)

    graph = found.to_graph()
    assert graph.nnz == len(sets) * 6
    rows = np.repeat(np.arange(len(sets)), 6)
    np.testing.assert_array_equal(graph.data, gram.to_distances()[rows, graph.indices])
    clusters = DBSCAN(eps=1e-6, min_samples=4, metric="precomputed").fit_predict(graph)
    np.testing.assert_array_equal(clusters, labels_of(len(sets)))


@pytest.mark.parametrize("n_first", [1, 3, 30])
def test_top_k_grows(cli, out, n_first):
    command = (*NEW, "--top-k", 5, "--tile-size", 8, "--grids", out)
    dpmk.write_store("new.zarr", SETS[:n_first])
    assert_neighbours(cli(*command).json["out"], expected(SETS[:n_first]), 5)
    dpmk.write_store("new.zarr", SETS[n_first:], append=True)
    n_kept = 6 if n_first == 30 else 0
    assert tiles(cli(*command)) == (N_TILES - n_kept, n_kept)
    assert tiles(cli(*command)) == (0, N_TILES)
    assert_neighbours("new.top5.zarr", expected(), 5)


def test_top_k_against_a_top_k_run_classifies_new_sets(store, new):
    train = dpmk.compute_neighbours(store, k=3)
    test = dpmk.compute_neighbours(new, k=3, against=train, tile_size=5)
    assert_neighbours(test, rectangle(), 3, is_square=False)

    knn = KNeighborsClassifier(3, metric="precomputed").fit(train.to_graph(), labels_of(N_SETS))
    filled = new.sizes > 0
    np.testing.assert_array_equal(knn.predict(test.to_graph())[filled], labels_of(7)[filled])
    plain = xarray.open_zarr(test.location.path, consolidated=False)
    np.testing.assert_array_equal(plain["neighbours"], test.positions)
    assert plain["column_ids"].shape == (N_SETS,)


def test_an_unnormalised_result_has_no_distances(store):
    found = dpmk.compute_neighbours(store, kernel=dpmk.DAPMK(normalize=False), k=2)
    with pytest.raises(dpmk.InputError, match="not normalised"):
        found.to_graph()
