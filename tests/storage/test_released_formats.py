"""What a released dpmk stored still opens, and still agrees with sets that are signed today.

format-1.zip is never made again. A new format adds an archive, by running this file.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dpmk
from tests.samples import clustered_sets, labels_of

KERNELS = {
    "dapmk": dpmk.DAPMK(4, 2, standardize=True, max_features=6),
    "pmk": dpmk.PMK(2, n_levels=4),
    "vocabulary": dpmk.VocabularyPMK(n_trees=2, n_levels=3),
}


def write_every_kind_of_store(folder):
    sets, ids = clustered_sets(12, most=9), list("abcdefghijkl")
    store = dpmk.write_store(folder / "features", sets, ids=ids, labels=labels_of(12))
    for name, kernel in KERNELS.items():
        dpmk.compute_gram(store, folder / name, kernel, tile_size=8)
    dpmk.compute_neighbours(store, folder / "neighbours", KERNELS["dapmk"], k=3)
    dpmk.train_svm(folder / "dapmk", C=10).save(folder / "model")
    dpmk.learn_metric(folder / "dapmk", folder / "metric", validate=False)
    dpmk.build_index(store, folder / "index", KERNELS["dapmk"], n_bits=256)
    scores = dpmk.open_model(folder / "model").decision_function(sets)
    learned = dpmk.apply_metric(folder / "dapmk", folder / "metric").to_numpy()
    np.savez(folder / "expected", scores=scores, learned=learned)
    for header in folder.rglob("zarr.json"):  # where the inputs lay is of no interest
        header.write_text(header.read_text().replace(f"{folder}/", ""))


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*.zip")), ids=lambda p: p.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", KERNELS)
def test_a_gram_resumes_and_takes_new_sets(stored, name):
    assert dpmk.verify(stored / name) == []
    gram = dpmk.compute_gram(stored / "features", stored / name, KERNELS[name])
    assert (gram.report.tiles_computed, gram.report.signatures_computed) == (0, 0)
    again = dpmk.compute_gram(stored / "features", stored / "again", against=gram)
    assert_array_equal(again.to_numpy(), gram.to_numpy())


def test_the_other_stores_give_the_same_answers(stored):
    sets, gram = dpmk.open_store(stored / "features"), dpmk.open_gram(stored / "dapmk")
    matrix, expected = gram.to_numpy(), np.load(stored / "expected.npz")
    top = dpmk.open_neighbours(stored / "neighbours")
    assert_array_equal(top.scores, np.take_along_axis(matrix, top.positions, axis=1))
    assert_allclose(dpmk.open_model(stored / "model").decision_function(sets), expected["scores"])
    learned = dpmk.apply_metric(gram, stored / "metric").to_numpy()
    assert_allclose(learned, expected["learned"], atol=1e-6)
    for method in ("exact", "hash"):
        positions, scores = dpmk.open_index(stored / "index").search(sets, 2, method)
        assert_array_equal(positions[:, 0], np.arange(12))
        assert_allclose(scores, np.take_along_axis(matrix, positions, axis=1), atol=1e-6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write_every_kind_of_store(Path(temporary))
        shutil.make_archive(sys.argv[1], "zip", temporary)
