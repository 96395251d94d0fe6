import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpmk import InputError, ingest_files
from dpmk.labels.joining import labels_for


@pytest.fixture(autouse=True)
def files(source, sets):
    (source / "all").mkdir()
    for name, features in zip(["apple3-090", "apple3-180", "cow1-090"], sets, strict=True):
        np.save(source / "all" / f"{name}.npy", features)


@pytest.fixture
def joined(source, ingest):
    def joined(content, **options):
        (source / "labels.csv").write_text(content, encoding="utf-8")
        return ingest(source, labels=source / "labels.csv", **options)

    return joined


def test_patterns_search_the_file_name(source, ingest):
    store = ingest(source, label_pattern="([a-z]+)[0-9]", group_pattern="^[^-]+").store
    assert store.labels.tolist() == ["apple", "apple", "cow"]
    assert store.groups.tolist() == ["apple3", "apple3", "cow1"]
    with pytest.raises(InputError, match=r"finds nothing in 'cow1-090\.npy'"):
        ingest(source, label_pattern="apple")


@pytest.mark.parametrize(
    "content",
    [
        "id,label\ncow1-090,02\napple3-090,01\napple3-180,01\n",
        "label,id\n02,cow1-090\n01,apple3-090\n01,apple3-180\n",
        "cow1-090,02\napple3-090,01\napple3-180,01\n",
        "\ufeffList\n\nfile;kind\r\nall/cow1-090.npy;02\r\napple3-090.npy; 01\napple3-180.svs;01",
        ",slide,age,Label\n0,cow1-090,5,02\n1,apple3-090,6,01\n2,apple3-180,7,01\n",
    ],
)
def test_a_side_table_is_joined_on_id(joined, content):
    assert joined(content).store.labels.tolist() == ["01", "01", "02"]


def test_a_side_table_is_joined_on_group(joined):
    content = "kind,age,object\nfruit,1,apple3\nbeast,2,cow1\nfruit,3,pear9\n"
    result = joined(
        content, group_pattern="^[^-]+", join_on="group", join_column="object", label_column=0
    )
    assert result.store.labels.tolist() == ["fruit", "fruit", "beast"]
    assert "'pear9'" in result.notes[-1]


def test_a_side_table_may_be_parquet_and_give_groups(source, ingest):
    columns = {"id": ["apple3-090", "apple3-180", "cow1-090"], "patient": [4, 4, 5]}
    pq.write_table(pa.table(columns), source / "side.parquet")
    store = ingest(source, labels=source / "side.parquet", group_column="patient").store
    assert (store.labels.tolist(), store.groups.tolist()) == (["all"] * 3, ["4", "4", "5"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\napple3-090,a\ncow1-090,b\n", "no row for 'all/apple3-180.npy'"),
        ("id,label\ncow1-090,a\ncow1-090,b\n", "rows for 'cow1-090' disagree"),
        ("id,age,kind\ncow1-090,1,b\n", "`label_column"),
    ],
)
def test_a_side_table_that_does_not_fit_is_refused(joined, content, message):
    with pytest.raises(InputError, match=message):
        joined(content)


def test_one_row_cannot_label_two_files(source, sets, joined):
    np.save(source / "cow1-090.npy", sets[0])
    with pytest.raises(InputError, match="both match"):
        joined("apple3-090,a\napple3-180,a\ncow1-090,b\n")


def test_a_column_overrules_the_group_pattern_only_if_it_is_asked_for(joined):
    content = "id,label,group\napple3-090,a,placebo\napple3-180,a,drug\ncow1-090,b,drug\n"
    assert joined(content, group_pattern="^[^-]+").store.groups[0] == "apple3"
    assert joined(content, group_pattern="^[^-]+", group_column=2).store.groups[0] == "placebo"


def test_an_append_says_that_stored_sets_keep_their_labels_and_groups(source, ingest):
    store = ingest(source).store.location
    assert not ingest_files(source, store, append=True).notes
    result = ingest_files(source, store, append=True, group_pattern="^[^-]+")
    assert result.store.groups is None
    assert result.notes[0].startswith("3 stored set(s), such as 'all/apple3-090.npy', keep")


def test_an_append_notices_a_corrected_label_in_a_table(tmp_path, ingest):
    path = tmp_path / "rows.csv"
    path.write_text("bag,kind,x\na,cat,0.5\nb,dog,1.5\n")
    store = ingest(path, id_column="bag", label_column="kind").store.location
    path.write_text("bag,kind,x\na,cat,0.5\nb,cow,1.5\n")
    assert "1 stored set(s), such as 'b'" in ingest_files(path, store, append=True).notes[0]


def test_folders_that_are_given_one_by_one_are_no_labels(source, sets, ingest):
    (source / "more").mkdir()
    np.save(source / "more" / "pear.npy", sets[0])
    assert "the folder that holds them" in ingest([source / "all", source / "more"]).notes[0]


def test_a_query_without_the_label_column_does_not_get_its_ids_as_labels(tmp_path, ingest):
    train, query = tmp_path / "train.csv", tmp_path / "query.csv"
    train.write_text("1,7,0.5,2.5\n0,8,1.5,3.5\n")
    query.write_text("5,0.5,2.5\n6,0.5,3.5\n")
    like = ingest(train, header=False, label_column=0, id_column=1).store.location
    with pytest.raises(InputError, match="give `id_column"):
        ingest(query, like=like)
    store = ingest(query, like=like, id_column=0).store
    assert (store.ids.tolist(), store.labels) == (["5", "6"], None)


def test_a_query_can_say_that_it_has_no_label_column(tmp_path, ingest):
    train, query = tmp_path / "train.csv", tmp_path / "query.csv"
    train.write_text("7,1,0.5,2.5\n8,0,1.5,3.5\n")
    query.write_text("5,0.5,2.5\n5,1.5,3.5\n")
    like = ingest(train, header=False, id_column=0, label_column=1).store.location
    with pytest.raises(InputError, match="`label_column=''` if it has no labels"):
        ingest(query, like=like)
    assert ingest(query, like=like, label_column="").store[0].shape == (2, 2)


def test_a_bare_path_of_labels_is_told_where_its_options_go(tmp_path, source, ingest):
    (tmp_path / "t.csv").write_text("id,age,kind\ncow1-090,1,b\n")
    with pytest.raises(InputError, match="`label_column`") as refusal:
        labels_for(ingest(source).store, tmp_path / "t.csv")
    assert "dpmk.LabelTable" in refusal.value.__notes__[0]
