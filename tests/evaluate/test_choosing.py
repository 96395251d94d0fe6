"""With no kernel given, each fold chooses one, from its own training sets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import dpmk
from dpmk.evaluate.svm import candidates, sources
from dpmk.evaluate.svm.candidates import LABEL_WEIGHTED
from dpmk.evaluate.svm.training import Training
from tests import oracle
from tests.evaluate.stores import noisy_sets, slides, small_kernel
from tests.samples import labels_of
from tests.search.samples import kernel_between


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_TREES", 4)


@pytest.mark.parametrize("landmarks", [None, 25])
def test_a_few_features_that_decide_the_class_are_found(landmarks, tmp_path):
    found = dpmk.cross_validate_svm(*slides(80), folds=3, landmarks=landmarks, refit=True)
    assert found.chosen == {LABEL_WEIGHTED: 3}
    assert found.measures["auroc"] > 0.97 > found.baseline["auroc"] + 0.2
    found.model.save(tmp_path / "m")
    model, (new, labels) = dpmk.open_model(tmp_path / "m"), slides(40, seed=1)
    assert model.chosen == LABEL_WEIGHTED and np.mean(model.predict(new) == labels) > 0.9
    assert_array_equal(model.predict_proba(new), found.model.predict_proba(new))


def test_every_candidate_is_the_kernel_that_the_oracle_defines():
    sets, labels = slides(24)
    kernels, some = Training([own[:20] for own in sets], labels)._prepared.kernels, np.arange(4)
    assert len(kernels) == 9
    for kernel in (each.fitted(np.arange(24)) for each in kernels):
        few = [own[:20] for own in sets[:4]]
        normalize = kernel.grids.parameters.normalize
        expected = oracle.kernel_matrix(kernel.grids, few, few, normalize)
        assert_allclose(kernel.values(some, some), expected, atol=2e-3)
        fresh = kernel_between(kernel.grids, few, few).astype(np.float32)
        assert_array_equal(kernel.values(some, some), fresh)


def test_a_folds_test_labels_have_no_say_in_its_kernel():
    sets, labels = slides(60)
    train, other = np.arange(44), np.where(np.arange(60) < 44, labels, 1 - labels)
    one, two = (Training(sets, own).fit(train) for own in (labels, other))
    assert one.learner.kernel.name == LABEL_WEIGHTED
    assert one.machine.learner.kernel.grids == two.machine.learner.kernel.grids
    assert_array_equal(one.machine.coefficients, two.machine.coefficients)


def test_sizes_are_used_where_they_are_what_matters():
    rng = np.random.default_rng(0)
    sizes = rng.integers(100, 200, 60)
    found = dpmk.cross_validate_svm([rng.normal(size=(m, 3)) for m in sizes], sizes + 0.5, folds=3)
    assert found.chosen[candidates.COUNTS] >= 2 and found.measures["r2"] > 0.7


def test_positions_are_used_where_only_they_tell():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    places = rng.random((40, 50, 2))
    sides = ((places[..., :1] > 0.5) ^ (labels[:, None, None] > 0)) * 3.0
    sets = list(map(dpmk.FeatureSet, rng.normal(size=(40, 50, 2)) + sides, places))
    found = dpmk.cross_validate_svm(sets, labels, folds=3)
    assert found.accuracy > 0.95 and all("using positions" in name for name in found.chosen)


def test_sets_that_do_not_fit_are_chosen_on_a_sample_and_use_landmarks(monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "MOST_EXACT_BYTES", 1000)
    monkeypatch.setattr(sources, "SAMPLE_SETS", 60)
    monkeypatch.setattr("dpmk.evaluate.svm.training.DEFAULT_LANDMARKS", 20)
    sets, labels = slides(150)
    store = dpmk.write_store(tmp_path / "s", sets, labels=labels)
    of_store, in_memory = (dpmk.cross_validate_svm(s, labels, folds=2) for s in (store, sets))
    assert of_store.n_landmarks == 20 and of_store.measures["auroc"] > 0.9
    assert_array_equal(of_store.predictions.scores, in_memory.predictions.scores)


def test_each_fold_chooses_among_grams(store, gram, tmp_path):
    blind = dpmk.compute_gram(store, tmp_path / "blind", small_kernel(finest_side=1e-9))
    alone = dpmk.cross_validate_svm(gram, folds=3)
    for grams in ([blind, gram], [gram.location, blind.location]):
        found = dpmk.cross_validate_svm(grams, folds=3, refit=True)
        assert found.chosen == {str(gram.location): 3} and found.model.grids == gram.grids
        assert_array_equal(found.predictions.scores, alone.predictions.scores)
    other = dpmk.compute_gram(
        dpmk.write_store(tmp_path / "o", noisy_sets(90)), kernel=small_kernel()
    )
    with pytest.raises(dpmk.InputError, match="not of the same sets"):
        dpmk.cross_validate_svm([gram, other])


def test_the_classifier_works_in_scikit_learn_and_saves_what_predict_reads(tmp_path):
    sets, labels = noisy_sets(60), np.array(["ant", "bee", "cow"])[labels_of(60)]
    assert cross_val_score(dpmk.SetClassifier(), sets, labels, cv=2).mean() > 0.6
    model = clone(dpmk.SetClassifier(C=3)).fit(sets[:45], labels[:45], groups=np.arange(45) // 3)
    probabilities = model.predict_proba(sets[45:])
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(sets[45:]))
    assert_allclose(probabilities.sum(axis=1), 1)
    model.save(tmp_path / "m")
    found = dpmk.predict(tmp_path / "m", dpmk.write_store(tmp_path / "new", sets[45:]))
    assert_allclose(found.scores, model.decision_function(sets[45:]))
    assert (model.C_, model.kernel_) == (3, dpmk.open_model(tmp_path / "m").chosen)


def test_the_regressor_takes_whole_numbers_for_a_quantity():
    rng, shifts = np.random.default_rng(0), np.arange(60) % 6
    sets = [rng.normal(size=(30, 4)) + shift for shift in shifts]
    model = dpmk.SetRegressor().fit(sets[:42], shifts[:42])
    assert model.score(sets[42:], shifts[42:]) > 0.9 and (model.predict(sets[42:]) % 1).any()
