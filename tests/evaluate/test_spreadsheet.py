import csv

import numpy as np
import pytest

import dpmk
from dpmk.storage.spreadsheet import check_destination, write_csv


def test_text_never_becomes_a_formula(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "\r=A1", "\uff1dA1"]
    harmless = ["-1", "007", 'a,"b"\n=c', "é", "a=b"]
    write_csv(tmp_path / "t.csv", ["=head"], ([text] for text in formulas + harmless))
    with open(tmp_path / "t.csv", newline="", encoding="utf-8") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == [f"'{text}" for text in ["=head", *formulas]] + harmless


def test_text_is_quoted_and_numbers_are_not(capsys):
    write_csv(None, ["id"], [["007", -1, np.float32(0.1), np.nan, -np.inf, None]])
    assert capsys.readouterr().out == '"id"\n"007",-1,0.1,"","",""\n'


def test_a_failure_leaves_the_earlier_file(tmp_path):
    (tmp_path / "t.csv").write_text("earlier")
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "t.csv", ["x"], ([1 / x] for x in range(5000, -1, -1)))
    assert (tmp_path / "t.csv").read_text() == "earlier"


def test_no_output_takes_the_place_of_an_input(gram, tmp_path):
    table, link = tmp_path / "labels.csv", tmp_path / "link.csv"
    table.write_text("id,y")
    link.symlink_to(table)
    for path in (table, link, tmp_path, gram.location / "zarr.json", gram.location / "ids/x.csv"):
        with pytest.raises(dpmk.InputError):
            check_destination(path, table, None)


def test_the_sources_of_a_store_are_spared_but_earlier_outputs_beside_them_are_not(tmp_path):
    (tmp_path / "bags.csv").write_text("bag,x\na,1\na,2\nb,3\nb,5\n")
    store = dpmk.ingest_files(tmp_path / "bags.csv", tmp_path / "s", id_column="bag").store
    write_csv(tmp_path / "out.csv", ["id", "predicted"], [])
    check_destination(tmp_path / "out.csv", store)
    with pytest.raises(dpmk.InputError, match="were read from"):
        check_destination(tmp_path / "bags.csv", store)
