"""The solver of exact machines, against LIBSVM and against the conditions of the optimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR

from dpmk.evaluate.svm import dual
from dpmk.evaluate.svm.choosing import _ridge
from dpmk.evaluate.svm.dual import Dual, room_for_matrix, solve_path
from dpmk.evaluate.svm.machines import Goals

COSTS = [1e-3, 0.3, 10, 300]


def problem(seed, scale=1.0):
    """A kernel with some repeated sets, a quantity and weights."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rng.choice([5, 32, 33, 150]), 3))
    points[-1], points[-2] = points[0], points[1]
    kernel = (rbf_kernel(points) * scale).astype(np.float32)
    quantity = points[:, 0] + rng.normal(size=len(points)) / 2
    return kernel, quantity, rng.uniform(0.5, 2, len(points))


def path(kernel, goals, costs, is_squared=False, n_threads=1):
    matrix = room_for_matrix(len(kernel))
    matrix[:, : len(kernel)] = kernel
    return list(solve_path(matrix, Dual.of(goals, is_squared), costs, 1e-4, n_threads))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("margin", [0, 0.1])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_each_machine_of_a_path_is_libsvms(seed, margin, scale):
    kernel, quantity, weights = problem(seed, scale)
    targets = quantity if margin else np.where(quantity > np.median(quantity), 1.0, -1)
    found = path(kernel, Goals(targets[None], weights[None], margin), np.divide(COSTS, scale))
    for cost, (coefficients, intercepts) in zip(COSTS, found, strict=True):
        theirs = (SVR if margin else SVC)(kernel="precomputed", C=cost, tol=1e-6)
        theirs.fit(plain := problem(seed)[0], targets, weights)
        expected = theirs.predict(plain) if margin else theirs.decision_function(plain)
        assert_allclose(kernel @ coefficients[0] + intercepts, expected, atol=5e-3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("margin", [0, 0.1])
def test_under_a_squared_loss_each_coefficient_is_its_weighted_miss(seed, margin):
    kernel, quantity, weights = problem(seed)
    targets = quantity if margin else np.where(quantity > np.median(quantity), 1.0, -1)
    found = path(kernel, Goals(targets[None], weights[None], margin), COSTS, is_squared=True)
    for cost, ((coefficients,), intercepts) in zip(COSTS, found, strict=True):
        gaps = targets - kernel @ coefficients - intercepts
        misses = gaps - gaps.clip(-margin, margin) if margin else gaps * (gaps * targets > 0)
        assert_allclose(coefficients / (2 * cost * weights), misses, atol=1e-3)
        assert abs(coefficients.sum()) < 1e-9 * cost


def test_threads_change_nothing_and_a_constant_kernel_ends():
    kernel, quantity, _ = problem(0)
    targets = np.where(quantity.argsort() % 5 == np.arange(5)[:, None], 1.0, -1)
    goals = Goals(targets, np.ones(targets.shape), 0)
    assert_array_equal(*(path(kernel, goals, COSTS, n_threads=n)[-1][0] for n in (1, 3)))
    assert_allclose(path(np.ones_like(kernel), goals, COSTS)[-1][1], -1)


def test_a_long_run_still_meets_its_tolerance():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(80, 40)) * np.geomspace(1, 100, 80)[:, None]
    kernel, targets = (points @ points.T).astype(np.float32), rng.choice([-1.0, 1], 80)
    (((coefficients,), intercepts),) = path(kernel, Goals(targets[None], np.ones((1, 80)), 0), [1])
    is_free = (coefficients != 0) & (abs(coefficients) < 1)
    assert abs(kernel @ coefficients + intercepts - targets)[is_free].max() < 1e-3


def test_a_run_that_is_cut_short_says_so(monkeypatch, caplog):
    monkeypatch.setattr(dual, "_MOST_ROUNDS", 2)
    rng = np.random.default_rng(0)
    points, targets = rng.normal(size=(60, 3)), rng.choice([-1.0, 1], (1, 60))
    path(points @ points.T, Goals(targets, np.ones((1, 60)), 0), [1e7])
    assert "stopped short of its optimum" in caplog.text


@pytest.mark.parametrize(("contrast", "scale"), [(1, 1e-25), (1e-2, 1e25), (1e-3, 1)])
def test_the_judge_of_kernels_ignores_their_offset_and_units(contrast, scale):
    points = np.random.default_rng(0).normal(size=(700, 3))
    kernel, sides = rbf_kernel(points), (np.arange(600), np.arange(600, 700))
    flat = ((1 - contrast + contrast * kernel) * scale).astype(np.float32)
    expected = _ridge(kernel.astype(np.float32), points, *sides)
    assert_allclose(_ridge(flat, points / scale, *sides) * scale, expected, atol=0.01)
