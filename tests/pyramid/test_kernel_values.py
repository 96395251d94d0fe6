import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dpmk
from tests import oracle
from tests.samples import clustered_sets

LIBPMK_CASES = json.loads(Path(__file__).with_name("libpmk_values.json").read_text())
DTYPES = [np.float64, np.float32, np.float16, np.uint8, np.int16, np.int64, np.uint16, bool]


@st.composite
def collections(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dimension, dtype = draw(st.integers(1, 9)), draw(st.sampled_from(DTYPES))
    sizes = [draw(st.integers(1, 12)), *draw(st.lists(st.integers(0, 40), max_size=6))]
    spread = draw(st.sampled_from([1.5, 4, 100]))  # the smallest gives many equal features
    values = [rng.random((size, dimension)) * spread for size in sizes]
    return [(v > spread / 2 if dtype is bool else v).astype(dtype) for v in values]


@st.composite
def kernels(draw):
    n_levels = draw(st.integers(1, 7))
    weights = st.lists(st.sampled_from([0.1, 0.3, 1, 7]), min_size=n_levels, max_size=n_levels)
    options = {
        "n_levels": n_levels,
        "finest_side": draw(st.sampled_from(["auto", 1, 0.3, 1e-6])),
        "weights": draw(st.none() | weights.map(lambda w: sorted(w, reverse=True))),
        "random_state": draw(st.integers(0, 100)),
        **{name: draw(st.booleans()) for name in ("normalize", "standardize", "unit_length")},
    }
    if draw(st.booleans()):
        return dpmk.PMK(draw(st.integers(0, 3)), **options)
    return dpmk.DAPMK(draw(st.integers(1, 14)), draw(st.integers(1, 3)), **options)


@settings(max_examples=150)
@given(collections(), kernels())
def test_the_fast_path_agrees_with_the_oracle(sets, kernel):
    matrix = kernel.fit_transform(sets)
    expected = oracle.kernel_matrix(kernel.grids_, sets, sets, kernel.normalize)
    assert_allclose(matrix, expected, rtol=1e-13)
    assert_array_equal(kernel.transform(sets[::-1]), matrix[::-1])


@given(collections(), kernels())
def test_the_matrix_is_symmetric_and_positive_semi_definite(sets, kernel):
    matrix = kernel.fit_transform(sets)
    assert_array_equal(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix).min() > -1e-10 * matrix.max()


@given(collections(), kernels(), st.sampled_from([None, 5]))
def test_the_order_of_sets_and_features_does_not_matter(sets, kernel, cap):
    matrix = kernel.set_params(max_features=cap).fit_transform(sets)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(sets))
    shuffled = [rng.permutation(sets[position]) for position in order]
    again = dpmk.DAPMK(grids=kernel.grids_, normalize=kernel.normalize).fit_transform(shuffled)
    assert_array_equal(again, matrix[np.ix_(order, order)])


def test_the_talks_example():
    x, y = [[0], [4], [8], [12], [16]], [[0], [4], [9], [13], [18]]
    kernel = dpmk.PMK(n_shifts=0, n_levels=4, finest_side=1, normalize=False)
    assert_array_equal(kernel.fit_transform([x, y]), [[5, 3.25], [3.25, 5]])


@pytest.mark.parametrize("case", LIBPMK_CASES)
def test_libpmks_values(case):
    options = {name: case[name] for name in ("n_levels", "finest_side", "weights")}
    matrix = dpmk.PMK(n_shifts=0, normalize=False, **options).fit_transform(case["sets"])
    assert_allclose(matrix, case["gram"], rtol=1e-12)


