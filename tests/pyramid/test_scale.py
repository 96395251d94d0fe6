import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import dpmk
from dpmk.blocks import offsets_of
from dpmk.pyramid.grids import sample, scale
from dpmk.pyramid.grids.blanks import without_blanks
from dpmk.pyramid.grids.scaling import wild_values
from dpmk.pyramid.sets import as_sets
from tests.samples import clustered_sets

KERNELS = [dpmk.DAPMK, dpmk.PMK]


def side_of(sets, kernel=dpmk.DAPMK):
    return kernel().fit(sets).grids_.finest_side


def scattered(n_sets=40, size=50, dimension=32):
    return list(np.random.default_rng(0).normal(size=(n_sets, size, dimension)))


def rippled_spheres(n_sets=12):
    """Dense clouds in three classes, which differ by 2% of the radius."""
    points = np.random.default_rng(0).normal(size=(n_sets, 2000, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    frequencies = 8 + 3 * (np.arange(n_sets) % 3)[:, None, None]
    return list(points * (1 + 0.012 * np.sin(points * frequencies).sum(axis=2, keepdims=True)))


def test_in_many_dimensions_the_side_is_a_sixth_of_the_median_distance():
    sets = scattered()
    features = np.concatenate(sets)[::4]
    assert side_of(sets, dpmk.PMK) == pytest.approx(
        np.median(pdist(features, "cityblock")) / 6, 0.03
    )
    grids = dpmk.DAPMK().fit(sets).grids_
    distances = [np.median(pdist(features @ rows.T, "cityblock")) for rows in grids.projections]
    assert grids.finest_side == pytest.approx(np.mean(distances) / 6, 0.05)
    assert (np.frexp(grids.finest_side)[0] * 256).is_integer()


@pytest.mark.parametrize("kernel", KERNELS)
def test_dense_clouds_get_a_side_that_tells_them_apart(kernel):
    sets = rippled_spheres()
    matrix, classes = kernel().fit_transform(sets), np.arange(12) % 3
    is_classmate = classes[:, None] == classes
    assert matrix[is_classmate].min() > matrix[~is_classmate].max()
    finest = kernel(n_levels=2, weights=[1, 1e-9]).fit_transform(sets)
    assert 0.15 < finest[np.triu_indices(12, 1)].mean() < 0.3


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("make", [scattered, lambda: rippled_spheres(4)])
def test_units_and_origin_do_not_matter(kernel, make):
    sets = make()
    matrix, side = kernel().fit_transform(sets), side_of(sets, kernel)
    for power in (-600, 3, 600):
        assert_array_equal(kernel().fit_transform([s * 2.0**power for s in sets]), matrix)
    assert_allclose(kernel().fit_transform([s + 1e7 for s in sets]), matrix, atol=1e-3)
    assert side_of([s * 1000 for s in sets], kernel) == pytest.approx(side * 1000, rel=0.2)


@pytest.mark.parametrize("n_zeros", [60, 2000])
@pytest.mark.parametrize("outlier", [0, 1e13])
def test_repeats_and_outliers_leave_the_side_alone(n_zeros, outlier):
    sets = scattered(12)
    padded = [np.vstack([s, np.zeros((n_zeros, 32)), np.full((1, 32), outlier)]) for s in sets]
    assert 0.5 < side_of(padded) / side_of(sets) < 1.1


@pytest.mark.parametrize("value", [0, 1e-200, -7, 1e200])
def test_features_that_are_all_alike(value):
    assert_array_equal(
        dpmk.DAPMK().fit_transform(np.full((3, 5, 2), float(value))), np.ones((3, 3))
    )


def test_copies_of_one_set_do_not_shrink_the_side():
    (features,) = scattered(1, 500)
    assert side_of([features] * 9) == pytest.approx(side_of([features]), rel=0.1)


@pytest.mark.parametrize("factor", [1e-300, 1e307])
def test_values_past_float64s_reach_are_refused(factor):
    with pytest.raises(dpmk.InputError, match="Rescale"):
        side_of([s * factor for s in scattered(3)])


def test_the_share_matched_is_the_mean_over_all_pairs():
    sizes = np.array([30, 1, 12, 12, 50])
    keys = np.random.default_rng(0).integers(9, size=sizes.sum()).astype(np.uint64) << np.uint64(60)
    counts = [
        np.bincount((k >> 60).astype(int), minlength=9) for k in np.split(keys, sizes.cumsum()[:-1])
    ]
    shares = [
        np.minimum(counts[a], counts[b]).sum() / np.sqrt(sizes[a] * sizes[b])
        for a, b in zip(*np.triu_indices(5, 1), strict=True)
    ]
    assert scale._share_matched(keys, sizes) == pytest.approx(np.mean(shares))


@pytest.mark.parametrize("kernel", [*KERNELS, dpmk.VocabularyPMK])
def test_chunks_do_not_change_the_grids(kernel, tmp_path):
    sets = clustered_sets(40)
    expected = kernel().fit(sets).grids_
    for rows in (50, 10_000):
        root = zarr.open_group(tmp_path / f"{rows}.zarr", mode="w")
        root.create_array("features", data=np.concatenate(sets), chunks=(rows, 4))
        root.create_array("offsets", data=offsets_of(np.array([len(s) for s in sets])))
        assert kernel().fit(dpmk.open_store(tmp_path / f"{rows}.zarr")).grids_ == expected


def test_the_sample_is_bounded_and_spans_the_collection(monkeypatch):
    monkeypatch.setattr(sample, "MOST_VALUES", 2**14)
    sets = as_sets([np.full((5000, 8), position, np.uint8) for position in range(120)])
    drawn = sample.draw_sample(sets, seed=0, cap=None, size=sample.SampleSize(12))
    assert drawn.features.size <= 2**14
    assert_array_equal(np.unique(drawn.features // 10), np.arange(12))


def nearest_accuracy(matrix, labels):
    np.fill_diagonal(matrix, -1)
    return np.mean(labels[matrix.argmax(axis=1)] == labels)


def descriptors(n_sets=30):
    """Like SIFT's: many columns, from 0 to about 100."""
    rng = np.random.default_rng(0)
    centres = rng.random((3, 40, 32)) * 100
    return [
        centres[n % 3][rng.integers(40, size=60)] + rng.normal(size=(60, 32)) * 12
        for n in range(n_sets)
    ]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("n_blanks", "noise"), [(15, 1), (30, 1), (30, 10), (200, 1e-3)])
def test_blank_features_do_not_shrink_the_side(kernel, n_blanks, noise):
    rng, sets = np.random.default_rng(1), descriptors()
    padded = [np.vstack([own, rng.random((n_blanks, 32)) * noise]) for own in sets]
    assert side_of(padded, kernel) > 0.7 * side_of(sets, kernel)
    assert nearest_accuracy(kernel().fit_transform(padded), np.arange(30) % 3) > 0.95


def test_a_fifth_of_wild_features_are_not_taken_for_the_data():
    rng, sets = np.random.default_rng(1), descriptors()
    spoiled = [np.vstack([own, rng.normal(size=(15, 32)) * 1e5]) for own in sets]
    assert side_of(spoiled) < 1.5 * side_of(sets)


@pytest.mark.parametrize("kernel", [dpmk.DAPMK(standardize=True), dpmk.AutoPMK(3)])
@pytest.mark.parametrize("n_fills", [1, 150])
def test_fill_values_do_not_flatten_their_column(kernel, n_fills):
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    sets = rng.normal(size=(40, 30, 3)) + 3 * labels[:, None, None] * [1, 0, 0]
    sets.reshape(-1, 3)[rng.choice(1200, n_fills, replace=False), 0] = -999999
    assert nearest_accuracy(kernel.fit_transform(sets), labels) == 1


@pytest.mark.parametrize("dimension", [1, 2, 8])
def test_skewed_data_has_neither_blanks_nor_fill_values(dimension):
    features = np.random.default_rng(0).lognormal(sigma=1.5, size=(4000, dimension))
    skewed = sample.Sample(features, np.full(40, 100))
    assert without_blanks(skewed) is skewed and not wild_values(features).any()
