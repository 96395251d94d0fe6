"""No leak flatters a score, and what stands beside a score is right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import dpmk
from dpmk.evaluate.svm.predictions import Predictions
from dpmk.evaluate.svm.probabilities import calibrate
from tests.evaluate.stores import noisy_sets, small_kernel
from tests.samples import labels_of

RNG = np.random.default_rng(0)
ORIGINALS, RANDOM_LABELS = RNG.normal(size=(40, 10, 4)), RNG.permutation(40) % 4
COPIES = [*ORIGINALS, *ORIGINALS[:, ::-1], *ORIGINALS.astype("f2")]


@pytest.mark.parametrize("through", ["gram", "store", "landmarks"])
def test_copies_in_any_order_or_dtype_stay_on_one_side(tmp_path, through):
    store = dpmk.write_store(tmp_path / "s", COPIES, labels=np.tile(RANDOM_LABELS, 3))
    source = dpmk.compute_gram(store, kernel=small_kernel()) if through == "gram" else store
    options = {"landmarks": 100, "kernel": small_kernel()} if through == "landmarks" else {}
    found = dpmk.cross_validate_svm(source, folds=3, **options)
    folds = found.predictions.notes["fold"].reshape(3, 40)
    assert (folds == folds[0]).all() and found.n_copies == 80
    assert max(found.accuracy, found.baseline["accuracy"]) < 0.45


def test_predict_measures_no_copy_and_no_group_that_was_trained_on(tmp_path):
    groups = [f"p{n}" for n in range(40)]
    dpmk.train_svm(ORIGINALS, RANDOM_LABELS, groups, kernel=small_kernel()).save(tmp_path / "m")
    new = RNG.normal(size=(4, 10, 4))
    sets = [ORIGINALS[0, ::-1].astype("f4"), *new.astype("f4")]
    store = dpmk.write_store(
        tmp_path / "s", sets, labels=[0, 1, 2, 3, 0], groups=["x", "x", "p7", "y", ""]
    )
    found = dpmk.predict(tmp_path / "m", store)
    assert found.seen.tolist() == [True, True, True, False, False]
    assert found.measures["n_scored"] == 2


def test_a_class_of_one_set_does_not_drag_the_means_over_classes():
    labels = np.append(labels_of(40, 2), 2)
    sets = [RNG.normal(size=(20, 3)) + 5 * label for label in labels]
    found = dpmk.cross_validate_svm(sets, labels, kernel=small_kernel()).measures
    assert (found["auroc"], found["balanced_accuracy"]) == (1, 1)
    assert (found["accuracy"], found["n_in_untrained_classes"]) == (pytest.approx(40 / 41), 1)


def test_repeats_count_each_set_once(gram):
    once, thrice = (dpmk.cross_validate_svm(gram, C=1, repeats=n) for n in (1, 3))
    assert thrice.measures["n_scored"] == 90 and thrice.measures["per_class"]["ant"]["n_sets"] == 30
    assert thrice.predictions.confusion()[1].sum() == pytest.approx(90)
    assert {own["n_sets"] for own in thrice.predictions.per_group.values()} == {3}
    widths = [np.ptp(found.interval["accuracy"]) for found in (once, thrice)]
    assert widths[1] > 0.7 * widths[0]


def test_the_baseline_is_as_good_as_scikit_learns_on_the_same_folds(store, gram):
    found = dpmk.cross_validate_svm(gram)
    means = np.array([own.mean(axis=0) if len(own) else np.zeros(5) for own in store])
    folds = PredefinedSplit(found.predictions.notes["fold"])
    theirs = cross_val_score(make_pipeline(StandardScaler(), SVC()), means, store.labels, cv=folds)
    assert found.baseline["accuracy"] == pytest.approx(theirs.mean(), abs=0.07)
    assert found.pooling_wins and found.chance["accuracy"] == pytest.approx(1 / 3)


def test_with_shuffled_labels_the_interval_covers_chance(tmp_path):
    gram = dpmk.compute_gram(
        dpmk.write_store(tmp_path / "s", noisy_sets(60)), kernel=small_kernel()
    )
    rng, covered, accuracies = np.random.default_rng(0), [], []
    for seed in range(30):
        found = dpmk.cross_validate_svm(gram, rng.permutation(60) % 2, C=10, folds=3, seed=seed)
        covered += [low <= 0.5 <= high for low, high in found.interval.values()]
        accuracies.append(found.accuracy)
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.04)
    assert np.mean(covered) > 0.88


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    sets = np.random.default_rng(0).normal(size=(60, 8, 4))
    store = dpmk.write_store(tmp_path_factory.mktemp("noise") / "s.zarr", sets)
    return dpmk.compute_gram(store, kernel=small_kernel())


def test_leaving_out_each_group_does_not_rank_below_chance(noise):
    rng, groups = np.random.default_rng(0), np.arange(60) // 6
    options = {"groups": groups, "leave_one_group_out": True, "C": 10}
    found = [
        dpmk.cross_validate_svm(noise, (rng.permutation(10) % 2)[groups], **options)
        for _ in range(8)
    ]
    assert np.mean([one.measures["auroc"] for one in found]) == pytest.approx(0.5, abs=0.08)


def test_a_rare_class_gets_a_wide_interval():
    labels, scores = 1 * (np.arange(60) < 2), -np.arange(60.0)[:, None]
    scores[1] = -9.5
    found = Predictions(np.arange(60), scores, np.array([0, 1]), labels, np.zeros(60, bool))
    assert found.interval["auroc"][0] < 0.55 < 0.9 < found.measures["auroc"]


def test_intervals_of_independent_predictions_have_the_textbook_width():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=600)
    scores = (labels - 0.5 + rng.normal(size=600))[:, None]
    sides = np.arange(600), scores, np.array([0, 1]), labels, np.zeros(600, bool)
    found, accuracy = Predictions(*sides), np.mean((scores[:, 0] > 0) == labels)
    width = 2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 600)
    assert np.ptp(found.interval["accuracy"]) == pytest.approx(width, rel=0.12)
    draws = rng.integers(600, size=(300, 600))
    areas = [metrics.roc_auc_score(labels[draw], scores[draw, 0]) for draw in draws]
    assert_allclose(found.interval["auroc"], np.quantile(areas, [0.025, 0.975]), atol=0.01)
    tenfold = [
        np.arange(6000),
        *(side if len(side) == 2 else side.repeat(10, 0) for side in sides[1:]),
    ]
    grouped = Predictions(*tenfold, units=np.arange(6000) // 10)
    assert np.ptp(grouped.interval["accuracy"]) == pytest.approx(width, rel=0.15)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_probabilities_mean_what_they_say(class_weight):
    rng, labels = np.random.default_rng(0), 1 * (np.arange(1500) % 4 == 0)
    sets = [rng.normal(size=(6, 2)) + 0.5 * label for label in labels]
    options = {"kernel": dpmk.AutoPMK(2), "class_weight": class_weight, "C": 1, "folds": 2}
    found = dpmk.cross_validate_svm(sets, labels, **options).predictions.probabilities[:, 1]
    for some in np.array_split(np.argsort(found), 4):
        assert labels[some].mean() == pytest.approx(found[some].mean(), abs=0.08)


def test_calibration_recovers_a_known_curve_and_claims_no_certainty():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(4000, 3))
    drawn = np.argmax(3 * scores + rng.gumbel(size=scores.shape), axis=1)
    assert calibrate(scores, drawn).slope == pytest.approx(3, rel=0.06)
    perfect = np.array([[-1.0], [1.0]] * 5)
    assert 0.85 < calibrate(perfect, np.arange(10) % 2).probabilities(perfect).max() < 0.95


def test_each_group_gets_one_prediction(gram):
    predictions = dpmk.cross_validate_svm(gram, C=1).predictions
    whole, own = predictions.by_group(), predictions.groups == "g7"
    row = whole.ids.tolist().index("g7")
    assert_allclose(whole.scores[row], predictions.scores[own].mean(axis=0))
    assert (len(whole), whole.labels[row], whole.measures["n_scored"]) == (30, "bee", 30)
    is_right = predictions.predicted[own] == "bee"
    assert predictions.per_group["g7"] == {"accuracy": pytest.approx(is_right.mean()), "n_sets": 3}


def test_a_given_split_is_kept_and_its_test_sets_have_no_say(notes):
    sets, labels = noisy_sets(60), labels_of(60)
    sides = ["Train"] * 36 + ["val"] * 6 + ["test"] * 17 + [""]
    groups = np.where(np.arange(60) == 50, 0, np.arange(60))
    others = sets[:36] + noisy_sets(24, seed=5)
    found, again = (
        dpmk.cross_validate_svm(own, labels, groups, split=sides, kernel=small_kernel(), refit=True)
        for own in (sets, others)
    )
    assert [(fold["n_train"], fold["n_test"]) for fold in found.folds] == [(36, 16)]
    assert "1 test set(s) go unscored" in notes.text
    assert found.model.grids == again.model.grids and len(found.model.training_hashes) == 36
    assert_allclose(found.model.decision_function(sets[42:50]), found.predictions.scores[:8])


def test_given_folds_are_each_tested_once(gram):
    found = dpmk.cross_validate_svm(gram, split=np.arange(90) % 30 // 10, C=1)
    assert found.predictions.notes["fold"].tolist() == (np.arange(90) % 30 // 10).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": ["train"] * 90}, "needs both train and test"),
        ({"split": ["train", "test", "tset"] * 30}, "'tset', which is not"),
        ({"split": ["train", "test"] * 45, "folds": 3}, "split is given"),
        ({"split": [True, False] * 45}, "Write train and test"),
        (
            {"split": ["train", "test", "test", "test"] * 22 + ["train"] * 2, "groups": [0] * 90},
            "nothing to test",
        ),
        ({"split_column": "side"}, "no column 'side'"),
    ],
)
def test_a_bad_split_is_refused(gram, options, message):
    with pytest.raises(dpmk.InputError, match=message):
        dpmk.cross_validate_svm(gram, **options)
