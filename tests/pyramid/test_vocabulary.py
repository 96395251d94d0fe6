import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dpmk
from dpmk.pyramid.grids import forest
from tests import oracle
from tests.samples import clustered_sets, labels_of


@settings(max_examples=60)
@given(st.data())
def test_the_fast_path_agrees_with_the_definition(data):
    draw, rng = data.draw, np.random.default_rng(data.draw(st.integers(0, 2**32)))
    dimension = draw(st.sampled_from([1, 2, 5, 19]))
    dtype = draw(st.sampled_from([np.float64, np.float32, np.float16, np.uint8, np.int64, bool]))
    spread = draw(st.sampled_from([1.5, 4, 100]))  # the smallest gives many repeats and ties
    sizes = [draw(st.integers(1, 30)), *draw(st.lists(st.integers(0, 30), max_size=5))]
    sets = [(rng.random((size, dimension)) * spread).astype(dtype) for size in sizes]
    shape = draw(st.integers(2, 6)), draw(st.integers(1, 3)), draw(st.integers(1, 6))
    flags = {name: draw(st.booleans()) for name in ("binarize", "standardize", "unit_length")}
    balance = 0 if flags["binarize"] else draw(st.sampled_from([0, 0.3, 1]))
    kernel = dpmk.VocabularyPMK(*shape, normalize=False, balance=balance, **flags)
    matrix = kernel.fit_transform(sets)
    assert_allclose(matrix, oracle.kernel_matrix(kernel.grids_, sets, sets, False), rtol=1e-13)
    assert_array_equal(kernel.transform(sets[::-1]), matrix[::-1])
    assert np.linalg.eigvalsh(matrix).min() > -1e-10 * matrix.max()


@pytest.mark.parametrize("reach", [1, 1e4, 1e25, 1e60])
def test_near_ties_of_narrow_features_fall_where_float64_puts_them(reach):
    rng = np.random.default_rng(0)
    grids = dpmk.VocabularyPMK(9, 1, n_levels=2).fit([rng.normal(size=(99, 3))]).grids_
    one, other = (grids.centres[rng.integers(1, 10, 400)].astype(np.float64) for _ in range(2))
    aside = np.cross(one - other, rng.normal(size=(400, 3))) + rng.normal(size=(400, 3)) * 1e-9
    features = ((one + other) / 2 + aside * reach) / grids.scales + grids.centre
    expected = [oracle.bins_of(grids, feature, (), 0)[0] for feature in features]
    assert_array_equal(grids.bin_keys(features)[0][0, 0], expected)


@pytest.mark.parametrize("reach", [1, 1e4, 1e25])
def test_near_ties_fall_where_float64_puts_them(reach):
    rng = np.random.default_rng(0)
    grids = dpmk.VocabularyPMK(2, 1, n_levels=2).fit([rng.normal(size=(99, 40))]).grids_
    one, other = grids.centres[1:].astype(np.float64)
    axis = (one - other) / np.linalg.norm(one - other)
    aside = rng.normal(size=(200, 40)) * reach
    aside -= np.outer(aside @ axis + rng.normal(size=200) * 1e-9 * reach, axis)
    features = ((one + other) / 2 + aside) / grids.scales + grids.centre
    expected = [oracle.bins_of(grids, feature, (), 0)[0] for feature in features]
    assert len(set(expected)) == (2 if reach < 1e20 else 1)  # so far off, float64 ties too
    assert_array_equal(grids.bin_keys(features)[0][0, 0], expected)


def test_batches_threads_and_pickling_change_nothing(monkeypatch):
    sets = clustered_sets(300, most=120)
    kernel = dpmk.VocabularyPMK(n_trees=2, n_jobs=1)
    matrix = kernel.fit_transform(sets)
    monkeypatch.setattr(forest, "_VALUES_AT_ONCE", 1)
    assert_array_equal(dpmk.VocabularyPMK(n_trees=2, n_jobs=3).fit_transform(sets), matrix)
    assert_array_equal(pickle.loads(pickle.dumps(kernel)).transform(sets[:9]), matrix[:9])
    assert dpmk.VocabularyPMK(n_trees=2, random_state=1).fit(sets).grids_ != kernel.grids_


@pytest.mark.parametrize("options", [{}, {"binarize": True}, {"balance": 0.3}])
def test_classes_stand_out_in_any_units_and_beside_an_outlier(options):
    sets = [features.astype(np.float64) for features in clustered_sets(30, most=60)]
    kernel = dpmk.VocabularyPMK(n_trees=3, **options)
    matrix = kernel.fit_transform(sets)
    for power in (-600, 600):
        assert_array_equal(kernel.fit_transform([s * 2.0**power for s in sets]), matrix)
    wild = [np.vstack([sets[0], np.full(6, 1e60)]), *sets[1:]]
    for changed in (sets, [s * 3 + 1e9 for s in sets], wild):
        nearest = np.argmax(kernel.fit_transform(changed) - np.eye(30), axis=1)
        assert (labels_of(30)[nearest] == labels_of(30)).sum() >= 29  # one set is empty


