"""Masses, weights, positions and the pooled part, on every kind of grids."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr

import dpmk
from dpmk import FeatureSet, InputError
from tests import oracle
from tests.samples import clustered_sets, labels_of, with_places_and_weights


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dimension, n_axes = draw(st.sampled_from([1, 3, 11])), draw(st.integers(2, 3))
    dtype = draw(st.sampled_from([np.float64, np.float16, np.uint8, np.int64]))
    spread, is_weighted = draw(st.sampled_from([2, 100])), draw(st.booleans())
    sizes = [draw(st.integers(2, 40)), *draw(st.lists(st.integers(0, 40), max_size=4))]
    sets = [
        FeatureSet(
            (rng.random((size, dimension)) * spread).astype(dtype),
            rng.integers(5, size=(size, n_axes)),
            rng.random(size) * (rng.random(size) > 0.1) if is_weighted else None,
        )
        for size in sizes
    ]
    trees = [
        dpmk.AutoPMK(2, use_positions=draw(st.booleans())),
        dpmk.SpatialPMK(5, 2, draw(st.integers(1, 3))),
        dpmk.VocabularyPMK(3, 2, 3),
    ]
    kernel = draw(st.sampled_from([*trees, dpmk.DAPMK(2, 2, 3), dpmk.PMK(2, 3)]))
    kernel.set_params(
        mass=draw(st.sampled_from(["count", "share", "root", "presence"])),
        rarity=draw(st.sampled_from([0, 1, 2.5])) if kernel in trees else 0,
        pooling=draw(st.sampled_from([0, 0.3, "auto"])),
        standardize=draw(st.booleans()),
    )
    if not kernel.pooling and kernel is not trees[0]:
        kernel.normalize = draw(st.booleans())
    return sets, kernel


@settings(max_examples=120)
@given(cases())
def test_the_fast_path_agrees_with_the_definition(case):
    sets, kernel = case
    matrix, grids = kernel.fit_transform(sets), kernel.grids_
    expected = oracle.kernel_matrix(grids, sets, sets, grids.parameters.normalize)
    # A share that lies half way between two whole masses may round either way.
    is_tied = kernel.mass in ("share", "root") and np.abs(matrix - expected).max() > 1e-9
    assert_allclose(matrix, expected, rtol=1e-12, atol=4e-3 if is_tied else 1e-12)
    assert np.linalg.eigvalsh(matrix).min() > -1e-9 * matrix.max()
    assert_array_equal(matrix, matrix.T)
    assert not grids.parameters.normalize or (matrix.diagonal() == 1).all()


@settings(max_examples=60)
@given(cases(), st.sampled_from([None, 5]))
def test_order_company_and_pickling_change_no_bit(case, cap):
    sets, kernel = case
    matrix, rng = kernel.set_params(max_features=cap).fit_transform(sets), np.random.default_rng(0)
    grids = pickle.loads(pickle.dumps(kernel.grids_))
    again = dpmk.DAPMK(grids=grids, normalize=grids.parameters.normalize).fit(sets[::-1])
    rows = [again.transform([own[rng.permutation(len(own))]])[0] for own in sets]
    assert_array_equal(np.fliplr(rows), matrix)


def test_many_sets_with_masses_match_as_they_do_in_small_batches():
    sets = clustered_sets(700, most=60)
    kernel = dpmk.AutoPMK(2, n_jobs=2)
    matrix, some = kernel.fit_transform(sets), [0, 2, 350, 511, 512, 699]
    few = [sets[n] for n in some]
    assert_allclose(
        matrix[np.ix_(some, some)], oracle.kernel_matrix(kernel.grids_, few, few), atol=2e-3
    )
    assert_array_equal(
        dpmk.AutoPMK(grids=kernel.grids_).fit_transform(few), matrix[np.ix_(some, some)]
    )


@pytest.mark.parametrize("normalize", [True, False])
def test_a_whole_weight_is_as_many_copies_of_its_feature(normalize):
    rng, sets = np.random.default_rng(0), clustered_sets(8)
    weights = [rng.integers(0, 5, len(own)) for own in sets]
    kernel = dpmk.DAPMK(3, 2, normalize=normalize)
    matrix = kernel.fit_transform(list(map(FeatureSet, sets, [None] * 8, weights)))
    repeated = [own.repeat(counts, axis=0) for own, counts in zip(sets, weights, strict=True)]
    ones = [FeatureSet(own, weights=np.ones(len(own))) for own in repeated]
    assert_allclose(kernel.transform(ones), matrix, rtol=1e-12)


@pytest.mark.parametrize("mass", ["count", "share", "root"])
def test_many_faint_weights_stay_faint(mass):
    features = np.repeat([0.0, 100.0], [50, 4950])[:, None]
    both = FeatureSet(features, weights=np.repeat([1, 1e-6], [50, 4950]))
    matrix = dpmk.PMK(0, 2, 1, mass=mass).fit_transform([both, both[:50]])
    assert matrix[0, 1] > 0.98


def test_shares_do_not_depend_on_the_unit_of_a_sets_weights():
    sets = with_places_and_weights(clustered_sets(8))
    kernel = dpmk.AutoPMK(2)
    matrix = kernel.fit_transform(sets)
    for unit in (2.0**-40, 2.0**40):
        scaled = [FeatureSet(own, own.positions, own.weights * unit) for own in sets]
        assert_array_equal(kernel.transform(scaled), matrix)


def test_fill_values_hardly_change_the_auto_kernel():
    rng, sets = (
        np.random.default_rng(0),
        np.stack([s[:40] for s in clustered_sets(200, most=400) if len(s) >= 40]),
    )
    spoiled = np.where(rng.random(sets.shape) < 0.002, -999999, sets)
    kernel = dpmk.AutoPMK(2, pooling=1).fit(sets)
    assert abs(kernel.transform(spoiled) - kernel.transform(sets)).max() < 0.05


def test_fractional_weights_are_kept_to_a_thousandth_in_any_unit():
    for unit in (1e-9, 1, 1e9):
        x, y = (
            FeatureSet([[0], [9]], weights=np.multiply(w, unit)) for w in ([0.3, 0.7], [0.9, 0.2])
        )
        kernel = dpmk.PMK(0, 2, 1, normalize=False)
        assert kernel.fit_transform([x, y])[0, 1] == pytest.approx(0.75 * unit, rel=1e-3)


@pytest.mark.parametrize(
    ("mass", "expected"),
    [("count", 2), ("share", 1 / 5 + 1 / 2), ("root", 1 / 3 + 1 / 2), ("presence", 2)],
)
def test_each_mass_by_hand(mass, expected):
    kernel = dpmk.PMK(0, 2, 1, weights=[1, 1e-9], normalize=False, mass=mass)
    matrix = kernel.fit_transform([[[0], [9], [9], [9], [9]], [[0], [9]]])
    assert matrix[0, 1] == pytest.approx(expected, abs=0.004)


def test_a_rare_bin_counts_for_more_than_a_common_one():
    sets = [[[0], [1]], [[1], [5]], *([[0], [10 + n]] for n in range(20))]
    plain, rare = (dpmk.PMK(0, 2, 1, rarity=power).fit_transform(sets)[0] for power in (0, 1))
    assert plain[1] == plain[2]
    assert rare[1] > rare[2] + 0.2


def test_the_auto_kernel_follows_the_sets_sizes_less_than_counts_do():
    rng = np.random.default_rng(0)
    sizes, pairs = (10 ** rng.uniform(2, 3.3, 40)).astype(int), np.triu_indices(40, 1)
    sets = [rng.normal(size=(size, 4)) + rng.normal(size=4) / 2 for size in sizes]
    ratios = (np.minimum.outer(sizes, sizes) / np.maximum.outer(sizes, sizes))[pairs]
    auto, plain = (kernel.fit_transform(sets)[pairs] for kernel in (dpmk.AutoPMK(3), dpmk.DAPMK()))
    assert spearmanr(auto, ratios)[0] < spearmanr(plain, ratios)[0] - 0.2
    doubled = dpmk.AutoPMK(3).fit(sets).transform([np.vstack([sets[0], sets[0]])])
    assert doubled[0, 0] > 0.999


def test_the_auto_kernel_scales_columns_in_any_units():
    sets, labels = clustered_sets(45, most=40), labels_of(45)
    rng = np.random.default_rng(0)
    units = [1e-6, 1e-3, 1, 1, 1e-2, 1e-4, 1e5, 1e7]
    noisy = [np.hstack([own, rng.normal(size=(len(own), 2))]) * units + 1e3 for own in sets]
    for kernel, least, most in ((dpmk.AutoPMK(3), 0.95, 1), (dpmk.DAPMK(), 0, 0.6)):
        matrix = kernel.fit_transform(noisy) - np.eye(45)
        assert least <= np.mean(labels[matrix.argmax(axis=1)] == labels) <= most


def test_the_auto_kernel_uses_positions_only_where_they_go_with_the_features():
    rng = np.random.default_rng(0)
    places = rng.random((30, 200, 2))
    noise = rng.normal(size=(30, 200, 6))
    photos = list(map(FeatureSet, noise + places[..., :1], places * 500))
    slides = list(map(FeatureSet, noise + places[..., :1], rng.permuted(places, axis=1)))
    used = [dpmk.AutoPMK(1).fit(sets).grids_.n_coordinates for sets in (photos, slides)]
    assert used == [2, 0]


def test_the_spatial_pyramid_has_the_published_weights():
    corners = [[0, 0], [1, 1]]
    words = [[0.0], [0.0], *[[9.0]] * 4]
    sets = [
        FeatureSet(words, corners + [place] * 4) for place in ([0.1, 0.1], [0.3, 0.3], [0.9, 0.1])
    ]
    matrix = dpmk.SpatialPMK(normalize=False).fit_transform([*sets, FeatureSet([[0.0]], [[0, 0]])])
    assert matrix[0].tolist() == [6, 2 + 4 / 2, 2 + 4 / 4, 1 / 2]


@pytest.mark.parametrize(
    "sets", [[[]] * 2 + [[[1.0]]], [np.ones((5, 3))] * 4, [np.eye(2) * 1e300] * 2]
)
def test_the_auto_kernel_takes_degenerate_collections(sets):
    matrix = dpmk.AutoPMK(2).fit_transform(sets)
    assert matrix[0, 1] == 1 and np.isfinite(matrix).all()


def test_sets_that_do_not_suit_the_grids_are_refused():
    plain = clustered_sets(6)
    carrying = with_places_and_weights(plain)
    with pytest.raises(InputError, match="needs a position"):
        dpmk.SpatialPMK().fit(plain)
    with pytest.raises(InputError, match="uses 2-D positions, and set 0 has none"):
        dpmk.SpatialPMK().fit(carrying).transform(plain)
    with pytest.raises(InputError, match="set 0 has weights"):
        dpmk.DAPMK().fit(plain).transform(carrying)
    with pytest.raises(InputError, match="set 0 has no weights"):
        dpmk.DAPMK().fit(carrying).transform(plain)
    for weight, word in ((1e300, "large"), (1e-9, "small")):
        with pytest.raises(InputError, match=f"weights of set 0 are too {word}"):
            dpmk.DAPMK().fit(carrying).transform([FeatureSet(plain[0][:1], weights=[weight])])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mass": "weight"}, "one of count, share"),
        ({"rarity": -1}, "`rarity` must be a number"),
        ({"pooling": 2}, "`pooling` must be a number"),
        ({"pooling": 0.5, "normalize": False}, "always normalised"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        dpmk.DAPMK(**options).fit(clustered_sets(3))
