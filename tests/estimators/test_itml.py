import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import dpmk

X, Y = load_wine(return_X_y=True)
NEAREST = KNeighborsClassifier(1)


def held_out_accuracy(itml):
    mapped = itml.transform(X)
    return NEAREST.fit(mapped[::2], Y[::2]).score(mapped[1::2], Y[1::2])


def test_it_beats_euclidean_distance_on_unscaled_wine():
    learned = cross_val_score(make_pipeline(dpmk.ITML(), NEAREST), X, Y).mean()
    assert learned > cross_val_score(NEAREST, X, Y).mean() + 0.15


@pytest.mark.parametrize("blank", [-1, np.nan, None])
def test_partial_labels_are_enough(blank):
    labels = [blank if position % 2 else label for position, label in enumerate(Y)]
    itml = dpmk.ITML().fit(X, labels)
    assert held_out_accuracy(itml) > 0.88
    assert np.linalg.eigvalsh(itml.matrix_).min() > 0


def test_minus_one_is_a_class_when_there_are_only_two():
    signs = np.where(Y == 1, 1, -1)
    before, after = dpmk.ITML().fit(X, signs).validation_
    assert after > before + 0.05


def test_pairs_are_enough():
    pairs = 2 * np.random.default_rng(0).integers(89, size=(800, 2))
    same = Y[pairs[:, 0]] == Y[pairs[:, 1]]
    assert (
        held_out_accuracy(dpmk.ITML().fit(X, similar=pairs[same], dissimilar=pairs[~same])) > 0.88
    )


def test_the_unit_does_not_matter():
    maps = [dpmk.ITML().fit(X * unit, Y).components_ for unit in (1, 2.0**-600, 2.0**600)]
    np.testing.assert_array_equal(maps[0], maps[1])
    np.testing.assert_array_equal(maps[0], maps[2])


def test_what_cannot_be_validated_is_kept_only_on_request():
    pairs = {"similar": [(0, 60)], "dissimilar": [(0, 1)]}
    np.testing.assert_array_equal(dpmk.ITML().fit(X[:61], similar=[(0, 1)]).matrix_, np.eye(13))
    forced = dpmk.ITML(validate=False).fit(X, **pairs).transform(X)
    assert np.linalg.norm(forced[0] - forced[60]) < np.linalg.norm(X[0] - X[60])


def test_bits_agree_as_often_as_the_learned_angle_says():
    itml, centred = dpmk.ITML().fit(X, Y), X[::10] - X.mean(axis=0)
    products = centred @ itml.matrix_ @ centred.T
    cosines = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    bits = itml.hash(centred, 2**15)
    expected = 1 - np.arccos(cosines.clip(-1, 1)) / np.pi
    np.testing.assert_allclose((bits[:, None] == bits).mean(axis=2), expected, atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X,), {}, "give pairs"),
        ((X, Y[:5]), {}, "5 labels"),
        ((X, [None] * 178), {}, "nothing to learn"),
        ((X, Y), {"similar": [(0, 1)]}, "not both"),
        ((X,), {"similar": [(0, 178)]}, "positions from 0 to 177"),
        ((X * np.nan, Y), {}, "NaN"),
        ((np.zeros((2, 5000)), [0, 1]), {}, "PCA"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(dpmk.InputError, match=message):
        dpmk.ITML().fit(*arguments, **options)


def test_it_follows_scikit_learns_conventions():
    check_estimator(dpmk.ITML(n_constraints=20, bounds=(0.1, 1), slack=1), on_skip=None)