def test_bins_of_every_form_are_exact_across_strips():
    """Enough sets for two strips, with rare bins, common ones, and counts far past a byte."""
    rng = np.random.default_rng(0)
    busy = rng.integers(0, 700, (700, 3))
    rare = rng.integers(0, 4, (700, 900)) * (rng.random((700, 900)) < 0.004)
    counts = np.hstack([busy, rng.integers(0, 4, (700, 40)), rng.poisson(0.1, (700, 9)) * 20, rare])
    sets = [np.repeat(np.arange(counts.shape[1]), row)[:, None] for row in counts]
    kernel = dpmk.PMK(n_shifts=0, n_levels=2, finest_side=1, weights=[2, 1], normalize=False)
    shared = np.array([np.minimum(row, counts).sum(axis=1) for row in counts])
    sizes = counts.sum(axis=1)
    assert_array_equal(kernel.fit_transform(sets), shared + np.minimum.outer(sizes, sizes))
    beyond = np.repeat(np.arange(60), 900)[:, None]  # larger counts than any column has
    expected = counts[:, :60].sum(axis=1) + sizes
    assert_array_equal(kernel.transform([beyond])[0], expected)


@pytest.mark.parametrize("n_copies", [1, 20])
def test_a_hundred_thousand_identical_features(n_copies):
    sets = [np.ones((size, 2), np.uint8) for size in (100_000, 70_000, 3)] * n_copies
    matrix = dpmk.DAPMK(4, 2, normalize=False).fit_transform(sets)
    sizes = [len(features) for features in sets]
    assert_array_equal(matrix, np.minimum.outer(sizes, sizes))


def test_points_on_an_edge_fall_where_float64_puts_them():
    rng = np.random.default_rng(0)
    kernel = dpmk.DAPMK(1, 1, n_levels=2, finest_side=1).fit([rng.normal(size=(9, 40))])
    grids = kernel.grids_
    direction = grids.projections[0, 0]
    points = rng.normal(size=(80, 40)) * 5
    gaps = rng.normal(size=80) * 1e-9 - grids.shifts[0, 0] - points @ direction
    sets = (points + gaps[:, None] * direction / (direction @ direction) + grids.centre)[:, None]
    expected = oracle.kernel_matrix(grids, sets, sets)
    assert len(np.unique(expected)) == 2
    assert_array_equal(dpmk.DAPMK(grids=grids).fit_transform(sets), expected)


def test_cells_far_from_the_origin_stay_apart():
    sets = [[[a * 2.0**50, b * 2.0**50]] for a in range(-3, 4) for b in range(-3, 4)]
    matrix = dpmk.PMK(0, n_levels=2, finest_side=1).fit_transform(sets)
    assert_array_equal(matrix, np.eye(49) / 2 + 0.5)


@pytest.mark.parametrize("normalize", [True, False])
def test_empty_sets(normalize):
    matrix = dpmk.DAPMK(normalize=normalize).fit_transform([[], [[1.0, 2.0]], np.empty((0, 2))])
    both = float(normalize)
    assert_array_equal(matrix, [[both, 0, both], [0, 1, 0], [both, 0, both]])


def test_a_cap_keeps_that_many_features_and_their_proportions():
    mixed = np.repeat([0.0, 100.0], [3000, 1000])[:, None]
    kernel = dpmk.PMK(0, 2, 1, weights=[1, 1e-9], normalize=False, max_features=400)
    matrix = kernel.fit_transform([mixed, np.zeros((400, 1))])
    assert matrix[0, 0] == pytest.approx(400)
    assert matrix[0, 1] == pytest.approx(300, abs=30)


def test_the_matching_cost():
    sets = [features[:5] for features in clustered_sets(12) if len(features) >= 5]
    grids = dpmk.DAPMK(4, 3).fit(sets).grids_
    costs = 4 * grids.finest_side * 2.0 ** np.arange(6)
    expected = oracle.kernel_matrix(grids, sets, sets, normalize=False, weights=costs)
    assert_allclose(dpmk.matching_cost(sets, grids=grids), expected)
    assert_allclose(dpmk.matching_cost(sets[:2], sets, grids=grids), expected[:2])


@pytest.mark.parametrize(("low", "dtype"), [(0, np.uint8), (-3, np.int16), (-3, np.float16)])
def test_a_cap_draws_the_same_features_in_any_dtype_and_scale(low, dtype):
    sets = np.random.default_rng(0).integers(low, 4, (5, 60, 3))
    matrix = dpmk.DAPMK(max_features=20).fit_transform(sets.astype(dtype))
    assert_array_equal(dpmk.DAPMK(max_features=20).fit_transform(sets * 2.0**-30), matrix)
