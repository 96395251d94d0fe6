import numpy as np
import pytest

import dpmk
from dpmk.columns import encode
from dpmk.evaluate.svm.outcome import outcome_of
from dpmk.labels.joining import Labelling, labels_for, labels_of_both
from dpmk.labels.side_table import LabelTable


@pytest.fixture
def table(tmp_path):
    def write(*lines):
        (tmp_path / "table.csv").write_text("\n".join(lines))
        return tmp_path / "table.csv"

    return write


def test_a_table_is_joined_by_id_and_what_it_omits_is_unlabelled(gram, table):
    found = labels_for(gram, table("id,size", "s0-3,big", "s0-0,NA", "s0-1,NaN", "other,tiny"))
    assert found.labels[:5].tolist() == ["", "", "", "big", ""]
    assert np.array_equal(found.groups, gram.groups)


def test_na_is_missing_among_numbers(gram, table):
    found = labels_for(gram, table("id,age", "s0-0,NA", "s0-1,-1", "s0-2,3.5"))
    assert found.labels[:3].tolist() == ["", "-1", "3.5"]


def test_a_table_can_be_joined_on_groups(gram, table):
    found = labels_for(gram, LabelTable(table("patient,ill", "g1,yes"), join_on="group"))
    assert np.flatnonzero(found.labels == "yes").tolist() == [1, 31, 61]


def test_stored_groups_give_way_only_to_a_column_that_is_asked_for(gram, new_store, table):
    path = table("id,label,group", "s0-0,a,placebo", "s1-0,a,placebo")
    assert labels_for(gram, path).groups[0] == "g0"
    assert labels_for(gram, LabelTable(path, group_column="group")).groups[0] == "placebo"
    assert labels_for(new_store, path).groups[0] == "placebo"


def test_columns_keep_their_labels_unless_the_table_names_them(rectangle, table):
    assert labels_of_both(rectangle, table("id,y", "s1-0,x"))[1].labels[0] == "ant"
    assert labels_of_both(rectangle, {"s1-0": "x"})[1].labels[0] == "ant"
    assert labels_of_both(rectangle, table("id,y", "s1-0,x", "s0-0,z"))[1].labels[0] == "z"


def test_a_row_never_lends_its_label_to_another_set_of_its_name(store, gram, table, tmp_path):
    def rectangle(name, position, ids):
        dpmk.write_store(tmp_path / name, [store[position]], ids=ids)
        return dpmk.compute_gram(tmp_path / name, against=gram)

    path = table("id,y", "s0-0,x")
    assert labels_of_both(rectangle("same", 0, ["s0-0"]), path)[1].labels[0] == "x"
    assert labels_of_both(rectangle("other", 1, ["s0-0"]), path)[1].labels[0] == "ant"
    with pytest.raises(dpmk.InputError, match="both match"):
        labels_of_both(rectangle("deeper", 1, ["new/s0-0"]), path)


def test_a_table_that_is_joined_on_groups_cannot_give_others():
    with pytest.raises(dpmk.InputError, match="Drop `group_column"):
        LabelTable("patients.csv", group_column="hospital", join_on="group")


def test_groups_that_name_no_set_do_not_undo_the_stored_ones(gram):
    with pytest.raises(dpmk.InputError, match="groups name none of the sets"):
        labels_for(gram, groups={"nobody": "g"})


def test_a_series_is_joined_by_id_if_its_index_holds_them(gram):
    pandas = pytest.importorskip("pandas")
    by_id = pandas.Series(gram.labels, gram.ids).sort_values()
    assert np.array_equal(labels_for(gram, by_id).labels, gram.labels)
    assert labels_for(gram, by_id.reset_index(drop=True)).labels.tolist() == by_id.tolist()


def test_sets_without_a_group_are_counted(notes):
    groups = np.array(["a", "", "b", ""], object)
    outcome_of(Labelling(np.array([0, 1, 1, np.nan]), groups), np.zeros(4, bool), None)
    assert "1 labelled set(s) have no group" in notes.text


def test_a_mapping_is_joined_by_id(gram):
    assert np.array_equal(labels_for(gram, {"s0-1": 4}).labels[:2], [np.nan, 4], equal_nan=True)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("id,y", "nobody,1"), "none of the sets, whose ids are like 's0-0'"),
        (("id,y", "s0-0,1", "s0-0,2"), "disagree"),
        (("id,y,z", "s0-0,1,2"), "`label_column"),
        (("id,y,group", "s0-0,1,2"), "`label_column"),
    ],
)
def test_an_unclear_table_is_refused(gram, table, lines, message):
    with pytest.raises(dpmk.InputError, match=message):
        labels_for(gram, table(*lines))


def test_numbers_equal_their_text():
    names, codes = encode(np.array([2.0, np.nan]), np.array(["x", "2.0", ""], object))
    assert (names.tolist(), [c.tolist() for c in codes]) == (["2", "x"], [[0, -1], [1, 0, -1]])


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (RNG.normal(size=2000), "regression"),
        (RNG.normal(size=12), "regression"),
        (RNG.normal(size=50).astype(str).astype(object), "regression"),
        (RNG.normal(60, 12, 300).round(), "regression"),
        (RNG.integers(2000, size=20_000), "regression"),
        (RNG.integers(20, 80, size=2000), "regression"),
        (RNG.integers(101, size=3000), "classification"),
        (np.arange(2500) % 500 + 100, "classification"),
        (np.arange(3030) % 101, "classification"),
        (np.arange(2000) % 200, "classification"),
        (np.arange(30) % 3 - 1.0, "classification"),
        (np.arange(30) % 2 + 0.5, "classification"),
        (np.array(["1_1", "1_2", "2_1.5"] * 5, object), "classification"),
    ],
)
def test_the_task_follows_from_the_labels(labels, task):
    assert outcome_of(Labelling(labels, None), np.zeros(len(labels), bool), None).task == task


def test_text_that_differs_for_each_set_makes_no_classes(gram):
    with pytest.raises(dpmk.InputError, match="one set or group only"):
        outcome_of(Labelling(gram.ids, None), np.zeros(90, bool), None)
