import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import dpmk
from dpmk.estimators.landmarks import LandmarkFeatures
from tests.samples import clustered_sets, labels_of

SETS = clustered_sets(60)


@pytest.mark.parametrize("kernel", [dpmk.DAPMK(), dpmk.PMK(normalize=False)])
def test_dot_products_with_a_landmark_are_the_kernel(kernel):
    mapping = LandmarkFeatures(kernel, n_landmarks=20)
    vectors, chosen = mapping.fit_transform(SETS), mapping.landmark_indices_
    gram = kernel.fit_transform(SETS)
    assert (vectors.shape, vectors.dtype) == ((60, 20), np.float32)
    assert vectors @ vectors[chosen].T == pytest.approx(gram[:, chosen], abs=1e-5 * gram.max())


def test_with_every_set_a_landmark_the_kernel_is_exact_despite_duplicates():
    sets = SETS[:10] * 3
    vectors = LandmarkFeatures(n_landmarks=500).fit_transform(sets)
    assert vectors @ vectors.T == pytest.approx(dpmk.DAPMK().fit_transform(sets), abs=1e-5)


def test_a_store_a_list_and_a_pickled_map_give_the_same_vectors(tmp_path):
    dpmk.write_store(tmp_path / "s", SETS)
    mapping = LandmarkFeatures(n_landmarks=9).fit(dpmk.open_store(tmp_path / "s"))
    expected = LandmarkFeatures(n_landmarks=9).fit_transform(SETS)
    assert np.array_equal(pickle.loads(pickle.dumps(mapping)).transform(SETS), expected)
    assert mapping.transform([]).shape == (0, 9)


def test_it_works_in_a_grid_search():
    pipeline = make_pipeline(LandmarkFeatures(dpmk.DAPMK(), n_landmarks=15), LinearSVC())
    search = GridSearchCV(pipeline, {"landmarkfeatures__kernel__n_projections": [2, 3]}, cv=2)
    assert search.fit(SETS, labels_of(60)).best_score_ > 0.9


@pytest.mark.parametrize("options", [{"n_landmarks": 0}, {"kernel": "rbf"}, {"random_state": "x"}])
def test_bad_parameters_are_refused(options):
    with pytest.raises(dpmk.InputError):
        LandmarkFeatures(**options).fit(SETS)
