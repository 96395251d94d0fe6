from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, LinearSVC

import dpmk
from dpmk.evaluate.svm import memory
from dpmk.evaluate.svm.linear import LinearLearner
from dpmk.evaluate.svm.outcome import outcome_of
from dpmk.evaluate.svm.training import Training
from dpmk.evaluate.svm.validation import cross_validate_svm
from dpmk.labels.joining import Labelling
from tests.evaluate.stores import gram_with_values, small_kernel


def test_out_of_fold_scores_and_measures_are_scikit_learns(gram):
    labels = np.where(np.arange(90) % 9 == 0, "bee", gram.labels)  # classes of unequal sizes
    found = cross_validate_svm(gram, labels, C=3)
    predictions, svm = found.predictions, OneVsRestClassifier(SVC(kernel="precomputed", C=3))
    folds = PredefinedSplit(predictions.notes["fold"])
    scores = cross_val_predict(svm, gram.to_numpy(), labels, cv=folds, method="decision_function")
    assert predictions.scores == pytest.approx(scores, abs=2e-3)
    assert 0.4 < found.accuracy == metrics.accuracy_score(labels, predictions.predicted) < 1
    balanced = metrics.balanced_accuracy_score(labels, predictions.predicted)
    auroc = metrics.roc_auc_score(labels[:, None] == predictions.classes, scores)
    assert [found.measures["balanced_accuracy"], found.measures["auroc"]] == pytest.approx(
        [balanced, auroc]
    )
    expected = metrics.confusion_matrix(labels, predictions.predicted)
    assert np.array_equal(predictions.confusion()[1], expected)


@pytest.mark.parametrize("landmarks", [None, 30])
def test_a_folds_test_labels_have_no_say_in_its_machine(gram, landmarks):
    train, other = np.arange(60), np.where(np.arange(90) < 60, gram.labels, "ant")
    (_, one, one_tuning), (_, two, two_tuning) = (
        Training(gram, labels, landmarks=landmarks).fit(train) for labels in (None, other)
    )
    assert one_tuning.cost == two_tuning.cost
    assert one_tuning.calibration.slope == two_tuning.calibration.slope
    assert np.array_equal(one.coefficients, two.coefficients)


def test_each_c_on_the_way_gives_the_machine_that_it_gives_alone(gram):
    learner, train = Training(gram, C=1).fit(np.arange(70)).learner, np.arange(70)
    costs = [0.1, 10, 1e3, 1e5]
    for cost, machine in zip(costs, learner.fit(train, costs), strict=True):
        alone = next(learner.fit(train, [cost]))
        scores = (learner.scores(one, np.arange(70, 90)) for one in (machine, alone))
        assert next(scores) == pytest.approx(next(scores), abs=0.01)


def test_c_follows_the_kernels_scale(gram, tmp_path):
    scaled = gram_with_values(tmp_path, gram.to_numpy() * 1e4, gram.labels)
    found, expected = (
        cross_validate_svm(one, None, gram.groups, folds=2) for one in (scaled, gram)
    )
    assert found.folds[0]["C"] == pytest.approx(expected.folds[0]["C"] / 1e4)
    assert found.accuracy == expected.accuracy


def test_near_copies_within_a_group_do_not_leak(tmp_path):
    rng = np.random.default_rng(0)
    sets = np.repeat(rng.normal(size=(40, 10, 4)), 3, axis=0) + rng.normal(size=(120, 10, 4)) / 1000
    labels, groups = np.repeat(rng.integers(2, size=40), 3), np.arange(120) // 3
    dpmk.write_store(tmp_path / "s", sets, labels=labels, groups=groups)
    gram = dpmk.compute_gram(tmp_path / "s", kernel=small_kernel())
    assert cross_validate_svm(gram, C=10).accuracy < 0.7
    assert cross_validate_svm(gram, groups=np.arange(120), C=10).accuracy > 0.9