def test_weights_fall_as_the_bins_widen():
    features = np.random.default_rng(0).random((20, 1000, 2))
    grids = dpmk.VocabularyPMK(4, 1, n_levels=4).fit(features).grids_
    # Two points of a unit square lie 0.512 apart at the median, and four parts halve the side.
    assert_allclose(grids.diameters / grids.scales[0], 0.512 / np.array([8, 4, 2, 1]), rtol=0.15)
    places = (grids.diameters - grids.diameters[0]) / np.ptp(grids.diameters)
    assert_allclose(grids.weights, np.exp(-6 * places), rtol=2**-8)
    chosen = dpmk.VocabularyPMK(4, 1, n_levels=2, weights=[3, 2]).fit(features).grids_
    assert_array_equal(chosen.weights, [3, 2])


def test_a_tight_cluster_waits_to_be_split():
    rng = np.random.default_rng(0)
    tight, broad = rng.normal(size=(1000, 2)) * 1e-3 + 50, rng.normal(size=(3000, 2))
    grids = dpmk.VocabularyPMK(4, 1, n_levels=4).fit([tight, broad]).grids_
    n_tight, n_broad = (len(np.unique(grids.bin_keys(f)[0][0, 0])) for f in (tight, broad))
    assert n_tight <= 3 < 10 <= n_broad


def test_balancing_divides_by_a_power_of_each_columns_spread():
    features = np.random.default_rng(0).random((4, 500, 4)) * [1, 16, 256, 0]
    scales = dpmk.VocabularyPMK(n_trees=1, balance=0.5).fit(features).grids_.scales
    assert_allclose(scales / scales[1], [4, 1, 1 / 4, 1], rtol=0.03)


def test_binarizing_keeps_columns_that_are_mostly_true():
    sets = [np.arange(100)[:, None] >= n_false for n_false in (0, 20, 40)]
    kernel = dpmk.VocabularyPMK(n_levels=2, weights=[1, 1e-9], binarize=True)
    assert_allclose(kernel.fit_transform(sets)[0], [1, 0.8, 0.6])


@pytest.mark.parametrize("binarize", [False, True])
def test_the_smallest_collections(binarize):
    kernel = dpmk.VocabularyPMK(binarize=binarize)
    assert_array_equal(kernel.fit_transform(np.empty((2, 0, 3))), np.ones((2, 2)))
    assert_array_equal(kernel.fit_transform([[[1.0, 2.0]], []]), np.eye(2))
    assert_array_equal(kernel.fit_transform(np.ones((2, 500, 3))), np.ones((2, 2)))
    assert kernel.fit_transform([[[0.0]], [[1.0]]])[0, 1] < 0.01


def test_bad_input_is_named(monkeypatch):
    sets = clustered_sets(9)
    with pytest.raises(dpmk.InputError, match="branching"):
        dpmk.VocabularyPMK(branching=1).fit(sets)
    with pytest.raises(dpmk.InputError, match="number of trees"):
        dpmk.VocabularyPMK(n_trees=0).fit(sets)
    with pytest.raises(dpmk.InputError, match=r"set 0, row 1 .* too large"):
        dpmk.VocabularyPMK().fit(sets).transform([[[0] * 6, [1e200] * 6]])
    monkeypatch.setattr("dpmk.pyramid.grids.parameters.MAX_GRID_VALUES", 1000)
    with pytest.raises(dpmk.InputError, match="fewer trees"):
        dpmk.VocabularyPMK(n_trees=10_000).fit(sets)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--kernel vocabulary --finest-side 2", "--finest-side does not belong"),
        ("--kernel vocabulary --components 2", "--components does not belong"),
        ("--branching 3", "to --kernel dapmk"),
        ("--kernel pmk --binarize", "to --kernel pmk"),
        ("--balance 0.5", "--balance does not belong"),
        ("--kernel vocabulary --balance nan", "from 0 to 1"),
        ("--kernel vocabulary --balance 1 --binarize", "Drop one"),
    ],
)
def test_another_kernels_flag_is_refused(cli, flags, cause):
    outcome = cli("gram", "--store", "sets.zarr", *flags.split())
    assert outcome.code and cause in outcome.err


def test_the_command_gives_the_estimators_matrix_and_grows_it(cli):
    sets, command = clustered_sets(30), ("gram", "--store", "s.zarr", "--kernel", "vocabulary")
    dpmk.write_store("s.zarr", sets[:20])
    out = cli(*command, "--tile-size", 10, "--json").json["out"]
    kernel = dpmk.VocabularyPMK().fit(sets[:20])
    assert dpmk.open_gram(out).grids == kernel.grids_
    dpmk.write_store("s.zarr", sets[20:], append=True)
    assert cli(*command, "--tile-size", 10, "--json").json["tiles_reused"] == 3
    expected = dpmk.VocabularyPMK(grids=kernel.grids_).fit_transform(sets).astype(np.float32)
    assert_array_equal(dpmk.open_gram(out).to_numpy(), expected)
    out = cli(*command, "--top-k", 3, "--branching", 3, "--trees", 2, "--binarize", "--json").json[
        "out"
    ]
    wanted = replace(kernel.request(), branching=3, n_pyramids=2, binarize=True)
    assert dpmk.open_neighbours(out).grids.parameters == wanted
