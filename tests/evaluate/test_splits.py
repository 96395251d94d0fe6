import numpy as np
import pytest

from dpmk import InputError
from dpmk.evaluate.svm.outcome import outcome_of
from dpmk.evaluate.svm.splits import Split, inner_folds
from dpmk.labels.joining import Labelling

CLASSES, GROUPS = np.arange(120) // 40, np.arange(120) // 4
MANY = np.arange(20_000)
SPLITS = [Split(), Split(3, repeats=2), Split(leave_one_group_out=True), Split(train_per_class=6)]


def outcome(labels=CLASSES, groups=GROUPS, seen=()):
    return outcome_of(Labelling(labels, groups), np.isin(np.arange(len(labels)), seen), None)


@pytest.mark.parametrize("split", SPLITS)
def test_no_group_is_on_both_sides_of_any_split(split):
    for outer in split.make(outcome(), seed=0):
        inner = inner_folds(outcome(), outer.train, seed=0)
        assert inner
        for fold in (outer, *inner):
            assert len(fold.test) and not set(GROUPS[fold.train]) & set(GROUPS[fold.test])
            assert fold is outer or {*fold.train, *fold.test} == {*outer.train}


@pytest.mark.parametrize("split", SPLITS)
def test_what_a_metric_saw_is_never_tested_nor_is_its_group(split):
    sets = outcome(seen=[0, 50, 100])
    for outer in split.make(sets, seed=0):
        for fold in (outer, *inner_folds(sets, outer.train, seed=0)):
            assert not {0, 12, 25} & set(GROUPS[fold.test])


@pytest.mark.parametrize("groups", [GROUPS, None])
def test_folds_are_stratified_and_test_each_set_once(groups):
    folds = Split().make(outcome(groups=groups), seed=0)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(120))
    assert all(np.bincount(CLASSES[fold.test]).tolist() == [8, 8, 8] for fold in folds)


def test_folds_of_a_quantity_each_span_its_range():
    for fold in Split().make(outcome(np.linspace(0, 1, 120), None), seed=0):
        assert fold.test.min() < 12 and fold.test.max() >= 108


def test_a_few_sets_of_each_class_are_trained_on():
    first, second = Split(train_per_class=15, repeats=2).make(outcome(groups=None), seed=0)
    assert np.bincount(CLASSES[first.train]).tolist() == [15] * 3
    assert len(first.test) == 75 and set(first.train) != set(second.train)


def test_the_seed_decides_the_folds():
    one, same, other = (Split().make(outcome(), seed)[0].test.tolist() for seed in (1, 1, 2))
    assert one == same != other


def test_sets_without_a_group_are_not_lumped_together():
    groups = np.array(["a"] * 4 + [""] * 116, object)
    assert len(Split(leave_one_group_out=True).make(outcome(groups=groups), seed=0)) == 117


@pytest.mark.parametrize(
    ("options", "sets", "message"),
    [
        ({"train_per_class": 37}, {}, "leaves none"),
        ({"leave_one_group_out": True}, {"groups": None}, "no groups"),
        ({}, {"groups": np.zeros(120)}, "at least two groups"),
        ({}, {"labels": np.arange(120) < 4}, "only one label"),
        ({}, {"seen": range(120)}, "metric saw"),
        ({"leave_one_group_out": True}, {"labels": MANY % 2, "groups": MANY}, "too long"),
        ({"folds": 1}, {}, "number of folds"),
        ({"folds": 3, "train_per_class": 2}, {}, "only one of"),
    ],
)
def test_impossible_splits_are_refused(options, sets, message):
    with pytest.raises(InputError, match=message):
        Split(**options).make(outcome(**sets), seed=0)
