import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dpmk import DAPMK, FeatureSet, InputError
from dpmk.labels.copies import are_copies, whole_groups
from dpmk.pyramid.sets import as_sets, hash_sets
from dpmk.pyramid.summaries import summarise_sets


def summarise(*arrays):
    sets = as_sets(arrays)
    features = sets.read(0, len(sets))
    return summarise_sets(features, sets.sizes, hash_sets(features, sets.sizes))


def prints(*arrays):
    return np.vstack([summarise(array).fingerprints for array in arrays])


@pytest.mark.parametrize("dimension", [1, 3, 8, 21])
@pytest.mark.parametrize("scale", [1, 1e-4, 3000])
def test_a_copy_is_known_in_any_order_and_dtype(dimension, scale):
    rng = np.random.default_rng(dimension)
    values, other = rng.normal(size=(2, 200, dimension)) * scale
    single = values.astype(np.float32)
    for original, dtypes in ((values, "f8 f4 f2"), (single, "f8 f4 f2"), (values // 1, "i8 f4")):
        copies = prints(*(rng.permutation(original).astype(dtype) for dtype in dtypes.split()))
        assert are_copies(copies, prints(original)).all()
        assert all(are_copies(prints(original), one[None])[0] for one in copies)
        assert not are_copies(copies, prints(other, original[1:], -original)).any()


def test_sets_that_only_round_alike_or_hold_the_same_numbers_are_no_copies():
    near = 1000 + np.random.default_rng(0).random((2, 5, 4)) / 100
    square = np.arange(4).reshape(2, 2)
    alike = [*near, square, square[:, ::-1], square.T, square[[0, 0, 1]], square[[0, 1, 1]]]
    weighted = [FeatureSet(square, weights=weights) for weights in ([1, 2], [2, 1])]
    every = prints(*alike, *weighted, FeatureSet(square, square), square[:0], square[:0])
    assert_array_equal(whole_groups(None, every), np.arange(len(every)))


def test_copies_join_their_groups():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 6, 3))
    groups = np.array(["x", "x", "y", "y", "", "", "z"], object)
    numbers = whole_groups(groups, prints(a, b, b[::-1], c, d, c.astype("f4"), a + 1))
    assert len({*numbers[[0, 1, 2, 3, 5]]}) == 1
    assert len({*numbers}) == 3


def test_means_follow_the_weights():
    values = np.random.default_rng(0).normal(size=(9, 11))
    assert_allclose(
        summarise(values, values[:0], values[:2]).means[::2, 0],
        [values[:, 0].mean(), values[:2, 0].mean()],
    )
    weighted = FeatureSet(values, weights=np.arange(9))
    assert_allclose(summarise(weighted).means[0], np.average(values, 0, np.arange(9)))


def test_a_partition_of_empty_sets_with_extras_is_summarised():
    empty = FeatureSet(np.empty((0, 3)), np.empty((0, 2)), [])
    assert not summarise_sets(empty, np.zeros(2, int), np.zeros(2, "u8")).fingerprints.any()


def test_extras_follow_their_rows():
    whole = FeatureSet(np.arange(12).reshape(4, 3), np.arange(8).reshape(4, 2), [1, 2, 3, 4])
    for part in (whole[::-2], whole[[3, 1]], whole[[3, 1], :2].astype("f4").copy()):
        for kept in (part, pickle.loads(pickle.dumps(part)), copy.deepcopy(part)):
            assert kept.weights.tolist() == [4, 2]
            assert kept.positions.tolist() == [[6, 7], [2, 3]]
    assert {type(whole + 1), type(whole[0]), type(whole.sum(axis=0))} == {np.ndarray}


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"weights": [1, -1]}, "Row 1 has a negative weight"),
        ({"weights": [1]}, r"need \(2,\)"),
        ({"positions": [[0, 0], [np.nan, 0]]}, "NaN or infinity, in row 1"),
        ({"positions": np.zeros((2, 4))}, r"need \(2, 2\) or \(2, 3\)"),
    ],
)
def test_bad_extras_are_refused(extras, message):
    with pytest.raises(InputError, match=message):
        FeatureSet(np.eye(2), **extras)


def test_all_sets_must_carry_the_same():
    with pytest.raises(InputError, match="set 2 has no positions or weights, but the sets before"):
        DAPMK().fit([FeatureSet(np.eye(2), weights=[1, 2]), [], np.eye(2)])
