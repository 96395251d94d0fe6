import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpmk import InputError
from dpmk.ingest import gathering
from dpmk.ingest.readers import parquet
from dpmk.ingest.tables import parsing

CLEAN = "bag,kind,x,y\n007,cat,0.1,-2\n7,dog,3,4.25\n007,cat,1e-3,1234.5678901234567\n"
SETS = {"007": [[0.1, -2], [0.001, 1234.5678901234567]], "7": [[3, 4.25]]}
ROWS = CLEAN.partition("\n")[2]
BY_NAME = {"id_column": "bag", "label_column": "kind"}
BY_PLACE = {"id_column": 0, "label_column": 1}


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r").strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   "),
    "spaces": CLEAN.replace(",", " , "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_line(
        lambda x: '"' + x.replace(",", '","').replace(".", ",") + '"'
    ),
    "blank rows": "\n" + CLEAN.replace("\n7", "\n\n  \n,,,\n7") + ",,,\n",
    "title": "Results, 2024\n\n" + CLEAN,
    "padded title": "Results,,,\n,,,\n" + CLEAN,
    "comments": "# made by a script\n# " + CLEAN + "# the end\n",
    "capitals": CLEAN.replace("bag,kind", "Bag , KIND"),
    "trailing separator": each_line(lambda line: line + ","),
    "empty columns": each_line(lambda line: line + "," * 9),
    "a column of words": each_line(lambda line: line + ',"two\nlines"'),
}


@pytest.fixture
def table(source):
    def write(content, name="t.csv"):
        (source / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return source / name

    return write


@pytest.mark.parametrize("columns", [BY_NAME, BY_PLACE])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_gives_the_same_sets(table, read, spelling, columns):
    assert read(table(SPELLINGS[spelling]), **columns) == SETS


def test_labels_and_groups_come_from_columns(table, ingest):
    store = ingest(table(CLEAN), **BY_NAME, group_column="bag").store
    assert (store.labels.tolist(), store.groups.tolist()) == (["cat", "dog"], ["007", "7"])


@pytest.mark.parametrize(
    ("content", "message", "cure"),
    [
        ("a,b,400,410\n" + ROWS, "line 1 .*`header=True`", {"header": True}),
        (CLEAN.encode("utf-16"), "`encoding", {"encoding": "utf-16"}),
        ("3,2\n" + CLEAN, "skip_lines", {"skip_lines": 1}),
        (
            each_line(lambda x: x + (",row_id" if "bag" in x else ",9")),
            "'row_id'",
            {"ignore_columns": -1},
        ),
    ],
)
def test_an_ambiguous_table_names_the_flag_that_settles_it(table, read, content, message, cure):
    with pytest.raises(InputError, match=message):
        read(table(content), **BY_PLACE)
    assert read(table(content), **BY_PLACE, **cure) == SETS


def test_a_comma_that_may_mark_thousands_is_ambiguous(table, read):
    path = table("bag;x\na;1,234\n")
    with pytest.raises(InputError, match="`decimal"):
        read(path, id_column="bag")
    assert read(path, id_column="bag", decimal=",") == {"a": [[1.234]]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,cat,1,NaN", "line 106, column 'y': 'NaN'"),
        ("a,cat,,2", "line 106, column 'x': ''"),
        ("a,cat,1e999,2", "line 106, column 'x'"),
        ("a,cat,1", "line 106 has 3 cells"),
        ("a,cat,1,2,3", "line 106 has 5 cells"),
        (",cat,1,2", "line 106 has no id"),
        ("7,cow,1,2", "set '7' has the labels 'cow' and 'dog'"),
        ("Total,,1,2", "sum up"),
    ],
)
def test_a_bad_row_is_named(table, read, monkeypatch, row, message):
    monkeypatch.setattr(parsing, "BATCH_BYTES", 320)
    with pytest.raises(InputError, match=f"t.csv: .*{message}"):
        read(table(CLEAN + "\n" + "7,dog,5,6\n" * 100 + row), **BY_NAME)


def test_a_first_row_of_numbers_is_data_if_its_id_comes_again(table, read):
    assert read(table(ROWS), **BY_PLACE) == SETS
    with pytest.raises(InputError, match=r"line 1 .*`header=False`"):
        read(table("a,cat,1,2\nb,dog,3,4\n"), **BY_PLACE)


def test_an_index_or_a_label_does_not_become_a_feature(table, read):
    rows = [f"{n},s{n // 2},{n / 7},{n // 2 % 2}\n" for n in range(10)]
    expected = {f"s{n}": [[2 * n / 7], [(2 * n + 1) / 7]] for n in range(5)}
    assert read(table(",bag,x,kind\n" + "".join(rows)), **BY_NAME) == expected
    bare = {"header": False, "id_column": 1}
    with pytest.raises(InputError, match="column 0 counts the rows"):
        read(table("".join(rows)), **bare)
    with pytest.raises(InputError, match="column 3 has one whole number for each set"):
        read(table("".join(rows)), **bare, ignore_columns=0)
    with pytest.raises(InputError, match="`id_column"):
        read(table("x,y\n1,2\n"))
    assert read(table("".join(rows)), **bare, feature_columns="2-2") == expected


