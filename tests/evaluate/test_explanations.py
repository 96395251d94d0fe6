import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dpmk
from dpmk.evaluate.svm import candidates, training
from tests.evaluate.stores import slides
from tests.samples import clustered_sets, labels_of, with_places_and_weights

SETS = with_places_and_weights(clustered_sets(24))
KERNELS = {
    "dapmk": dpmk.DAPMK(3, 2),
    "unnormalised": dpmk.DAPMK(3, 2, normalize=False, standardize=True),
    "pmk with a cap": dpmk.PMK(max_features=9),
    "vocabulary": dpmk.VocabularyPMK(2),
    "auto": dpmk.AutoPMK(2, use_positions=True),
    "spatial": dpmk.SpatialPMK(12, 2),
    "shares and pooling": dpmk.DAPMK(3, 2, mass="share", rarity=1, pooling=0.5, unit_length=True),
    "presence": dpmk.VocabularyPMK(2, mass="presence"),
}
TASKS = {
    "two classes": {"labels": labels_of(24, 2)},
    "three classes, on landmarks": {"labels": labels_of(24), "landmarks": 12},
    "a quantity": {"labels": np.linspace(-3, 50, 24)},
}


def assert_adds_up(model, features):
    shares, decision = model.explain(features), model.decision_function([features])[0]
    assert shares.shape == (len(features), *np.shape(decision))
    assert_allclose(shares.sum(axis=0) + model.intercepts, decision, rtol=1e-8, atol=1e-8)
    return shares


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_shares_add_up_and_follow_their_features(kernel, task):
    model = dpmk.train_svm(SETS, kernel=clone(KERNELS[kernel]), C=10, **TASKS[task])

    @settings(max_examples=6)
    @given(st.integers(0, 999), st.sampled_from([1, 1, 30]))
    def check(seed, spread):
        rng, features = np.random.default_rng(seed), clustered_sets(1, seed)[0] * spread
        weights = rng.choice([0, 0.5, 1], len(features))
        features = dpmk.FeatureSet(features, rng.random((len(features), 2)), weights)
        shares, order = assert_adds_up(model, features), rng.permutation(len(features))
        assert_allclose(model.explain(features[order]), shares[order], atol=1e-9)
        assert not weights.any() or not shares[weights == 0].any()

    check()


@pytest.mark.parametrize("number", range(9))
def test_the_shares_add_up_for_each_kernel_that_training_may_choose(number, monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_TREES", 2)
    every = candidates.candidates
    monkeypatch.setattr(training, "candidates", lambda *given: [list(every(*given))[number]])
    model = dpmk.train_svm(*slides(24), C=1)
    for features in (*slides(2, seed=1)[0], np.full((1, 12), 1e6)):
        assert_adds_up(model, features)


def test_a_bins_term_goes_in_equal_parts_to_its_features():
    kernel = dpmk.PMK(n_shifts=0, n_levels=2, finest_side=1, weights=[2, 1], normalize=False)
    model = dpmk.train_svm([[[0.5], [0.5], [2.5]], [[1.5], [2.5]]], [1, 0], kernel=kernel, C=100)
    of_first, of_second = model.coefficients[:, 0]
    shares = model.explain([[0.1], [0.2], [0.3], [1.1], [2.2], [7.0]])
    of_bins = np.array([*[2 * of_first / 3] * 3, of_second, of_first + of_second, 0])
    assert_allclose(shares, of_bins + (3 * of_first + 2 * of_second) / 6)  # all meet at the top


@pytest.mark.parametrize("moment", ["mean", "deviation"])
def test_the_pooled_part_goes_to_the_features_that_move_it(moment):
    rng, labels = np.random.default_rng(0), labels_of(61, 2)[::-1] ^ 1
    sets = rng.normal(size=(61, 40, 5))
    sets[labels == 1, :4, 0] += 5 * (np.ones(4) if moment == "mean" else np.array([1, -1, 1, -1]))
    model = dpmk.SetClassifier(kernel=dpmk.DAPMK(2, 2, pooling=1.0)).fit(sets[1:], labels[1:])
    assert set(np.argsort(model.explain(sets[0]))[-4:]) == {0, 1, 2, 3}
    total = model.explain(sets[0]).sum() + model.intercept_
    assert total == pytest.approx(model.decision_function(sets[:1]))


def test_the_features_that_decide_the_class_come_first(monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_TREES", 4)
    model, new = dpmk.train_svm(*slides(60)), slides(20, seed=1)[0][1::2]
    assert np.mean([one.highest(3) < 3 for one in dpmk.explain(model, new)]) > 0.9


def test_a_stores_table_has_each_features_row_position_and_share(tmp_path):
    ids, labels = [f"={n}" for n in range(24)], np.array(list("abc"))[labels_of(24)]
    store = dpmk.write_store(tmp_path / "s", SETS, ids=ids, labels=labels)
    model = dpmk.train_svm(store, kernel=dpmk.DAPMK(3, 2), C=10)
    found = dpmk.explain(model, store)
    assert_array_equal([one.towards for one in found], model.predict(store))
    assert_allclose([one.decision for one in found], model.decision_function(store).max(axis=1))
    found.to_csv(tmp_path / "all.csv")
    header, *rows = csv.reader((tmp_path / "all.csv").read_text().splitlines())
    assert header == ["id", "row", "x", "y", "towards", "share"] and len(rows) == store.sizes.sum()
    own = np.array([[row[1], *row[2:4], row[5]] for row in rows if row[0] == "'=4"], float)
    expected = np.arange(len(own)), store[4].positions, model.explain(store[4])[:, 1]
    assert_allclose(own, np.column_stack(expected))
    (other,) = dpmk.explain(model, store, "=4", towards="c")
    assert_allclose(other.shares, model.explain(store[4])[:, 2])
    with pytest.raises(dpmk.InputError, match=r"no class 'd'.*'a', 'b', 'c'"):
        dpmk.explain(model, store, towards="d")


def test_towards_the_first_of_two_classes_every_sign_turns():
    model = dpmk.train_svm(SETS, labels_of(24, 2), kernel=dpmk.DAPMK(3, 2), C=10)
    (usual,), (turned,) = (dpmk.explain(model, SETS, [5], towards=c) for c in (None, "0"))
    assert (usual.towards, turned.towards, turned.predicted) == (1, 0, usual.predicted)
    assert (turned.decision, turned.intercept) == (-usual.decision, -usual.intercept)
    assert_array_equal(turned.shares, -usual.shares)
