"""The newer kernels give the same bits through every stage as they do in memory."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dpmk
from tests.cluster.jobs import assert_neighbours
from tests.samples import clustered_sets, labels_of, with_places_and_weights
from tests.search.samples import best_of

SETS = with_places_and_weights(clustered_sets(43))
KERNELS = {
    "auto": dpmk.AutoPMK(3),
    "auto with positions": dpmk.AutoPMK(2, use_positions=True, max_features=20),
    "spatial": dpmk.SpatialPMK(12, 2),
    "dapmk with masses": dpmk.DAPMK(3, 2, mass="share", rarity=1, pooling=0.25),
}


@pytest.fixture(params=KERNELS)
def kernel(request):
    return clone(KERNELS[request.param])


def test_every_stage_gives_the_estimators_values(kernel, tmp_path):
    store = dpmk.write_store(tmp_path / "s", SETS[:36], labels=labels_of(36))
    gram = dpmk.compute_gram(store, tmp_path / "g", kernel, tile_size=8)
    dpmk.compute_neighbours(store, tmp_path / "n", kernel, k=3, tile_size=16)
    dpmk.build_index(store, tmp_path / "i", kernel, n_bits=256)
    assert gram.grids == kernel.fit(SETS[:36]).grids_
    matrix = dpmk.DAPMK(grids=gram.grids).fit_transform(SETS).astype(np.float32)
    new = dpmk.write_store(tmp_path / "new", SETS[36:])
    assert_array_equal(dpmk.compute_gram(new, against=gram).to_numpy(), matrix[36:, :36])

    store = dpmk.write_store(tmp_path / "s", SETS[36:], labels=labels_of(7), append=True)
    gram = dpmk.compute_gram(store, tmp_path / "g", kernel, tile_size=8)
    assert gram.report.tiles_reused == 10
    assert_array_equal(gram.to_numpy(), matrix)
    assert_neighbours(dpmk.compute_neighbours(store, tmp_path / "n", kernel, k=3), matrix, 3)
    index = dpmk.build_index(store, tmp_path / "i")
    for method in ("exact", "hash"):
        assert_array_equal(index.search(SETS, 3, method, whole=True), best_of(matrix, 3))

    vectors = dpmk.LandmarkFeatures(gram.grids).fit_transform(SETS)
    assert_allclose(vectors @ vectors.T, matrix, atol=1e-3)
    rows = dpmk.PyramidEncoder(gram.grids).fit_transform(SETS)
    assert_allclose((rows @ rows.T).toarray(), matrix, atol=1e-6)
    metric = dpmk.learn_metric(gram, tmp_path / "m", validate=False)
    found = dpmk.build_index(store, tmp_path / "mi", metric=metric, n_bits=0).search(SETS, 3)
    assert_allclose(
        found.scores, best_of(dpmk.apply_metric(gram, metric).to_numpy(), 3)[1], atol=1e-4
    )
    assert not any(dpmk.verify(tmp_path / name) for name in ("g", "n", "i", "m", "mi"))


def test_a_cpu_without_vector_instructions_gives_the_same_bits(tmp_path):
    store = dpmk.write_store(tmp_path / "s", SETS)
    dpmk.compute_gram(store, tmp_path / "g", KERNELS["auto with positions"])
    program = (
        "import sys, dpmk; gram = dpmk.open_gram('g');"
        "matrix = dpmk.AutoPMK(grids=gram.grids).fit_transform(dpmk.open_store('s'));"
        "sys.exit(bool((matrix.astype('f4') != gram.to_numpy()).any()))"
    )
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Prescott"}
    subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | plain, check=True
    )
