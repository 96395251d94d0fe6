"""Trees on points that were rounded to bytes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dpmk
from dpmk.pyramid.grids import forest
from dpmk.pyramid.grids.byte_points import MOST_COLUMNS, STEPS, BytePoints, find_nearest
from tests import oracle


def distances_to_nearest(values, centres):
    """How far the centre that was found is, and how far all are."""
    width, found = values.shape[1], np.empty(len(values), np.int64)
    points = BytePoints.of(values, np.zeros(width), np.full(width, 1 / STEPS), values[:, :0])
    room = points.room_for_centres(3 + len(centres), width)
    room[:], room[3 : 3 + len(centres), :width] = 0, centres
    room[3 + len(centres) :, :width] = values[0]  # other nodes' centres, which must not win
    find_nearest(points, np.arange(len(values)), room, 3, 3 + len(centres), points.scratch(), found)
    return found - 3, np.square(values[:, None] - centres).sum(axis=2)


@pytest.mark.parametrize("width", [1, 3, 64, 67, 1600])
@pytest.mark.parametrize("n_centres", [2, 15, 16, 17, 50])
@pytest.mark.parametrize("steps", [[-1, 0, 1], [-127, 127], range(-127, 128)])
def test_the_nearest_centre_wins_and_of_equals_the_earlier(width, n_centres, steps):
    rng = np.random.default_rng(0)
    values, centres = (rng.choice(steps, (n, width)).astype(float) for n in (21, n_centres))
    values[1:3] = centres[-2:] = [[min(steps)], [max(steps)]]
    found, distances = distances_to_nearest(values, centres)
    assert_array_equal(found, distances.argmin(axis=1))


@pytest.mark.parametrize("width", [1601, MOST_COLUMNS])
def test_no_score_of_the_widest_points_overflows(width):
    values = np.random.default_rng(0).integers(-127, 128, (9, width)).astype(float)
    values[:2] = [[-127], [127]]
    for centres in (values[1:], values[[1, 1]]):
        found, distances = distances_to_nearest(values, centres)
        assert (distances[range(9), found] < distances.min(axis=1) + 16).all()


def embeddings(n_sets, width, noise=1.0):
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(4, width))
    return [topics[n % 4] + noise * rng.normal(size=(30, width)) for n in range(n_sets)]


@pytest.mark.parametrize("width", [20, 700])
def test_the_kernels_in_bytes_agree_with_the_definition(width, monkeypatch):
    monkeypatch.setattr(forest, "_BYTE_POINTS_AT_ONCE", 50)
    rng = np.random.default_rng(0)
    sets = [dpmk.FeatureSet(own, rng.random((30, 2))) for own in embeddings(8, width)]
    for kernel in (dpmk.AutoPMK(2, use_positions=True), dpmk.SpatialPMK(20, 2)):
        matrix, few = kernel.fit_transform(sets), [sets[0], sets[4]]
        assert kernel.grids_.is_in_bytes
        assert_allclose(matrix[::4, ::4], oracle.kernel_matrix(kernel.grids_, few, few, True))


def test_positions_keep_their_share_beside_many_columns():
    rng = np.random.default_rng(0)
    sets = [dpmk.FeatureSet(own, rng.random((30, 2))) for own in embeddings(40, 1500)]
    grids = dpmk.AutoPMK(1, use_positions=True).fit(sets).grids_
    points = grids._points(sets[0]).rough.astype(float)
    expected = np.square((sets[0].positions - 0.5) * grids.place_scales * STEPS).sum(axis=1)
    assert expected.max() > 2 * 127**2
    assert_allclose(np.square(points[:, 1500:]).sum(axis=1), expected, rtol=0.05)


def test_a_minority_of_tight_clusters_is_not_rounded_away():
    rng = np.random.default_rng(0)
    sets = [rng.normal(size=(100, 32)) * np.repeat([1, 0.06], [70, 30])[:, None] for _ in range(40)]
    assert not dpmk.AutoPMK(1).fit(sets).grids_.is_in_bytes


def test_clusters_too_tight_for_bytes_keep_their_inner_differences():
    sets = embeddings(40, 20, noise=1e-2)
    for number in range(40):
        sets[number] += 2e-2 * (number % 8 < 4)
    kernel = dpmk.AutoPMK(pooling=0)
    nearest = (kernel.fit_transform(sets) - np.eye(40)).argmax(axis=1)
    assert not kernel.grids_.is_in_bytes
    assert_array_equal(nearest % 8, np.arange(40) % 8)


@pytest.mark.parametrize("width", [3, 20])
def test_threads_change_no_tree(width):
    sets = embeddings(600, width)
    one, three = (dpmk.AutoPMK(4, n_jobs=n).fit(sets).grids_ for n in (1, 3))
    assert one == three
