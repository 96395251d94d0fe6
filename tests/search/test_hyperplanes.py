import numpy as np
import pytest
import xxhash

import dpmk
from dpmk.pyramid.matching.matrix import sign_sets
from dpmk.pyramid.sets import as_sets
from dpmk.pyramid.signing.by_set import split
from dpmk.search import codes
from tests.samples import clustered_sets

SETS = clustered_sets(25)  # from no features to 30


def project(grids, sets, n_bits):
    return codes.Projector(grids, n_bits).project(split(sign_sets(grids, as_sets(sets))[0]))


@pytest.mark.parametrize(
    "kernel",
    [
        dpmk.DAPMK(n_components=3),
        dpmk.PMK(n_shifts=0, n_levels=3, weights=[1, 0.9, 0.5]),
        dpmk.VocabularyPMK(n_levels=4),
    ],
)
def test_bits_agree_as_often_as_the_angle_says(kernel):
    matrix = kernel.fit_transform(SETS)
    bits = project(kernel.grids_, SETS, 2**15) >= 0
    agreement = (bits[:, None] == bits).mean(axis=2)
    np.testing.assert_allclose(agreement, 1 - np.arccos(matrix) / np.pi, atol=0.02)


@pytest.mark.parametrize("n_bits", [8192, 6400])
def test_codes_estimate_the_kernel(n_bits):
    kernel = dpmk.DAPMK(n_components=3)
    matrix = kernel.fit_transform(SETS)
    projections = project(kernel.grids_, SETS, n_bits)
    centre = projections.mean(axis=0)
    coded = codes.codes_of(projections, centre)
    estimates = [
        codes.estimate(projection - centre, *coded.values(), np.arange(25)) + projection @ centre
        for projection in projections
    ]
    assert np.sqrt(np.mean((estimates - matrix) ** 2)) < 2 / n_bits**0.5


def test_stored_codes_keep_their_meaning():
    sets = [np.arange(40.0).reshape(-1, 1) ** 1.5]
    grids = dpmk.PMK(n_shifts=0, finest_side=4).fit(sets).grids_
    values = project(grids, sets, 1024)
    assert xxhash.xxh32_hexdigest(codes.sign_bits(values - 1e-5).tobytes()) == "8ec54c78"
