"""What a released dpmk stored still opens, and still agrees with sets that are signed today.

format-1.zip is never made again. A new format adds an archive, by running this file.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dpmk
from dpmk.pyramid.grids.uniform import DAPMKParameters
from tests.cluster.jobs import assert_neighbours
from tests.samples import clustered_sets, labels_of
from tests.search.samples import best_of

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


def test_an_old_gram_gains_its_baseline_when_its_job_is_run_again(stored):
    assert dpmk.cross_validate_svm(stored / "dapmk", folds=2, C=1).baseline is None
    dpmk.compute_gram(stored / "features", stored / "dapmk", KERNELS["dapmk"])
    assert dpmk.cross_validate_svm(stored / "dapmk", folds=2, C=1).baseline["n_scored"] == 12


def test_an_old_model_knows_its_training_sets_but_has_no_probabilities(stored):
    found = dpmk.predict(stored / "model", stored / "features")
    assert found.seen.sum() == 11 and found.probabilities is None  # one set is empty
    with pytest.raises(dpmk.InputError, match="Train it again"):
        dpmk.open_model(stored / "model").predict_proba(MORE)


MORE = clustered_sets(5, seed=1, most=9)


def test_every_store_grows_with_the_same_values(stored):
    old = {name: dpmk.open_gram(stored / name) for name in KERNELS}
    matrices = {name: gram.to_numpy() for name, gram in old.items()}
    store = dpmk.write_store(stored / "features", MORE, list("mnopq"), labels_of(5), append=True)
    for name, kernel in KERNELS.items():
        assert kernel.fit(store[:12]).grids_ == old[name].grids
        grown = dpmk.compute_gram(store, stored / name, kernel, tile_size=8)
        assert grown.report.tiles_reused == 1
        fresh = dpmk.DAPMK(grids=grown.grids).fit_transform(store).astype(np.float32)
        assert_array_equal(grown.to_numpy(), fresh)
        assert_array_equal(old[name].to_numpy(), matrices[name])
    matrix = dpmk.open_gram(stored / "dapmk").to_numpy()
    assert_neighbours(
        dpmk.compute_neighbours(store, stored / "neighbours", KERNELS["dapmk"], k=3), matrix, 3
    )
    index = dpmk.build_index(store, stored / "index")
    assert index.n_added == 5
    assert not list(stored.glob("index/parts/*/records"))
    for method in ("exact", "hash"):
        assert_array_equal(index.search(store, 3, method), best_of(matrix, 3))
    assert [dpmk.verify(place) for place in stored.glob("*/")] == [[]] * 8


def test_a_model_whose_arrays_disagree_is_refused(stored):
    metadata = json.loads((file := stored / "model/machine/intercepts/zarr.json").read_text())
    file.write_text(json.dumps({**metadata, "shape": [2]}))
    assert dpmk.verify(stored / "model")
    with pytest.raises(dpmk.DamagedError):
        dpmk.open_model(stored / "model")


def test_jobs_that_format_1_left_half_done_go_on(tmp_path, monkeypatch):
    """Each was sent SIGKILL. "growing" and "appending" were on their way from 12 sets to 24."""
    shutil.unpack_archive(Path(__file__).with_name("killed-format-1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    sets, kernel = dpmk.open_store("features"), dpmk.DAPMK(4, 2)
    matrix = kernel.fit_transform(sets).astype(np.float32)

    gram = dpmk.compute_gram(sets, "gram", kernel, tile_size=8)
    assert (gram.report.tiles_reused, gram.report.signatures_computed) == (3, 0)
    assert_array_equal(gram.to_numpy(), matrix)
    top = dpmk.compute_neighbours(sets, "neighbours", kernel, k=3, tile_size=8)
    assert top.report.tiles_reused == 1
    assert_neighbours(top, matrix, 3)
    assert_array_equal(dpmk.build_index(sets, "index", kernel).search(sets, 3), best_of(matrix, 3))

    assert dpmk.open_gram("growing").ids.tolist() == list(range(12))
    grown = dpmk.compute_gram(sets, "growing", kernel, tile_size=8)
    assert grown.report.tiles_computed == 0
    assert_array_equal(
        grown.to_numpy(), dpmk.DAPMK(grids=grown.grids).fit_transform(sets).astype("f4")
    )

    assert len(dpmk.open_store("appending")) == 12
    appended = dpmk.write_store("appending", sets[12:], labels=sets.labels[12:], append=True)
    assert_array_equal(appended.read(0, 24), sets.read(0, 24))
    for method in ("exact", "hash"):
        found = dpmk.open_index("learned-index").search(sets, 3, method)
        assert_allclose(found.scores, np.load("scores.npy"), atol=1e-6)
    assert dpmk.build_index(appended, "learned-index").n_added == 12
    assert not any(map(dpmk.verify, tmp_path.glob("*/")))


def test_a_new_parameter_changes_no_digest_until_it_is_used(stored):
    @dataclass(frozen=True, kw_only=True)
    class Later(DAPMKParameters):
        novelty: int = 0

    grids = dpmk.open_gram(stored / "dapmk").grids
    later = Later.from_record(grids.parameters.record())
    assert replace(grids, parameters=later).digest == grids.digest
    assert replace(grids, parameters=replace(later, novelty=1)).digest != grids.digest
    with pytest.raises(dpmk.StoreError, match="Upgrade"):
        DAPMKParameters.from_record(replace(later, novelty=1).record())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="dpmk-") as temporary:
        write_every_kind_of_store(Path(temporary))
        shutil.make_archive(sys.argv[1], "zip", temporary)
