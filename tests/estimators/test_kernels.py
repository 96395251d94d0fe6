import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import dpmk
from tests.samples import clustered_sets, labels_of

SETS = clustered_sets(30)


@pytest.fixture(params=["list", "objects", "cube", "store"])
def sets(request, tmp_path):
    if request.param == "cube":
        return np.stack([np.resize(features, (8, 6)) for features in SETS])
    if request.param == "store":
        return dpmk.write_store(tmp_path / "sets.zarr", SETS)
    return np.array(SETS, dtype=object) if request.param == "objects" else SETS


def test_a_grid_search_over_a_pipeline(sets):
    pipeline = make_pipeline(dpmk.DAPMK(n_projections=2), SVC(kernel="precomputed", C=10))
    search = GridSearchCV(pipeline, {"dapmk__n_components": [3, 8]}, cv=3, error_score="raise")
    assert search.fit(sets, labels_of(30)).best_score_ > 0.85
    assert search.score(sets, labels_of(30)) > 0.9


@pytest.mark.parametrize("kernel", [dpmk.DAPMK(weights=[6, 5, 4, 3, 2, 1]), dpmk.PMK(2)])
def test_clones_and_pickles_give_the_same_matrix(kernel):
    matrix = kernel.fit_transform(SETS)
    assert_array_equal(clone(kernel).fit_transform(SETS), matrix)
    assert_array_equal(pickle.loads(pickle.dumps(kernel)).transform(SETS), matrix)
    assert_array_equal(clone(dpmk.DAPMK(grids=kernel.grids_)).fit_transform(SETS), matrix)


def test_fitting_again_chooses_grids_afresh():
    kernel = dpmk.DAPMK()
    side = kernel.fit(SETS).grids_.finest_side
    assert kernel.fit([features * 4 for features in SETS]).grids_.finest_side == 4 * side


def test_grids_cannot_be_changed():
    grids = dpmk.DAPMK().fit(SETS).grids_
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(grids)).projections[0] = 0
    with pytest.raises(AttributeError):
        grids.finest_side = 1


def test_threads_and_blocks_do_not_change_the_matrix(monkeypatch):
    many = clustered_sets(1300, most=40)
    expected = dpmk.DAPMK(n_jobs=1).fit_transform(many)
    monkeypatch.setattr("dpmk.pyramid.matching.matrix.BLOCK_SETS", 500)
    kernel = dpmk.DAPMK(n_jobs=3)
    assert_array_equal(kernel.fit_transform(many), expected)
    assert_array_equal(kernel.transform(many[::7]), expected[::7])


def test_a_cpu_without_vector_extensions_gives_the_same_matrix(tmp_path):
    program = (
        "import sys, numpy, dpmk; from tests.samples import clustered_sets\n"
        "numpy.save(sys.argv[1], dpmk.DAPMK().fit_transform(clustered_sets(600, most=90)))"
    )
    generic = {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, "-c", program, tmp_path / "k"], env=os.environ | generic, check=True
    )
    expected = dpmk.DAPMK().fit_transform(clustered_sets(600, most=90))
    assert_array_equal(np.load(tmp_path / "k.npy"), expected)


@pytest.mark.parametrize(
    "sets",
    [
        [[[1.0, 2.0]]],
        [[[1]], [[2]], [[2]]],
        [np.zeros((3, 4)), np.zeros((1, 4))],
        [np.empty((0, 3))] * 2,
        [np.asfortranarray(SETS[0]), SETS[1].astype(">f4"), SETS[3][::2, ::-1]],
    ],
)
def test_unusual_sets_are_ordinary_input(sets):
    matrix = dpmk.DAPMK().fit_transform(sets)
    assert_array_equal(matrix.diagonal(), np.ones(len(sets)))
    assert ((matrix > 0) & (matrix <= 1)).all()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_named(dtype, value):
    sets = [features.astype(dtype) for features in SETS]
    sets[7][1, 3] = value
    with pytest.raises(dpmk.InputError, match="set 7, row 1 holds NaN or an infinite"):
        dpmk.DAPMK().fit(sets)


@pytest.mark.parametrize("kernel", [dpmk.DAPMK(), dpmk.PMK(), dpmk.DAPMK(max_features=2)])
def test_a_value_too_large_to_bin_is_named(kernel):
    with pytest.raises(dpmk.InputError, match=r"set 1, row [01] holds a value too large"):
        kernel.fit(SETS).transform([SETS[0], np.full((2, 6), 1e30)])


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ([], "no sets"),
        (np.zeros((4, 3)), r"set 0 has shape \(3,\)"),
        ([SETS[0], np.ones((2, 5))], "set 1 has features of dimension 5, but 6"),
        ([[[1, 2], [3]]], "set 0 is not a rectangular"),
        ([[["a"]]], "real numbers"),
        ([np.ones((2, 2), complex)], "real numbers"),
        ([np.ma.masked_equal([[1, 2]], 2)], "masked"),
        ([np.broadcast_to(np.uint8(1), (2**23, 1))], "`max_features"),
    ],
)
def test_bad_sets_are_refused(sets, message):
    with pytest.raises(dpmk.InputError, match=message):
        dpmk.DAPMK().fit(sets)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "components"),
        ({"n_projections": 2.5}, "projections"),
        ({"n_levels": 99}, "levels"),
        ({"finest_side": -1}, "finest side"),
        ({"finest_side": np.nan}, "finest side"),
        ({"weights": [1, 0.5]}, "2 weights for 6 levels"),
        ({"weights": [1, 2], "n_levels": 2}, "must not increase"),
        ({"weights": [1, 0], "n_levels": 2}, "positive"),
        ({"max_features": 0}, "cap"),
        ({"grids": "gram.zarr"}, "grids"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_impossible_parameters_are_refused(options, message):
    with pytest.raises(dpmk.InputError, match=message):
        dpmk.DAPMK(**options).fit(SETS)


def test_transform_needs_a_fit_of_the_same_dimension():
    with pytest.raises(NotFittedError):
        dpmk.DAPMK().transform(SETS)
    with pytest.raises(dpmk.InputError, match="dimension 2, but 6"):
        dpmk.DAPMK().fit(SETS).transform([np.ones((3, 2))])
