import math

import numpy as np
import pytest
from scipy import special

from dpmk import InputError
from dpmk.pyramid.bounds import best_n_components, distortion_bound, quantile_of_z


@pytest.mark.parametrize("probability", [1e-12, 1e-5, 0.3, 0.99, 1 - 1e-6])
def test_one_and_two_terms_have_closed_forms(probability):
    one = math.sqrt(2) * special.erfinv(probability)
    two = 2 * special.erfinv(math.sqrt(probability))  # |x| + |y| <= z is a turned square
    assert quantile_of_z(1, probability) == pytest.approx(one, rel=1e-5, abs=0)
    assert quantile_of_z(2, probability) == pytest.approx(two, rel=1e-5, abs=0)


@pytest.mark.parametrize("k", [3, 4])
def test_the_far_lower_tail_is_a_simplex(k):
    simplex = (1e-12 * math.factorial(k)) ** (1 / k) * math.sqrt(math.pi / 2)
    assert quantile_of_z(k, 1e-12) == pytest.approx(simplex, rel=1e-4)


@pytest.mark.parametrize("k", [7, 30])
def test_the_bound_agrees_with_sampling(k):
    sums = np.abs(np.random.default_rng(0).standard_normal((100_000, k))).sum(axis=1)
    lower, upper = np.quantile(sums, [0.1 / 5, 0.9])
    assert distortion_bound(k, 5, risk=0.1) == pytest.approx(upper / lower, rel=0.01)


def test_many_terms_are_nearly_normal():
    normal = 2000 * math.sqrt(2 / math.pi) + special.ndtri(0.99) * math.sqrt(2000 - 4000 / math.pi)
    assert quantile_of_z(2000, 0.99) == pytest.approx(normal, rel=1e-3)


def test_the_best_k_rises_slowly_with_the_size():
    assert [best_n_components(size) for size in (50, 100, 256, 1000)] == [10, 11, 12, 13]
    errors = [k * distortion_bound(k, 1000) for k in range(1, 45)]
    assert np.argmin(errors) + 1 == 13
    assert errors[14 - 1] == pytest.approx(errors[13 - 1], rel=2e-3)  # the paper reports 14


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0, 10), "components"),
        ((2.5, 10), "components"),
        ((10**9, 10), "components"),
        ((5, 0), "size"),
        ((5, 10, 0), "risk"),
        ((5, 10, 0.5), "risk"),
        ((5, 10, math.nan), "risk"),
        ((5, 10, "0.1"), "risk"),
        ((5, 10**9, 1e-6), "risk over"),
    ],
)
def test_impossible_arguments_are_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        distortion_bound(*arguments)
