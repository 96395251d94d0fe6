import shutil
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, SVR

import dpmk
from dpmk.evaluate.svm.model import open_model, predict
from dpmk.evaluate.svm.training import Training
from dpmk.evaluate.svm.validation import train_svm
from tests.evaluate.stores import noisy_sets, small_kernel, write_noisy_store


@pytest.fixture(scope="module")
def model(gram):
    return train_svm(gram, C=10)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("labels", [np.arange(90) % 3 - 1, np.arange(90) % 3 == 0])
def test_a_saved_model_is_scikit_learns_one_vs_rest_svc_on_the_full_matrix(
    gram, rectangle, new_store, tmp_path, labels, class_weight
):
    train_svm(gram, labels, C=5, class_weight=class_weight).save(tmp_path / "m")
    svm = OneVsRestClassifier(SVC(kernel="precomputed", C=5, class_weight=class_weight))
    svm.fit(gram.to_numpy(), labels)
    found, matrix = predict(tmp_path / "m", new_store), rectangle.to_numpy()
    assert found.predicted.tolist() == svm.predict(matrix).tolist()
    assert found.scores.squeeze() == pytest.approx(svm.decision_function(matrix), abs=2e-3)


def test_classes_can_be_given_their_weights(gram, rectangle, new_store):
    labels, weights = np.arange(90) % 3 // 2, {0: 0.5, 1: 4}
    svm = SVC(kernel="precomputed", C=1, class_weight=weights).fit(gram.to_numpy(), labels)
    found = train_svm(gram, labels, C=1, class_weight=weights).decision_function(new_store)
    assert found == pytest.approx(svm.decision_function(rectangle.to_numpy()), abs=2e-3)


def test_a_regressor_is_scikit_learns_svr(gram, rectangle, new_store, tmp_path):
    quantity = np.random.default_rng(0).normal(50, 9, 90)
    mean, deviation = quantity.mean(), quantity.std()
    svr = SVR(kernel="precomputed", C=2).fit(gram.to_numpy(), (quantity - mean) / deviation)
    train_svm(gram, quantity, C=2).save(tmp_path / "m")
    expected = svr.predict(rectangle.to_numpy()) * deviation + mean
    assert open_model(tmp_path / "m").predict(new_store) == pytest.approx(expected, abs=0.02)


def test_a_model_keeps_only_its_support_and_needs_no_other_store(tmp_path):
    sets = [values + 9 * (i % 2) for i, values in enumerate(noisy_sets(80))]
    dpmk.write_store(tmp_path / "in/s", sets, labels=[None, None, *np.arange(78) % 2])
    model = train_svm(dpmk.compute_gram(tmp_path / "in/s", kernel=small_kernel()), C=10)
    model.save(tmp_path / "m")
    shutil.rmtree(tmp_path / "in")
    assert sum(len(part.sizes) for part in model.support) == len(model.support_ids) < 60
    assert open_model(tmp_path / "m").predict(sets[:2]).tolist() == [0, 1]
    assert dpmk.verify(tmp_path / "m") == []
    assert dpmk.describe(tmp_path / "m")["n_training_sets"] == 78


@pytest.mark.parametrize("source", ["store", "gram"])
def test_a_landmark_model_scores_as_its_machine_did(request, store, tmp_path, source):
    labels = ["" if i % 4 == 0 else label for i, label in enumerate(store.labels)]
    training = Training(request.getfixturevalue(source), labels, landmarks=25, C=3)
    every = np.arange(len(training.outcome))
    learner, machine, _ = training.fit(every)
    expected = learner.scores(machine, every)
    training.model().save(tmp_path / "m")
    found = predict(tmp_path / "m", store)
    assert found.scores[training.outcome.rows] == pytest.approx(expected, abs=1e-4)


def test_training_sets_are_predicted_but_not_measured(model, store, new_store, tmp_path):
    labels = [*store.labels[10:20], *new_store.labels]
    dpmk.write_store(tmp_path / "both", [*store[10:20], *new_store], labels=labels)
    found = predict(model, tmp_path / "both")
    assert (len(found), found.seen.sum()) == (50, 10)
    assert found.measures["accuracy"] == np.mean(model.predict(new_store) == new_store.labels)


def test_labels_of_something_else_are_not_measured(model, new_store):
    assert predict(model, new_store, labels=["incoming"] * 40).measures == {}


def test_a_model_can_live_in_an_object_store(model, new_store, s3):
    model.save(f"{s3}/m")
    replace(model, C=7.0).save(f"{s3}/m", overwrite=True)
    found = open_model(f"{s3}/m")
    assert found.C == 7 and np.array_equal(found.predict(new_store), model.predict(new_store))


def test_a_cluster_gives_the_same_scores_over_several_partitions(model, tmp_path):
    store = write_noisy_store(tmp_path / "many", 1100, seed=2)
    options = {"processes": False, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, protocol="tcp://", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        found = predict(model, store, client)
    assert found.scores == pytest.approx(model.decision_function(list(store)), abs=1e-12)


def test_features_of_another_kind_are_refused(model, tmp_path):
    with pytest.raises(dpmk.InputError, match="dimension 2, but 5"):
        model.predict([np.ones((3, 2))])
    with pytest.raises(dpmk.InputError, match="NaN"):
        model.predict([np.full((3, 5), np.nan)])
    np.save(tmp_path / "one.npy", np.ones((2, 3, 5)))
    store = dpmk.ingest_files(tmp_path / "one.npy", tmp_path / "s").store
    replace(model, extraction={"method": "sift"}).save(tmp_path / "m")
    with pytest.raises(dpmk.InputError, match="`like"):
        predict(tmp_path / "m", store)


def test_saving_replaces_only_a_model_and_only_when_asked(model, gram, tmp_path):
    model.save(tmp_path / "m")
    with pytest.raises(dpmk.StoreError, match="`overwrite"):
        model.save(tmp_path / "m")
    replace(model, C=7.0).save(tmp_path / "m", overwrite=True)
    assert open_model(tmp_path / "m").C == 7
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    (tmp_path / "m/notes.txt").write_text("mine")
    for path in (tmp_path / "m", tmp_path, gram.location, gram.location / "inside"):
        with pytest.raises(dpmk.StoreError, match="another path"):
            model.save(path, overwrite=True)
