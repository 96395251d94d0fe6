import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import dpmk
from tests import oracle
from tests.samples import clustered_sets, labels_of

TRAIN, TEST = clustered_sets(12), clustered_sets(6, seed=1, most=60)


@pytest.mark.parametrize(
    "kernel",
    [
        dpmk.DAPMK(n_components=2, n_projections=3),
        dpmk.DAPMK(n_components=2, n_projections=2, normalize=False),
        dpmk.PMK(n_shifts=0, n_levels=4, weights=[3, 1, 1, 0.3]),
        dpmk.PMK(n_levels=1),
    ],
)
def test_dot_products_are_the_kernel_when_either_set_was_fitted(kernel):
    encoder = dpmk.PyramidEncoder(kernel)
    fitted = encoder.fit_transform(TRAIN)
    rows = encoder.transform(TRAIN + TEST)
    expected = oracle.kernel_matrix(encoder.grids_, TRAIN + TEST, TRAIN, kernel.normalize)
    np.testing.assert_allclose((rows @ fitted.T).toarray(), expected, atol=1e-12)
    assert rows.has_canonical_format
    assert len(encoder.get_feature_names_out()) == rows.shape[1]


def test_a_vocabulary_is_encoded_across_partitions():
    kernel, sets = dpmk.VocabularyPMK(n_levels=4, max_features=8), clustered_sets(600)
    rows = dpmk.PyramidEncoder(kernel, np.float32).fit_transform(sets)
    assert rows.dtype == np.float32
    np.testing.assert_allclose((rows @ rows.T).toarray(), kernel.fit_transform(sets), atol=1e-5)


def test_a_linear_model_takes_the_rows():
    model = make_pipeline(dpmk.PyramidEncoder(dpmk.DAPMK(n_components=3)), LinearSVC())
    assert cross_val_score(model, clustered_sets(60), labels_of(60), cv=2).mean() > 0.9


def test_no_sets_and_only_empty_sets_are_encoded():
    encoder = dpmk.PyramidEncoder().fit(TRAIN)
    assert encoder.transform([]).shape[0] == 0
    of_empty = dpmk.PyramidEncoder(encoder.grids_).fit([[]])
    assert of_empty.transform([[], TRAIN[0]]).toarray().tolist() == [[1], [0]]


def test_rows_past_the_limit_are_refused_before_any_work():
    huge = [np.broadcast_to(np.float32(1), (4_000_000, 6))] * 20
    with pytest.raises(dpmk.InputError, match="the limit is"):
        dpmk.PyramidEncoder().fit(TRAIN).transform(huge)