def test_each_text_file_may_be_a_set(source, table, sets, read):
    np.savetxt(source / "a.txt", sets[0], header="made here")
    np.savetxt(source / "b.csv", sets[1], delimiter=",")
    table(gzip.compress(b"1\t2\t3\t4.5\n"), "c.tsv.gz")
    table(",0,1,2,3\n0,5,6,7,8\n", "d.csv")
    table("", "e.txt")
    expected = [sets[0].tolist(), sets[1].tolist(), [[1, 2, 3, 4.5]], [[5, 6, 7, 8]], []]
    assert list(read(source).values()) == expected


def test_a_damaged_first_row_is_no_header(source, table, read):
    for first in ("1,x,3", "1,2", "NA,NA,NA", "x,2,3"):
        table(f"{first}\n4,5,6\n7,8,9\n", "a.txt")
        with pytest.raises(InputError, match="line"):
            read(source)


def test_a_short_first_row_is_no_title_and_a_quote_swallows_nothing(table, read):
    with pytest.raises(InputError, match="line 2 has 4 cells"):
        read(table("a,cat,1\n" + ROWS), **BY_PLACE, header=False)
    with pytest.raises(InputError, match="never closed"):
        read(table('bag,x,note\na,1,fine\nb,2,"oops\nc,3,fine\n'), id_column=0)
    assert read(table('bag,x\n5" disk,1\nb,2\n'), id_column=0) == {'5" disk': [[1]], "b": [[2]]}


def test_a_late_value_in_an_empty_column_is_not_dropped(table, read):
    with pytest.raises(InputError, match="line 101 has 3 cells"):
        read(table("a,1,\n" * 100 + "a,1,2\n"), id_column=0, header=False)


def test_columns_are_matched_by_name_between_tables(table, ingest, read):
    like = ingest(table(CLEAN), **BY_NAME).store.location
    assert read(table("y,bag,x\n2,q,1\n", "q.csv"), like=like) == {"q": [[1, 2]]}
    with pytest.raises(InputError, match="no feature column 'y'"):
        read(table("z,bag,x\n2,q,1\n", "q.csv"), like=like)


@pytest.mark.parametrize("kind", ["csv", "columns", "vectors"])
def test_scattered_rows_are_gathered_in_their_order(source, table, read, monkeypatch, kind):
    for module in (parsing, parquet, gathering):
        monkeypatch.setattr(module, "BATCH_BYTES", 400)
    random = np.random.default_rng(0)
    ids, rows = random.integers(30, size=400), random.random((400, 2))
    if kind == "csv":
        table("bag,x,y\n" + "".join(f"{n},{x},{y}\n" for n, (x, y) in zip(ids, rows, strict=True)))
    else:
        features = {"v": list(rows)} if kind == "vectors" else {"x": rows[:, 0], "y": rows[:, 1]}
        pq.write_table(pa.table({"bag": ids, **features}), source / "t.parquet", 150)
    expected = [(str(n), rows[ids == n].tolist()) for n in dict.fromkeys(ids)]
    assert list(read(source, id_column="bag").items()) == expected


@pytest.mark.parametrize("vector", [pa.list_(pa.float32()), pa.list_(pa.float32(), 4)])
def test_parquet_may_have_a_set_in_each_row(source, sets, ingest, vector):
    values = [sets[0].tolist(), [], sets[2].tolist()]
    columns = {"bag": list("abc"), "kind": [1, 2, None], "input_ids": [[1], [], [3]]}
    pq.write_table(
        pa.table(columns | {"e": pa.array(values, pa.list_(vector))}), source / "t.parquet"
    )
    store = ingest(source, **BY_NAME).store
    assert ([s.tolist() for s in store], store.dtype) == (values, np.float32)
    assert (store.ids.tolist(), store.labels.tolist()) == (list("abc"), ["1", "2", ""])


def test_parquet_tensors_are_sets(source, sets, read):
    cube = np.stack([sets[0], -sets[0]])
    pq.write_table(
        pa.table({"e": pa.FixedShapeTensorArray.from_numpy_ndarray(cube)}), source / "t.pq"
    )
    assert list(read(source).values()) == cube.tolist()


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"x": [1, None]}, "row 1 has a missing"),
        ({"v": [[1.0, 2.0], [3.0]]}, "differ in length"),
        ({"v": [[[1.0]], None]}, "row 1 has no features"),
        ({"v": [[1.0], [2.0]], "w": [[1.0], [2.0]]}, "`key"),
        ({"x": [2**53 + 1, 1], "y": [0.5, 0.5]}, "not in range"),
    ],
)
def test_bad_parquet_is_refused(source, read, features, message):
    pq.write_table(pa.table({"bag": ["a", "b"], **features}), source / "t.parquet", 1)
    with pytest.raises(InputError, match=message):
        read(source, id_column="bag")


def test_a_named_column_that_may_be_a_label_is_never_a_feature_without_a_word(table, ingest):
    rows = "".join(f"b{n // 2},{n * 0.7},{n // 2 % 2}\n" for n in range(8))
    with pytest.raises(InputError, match="column 'outcome' has one whole number"):
        ingest(table(f"bag,x,outcome\n{rows}"), id_column="bag")
    with pytest.raises(InputError, match="'bag_label' is named like an id or a label"):
        ingest(table(f"bag,x,bag_label\n{rows}"), id_column="bag")


def test_a_wrong_key_of_a_parquet_table_is_called_the_key(source, ingest):
    pq.write_table(pa.table({"bag": ["a"], "vector": [[0.5, 1.5]]}), source / "t.parquet")
    with pytest.raises(InputError, match="`key='vectors'` is none of"):
        ingest(source, id_column="bag", key="vectors")
