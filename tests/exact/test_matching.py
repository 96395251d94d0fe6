import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dpmk
from dpmk.exact import approximate, matching
from dpmk.exact.assignment import mean_distance_floors
from dpmk.exact.reranking import MEASURES
from dpmk.exact.vectors import as_real
from tests.exact import slow

KINDS = {
    "plain": lambda values: values,
    "halves": lambda values: values.astype(np.float16),
    "bytes with ties": lambda values: (abs(values) * 2).astype(np.uint8),
    "far from zero": lambda values: values + 1e9,
    "two far clusters": lambda values: values + 1e9 * (values[:, :1] > 0),
    "fill values": lambda values: np.where(values > 2.5, -9e20, values).astype(np.float32),
    "tiny": lambda values: values * 1e-60,
    "huge": lambda values: values * 1e60,
}
SIZES, SEEDS = st.sampled_from([0, 1, 2, 7, 17, 60, 60]), st.integers(0, 99)


def draw(kind, sizes, d, seed):
    rng = np.random.default_rng(seed)
    return [KINDS[kind](rng.normal(size=(size, d))) for size in sizes]


def cost_of(a, b, found):
    """Having checked that it is a matching, with the distances that it claims."""
    pairs, distances = found
    assert pairs.shape == (min(len(a), len(b)), 2) and (np.diff(pairs[:, 0]) > 0).all()
    assert len(set(pairs[:, 1])) == len(pairs)
    gaps = a[pairs[:, 0]].astype(float) - b[pairs[:, 1]]
    assert_allclose(distances, np.linalg.norm(gaps, axis=1), rtol=1e-12)
    return distances.sum()


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(SIZES, SIZES, st.sampled_from([1, 3, 37]), SEEDS)
def test_the_cost_is_the_least_that_scipy_finds(kind, m, n, d, seed):
    a, b = draw(kind, (m, n), d, seed)
    found = dpmk.match(a, b)
    assert found.is_exact
    assert cost_of(a, b, found) == pytest.approx(slow.least_cost(a, b), rel=1e-10, abs=0)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(st.lists(SIZES.filter(bool), min_size=2, max_size=8), st.sampled_from([1, 37]), SEEDS)
def test_no_score_is_above_its_ceiling(measure, kind, sizes, d, seed):
    query, *others = draw(kind, sizes, d, seed)
    others.append(query)
    ceilings = MEASURES[measure].ceilings(as_real(query), others, 2)
    assert (ceilings >= slow.scores(measure, [query], others)[0]).all()


def test_the_floors_are_close_enough_to_spare_the_solver():
    query, *others = draw("plain", [90, 90, 70, 120], 20, 0)
    floors = mean_distance_floors(as_real(query), others, 3)
    assert_allclose(floors, -slow.scores("matching", [query], others)[0], rtol=0.02)


@pytest.mark.parametrize("case", ["unrelated", "near copies", "unequal", "alike", "apart"])
def test_large_sets_are_matched_nearly_as_well_and_say_so(case, monkeypatch, caplog):
    monkeypatch.setattr(matching, "PAIRS_SOLVED_EXACTLY", 200**2)
    monkeypatch.setattr(approximate, "_BIN_SIDE", 100)
    a, b = draw("plain", (600, 600), 12, 0)
    a, b = {
        "unrelated": (a, b),
        "near copies": (a, a[::-1] + b / 10),
        "unequal": (a, b[:150]),
        "alike": (a * 0, b * 0),
        "apart": (a, b + 50),
    }[case]
    with caplog.at_level("INFO", "dpmk"):
        found = dpmk.match(a, b)
    assert not found.is_exact and "approximate" in caplog.text
    assert cost_of(a, b, found) <= 1.03 * slow.least_cost(a, b)
    assert dpmk.match(a, b, exact=True).distances.sum() == pytest.approx(slow.least_cost(a, b))


@pytest.mark.parametrize(
    ("b", "cause"),
    [
        (np.ones((2, 4)), "dimension 4, but 3"),
        ([[0, 0, 0], [0, np.nan, 0]], "second set holds NaN.* row 1"),
        (np.ones(3), "shape"),
        (np.full((2, 3), 1e200), "too large"),
        (np.zeros((20_001, 3)), "limit.*Drop `exact`"),
    ],
)
def test_bad_sets_are_refused(b, cause):
    with pytest.raises(dpmk.InputError, match=cause):
        dpmk.match(np.ones((20_000, 3)), b, exact=True)