@pytest.mark.parametrize("landmarks", [None, 40])
def test_unlabelled_sets_are_counted_and_a_lone_class_is_survived(gram, landmarks):
    labels = np.arange(90.0) % 3 - 1
    labels[:6], labels[6] = np.nan, 5
    found = cross_validate_svm(gram, labels, C=1, landmarks=landmarks)
    assert (found.n_sets, found.n_unlabelled) == (84, 6)
    assert found.predictions.ids.tolist() == gram.ids[6:].tolist()
    assert found.predictions.classes.tolist() == [-1, 0, 1, 5]
    assert found.measures["per_class"][5] == {"accuracy": 0, "n_sets": 1}


@pytest.mark.parametrize("landmarks", [None, 60])
def test_a_quantity_is_regressed_in_any_unit(store, gram, landmarks):
    quantity = np.array([values[:, 0].mean() if len(values) else 0 for values in store])
    found, scaled = (
        cross_validate_svm(gram, labels, folds=3, landmarks=landmarks)
        for labels in (quantity, quantity * 1e6 + 1e9)
    )
    predicted = found.predictions.predicted
    assert (found.task, found.accuracy) == ("regression", None)
    assert 0.2 < found.measures["r2"] == pytest.approx(metrics.r2_score(quantity, predicted))
    assert scaled.measures["r2"] == pytest.approx(found.measures["r2"], abs=0.01)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_linear_solver_finds_liblinears_machines(monkeypatch, class_weight):
    monkeypatch.setattr(
        "dpmk.evaluate.svm.linear._BAND_VALUES", 1
    )  # so that threads share the work
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(1500, 12)) / np.arange(1, 13)).astype(np.float32)
    labels = np.digitize(features @ rng.normal(size=12) + rng.normal(size=1500) / 4, [0, 0.7])
    outcome = outcome_of(Labelling(labels, None), np.zeros(1500, bool), None)
    products = SimpleNamespace(values=lambda rows, columns: features[rows] @ features[columns].T)
    learner = LinearLearner(products, np.arange(40), outcome, class_weight, n_threads=2)
    found = learner.scores(next(learner.fit(np.arange(1200), [2.0])), np.arange(1200, 1500))
    svm = LinearSVC(C=2, class_weight=class_weight, intercept_scaling=100, tol=1e-8)
    expected = OneVsRestClassifier(svm).fit(features[:1200], labels[:1200])
    assert found == pytest.approx(expected.decision_function(features[1200:]), abs=0.03, rel=0.02)


def test_landmarks_from_a_store_and_from_its_gram_agree(store, gram):
    of_store = cross_validate_svm(store.location, landmarks=30, C=1, kernel=small_kernel())
    of_gram = cross_validate_svm(gram, landmarks=30, C=1)
    assert of_store.predictions.scores == pytest.approx(of_gram.predictions.scores, abs=0.01)
    assert of_store.accuracy > 0.45


def test_a_matrix_too_large_for_memory_is_refused_with_a_pointer(gram, monkeypatch):
    monkeypatch.setattr("dpmk.evaluate.svm.exact._BYTES_PER_PAIR", memory.usable_memory() / 4000)
    with pytest.raises(dpmk.InputError, match=r"90 sets needs .* `landmarks"):
        cross_validate_svm(gram)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must be a positive"),
        ({"C": float("nan")}, "C must be a positive"),
        ({"labels": ["a"] * 90}, "nothing to learn"),
        ({"task": "regression"}, "finite numbers"),
        ({"task": "guess"}, "task must be"),
        ({"class_weight": {"dog": 2}}, "no class 'dog'"),
        ({"class_weight": {"ant": -1}}, "positive"),
        ({"class_weight": "even"}, "'balanced'"),
        ({"landmarks": 0}, "number of landmarks"),
        ({"kernel": small_kernel()}, "has its kernel"),
    ],
)
def test_bad_options_are_refused(gram, options, message):
    with pytest.raises(dpmk.InputError, match=message):
        cross_validate_svm(gram, **options)


def test_results_that_are_not_square_matrices_are_refused(rectangle, top_five):
    for result, cure in ((rectangle, "`predict`"), (top_five, "Compute the whole matrix")):
        with pytest.raises(dpmk.InputError, match=cure):
            cross_validate_svm(result)
