import csv
from pathlib import Path

import numpy as np
import pytest

import dpmk
from dpmk.evaluate.svm.model import open_model
from dpmk.evaluate.svm.validation import train_svm
from tests.evaluate.stores import small_kernel, write_noisy_store

CLASSES = ["=cmd()", "007", "cow"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    store = write_noisy_store(folder / "s.zarr", 60, labels=CLASSES * 20)
    train_svm(dpmk.compute_gram(store, kernel=small_kernel()), C=10).save(folder / "m.zarr")
    return folder / "m.zarr"


def test_standard_output_is_only_the_table_and_its_text_is_no_formula(cli, model):
    store = write_noisy_store("new", 12, seed=1, ids=[f"@{i}" for i in range(12)], labels=None)
    header, *rows = csv.reader(cli("predict", "--model", model, "--store", "new").out.splitlines())
    assert header[:5] == ["id", "predicted", "score_007", "score_=cmd()", "score_cow"]
    assert header[5:] == ["probability_007", "probability_=cmd()", "probability_cow"]
    expected = [label.replace("=", "'=") for label in open_model(model).predict(store)]
    assert [row[:2] for row in rows] == [[f"'@{i}", label] for i, label in enumerate(expected)]
    assert "'=cmd()" in expected
    scores = np.array([row[2:5] for row in rows], float)
    assert scores == pytest.approx(open_model(model).decision_function(store))


def test_json_holds_the_predictions_unless_a_file_does(cli, model):
    store = write_noisy_store("new", 12, seed=1, labels=[*CLASSES, "unheard of"] * 3)
    command = "predict", "--model", model, "--store", "new", "--json"
    expected, result = open_model(model).predict(store), cli(*command).json
    assert result["predicted"] == expected.tolist()
    assert result["accuracy"] == np.mean(expected == store.labels)
    assert "predicted" not in cli(*command, "--out", "p.csv", "--plot", "c.pdf").json
    assert len(Path("p.csv").read_text().splitlines()) == 13 and Path("c.pdf").exists()


def test_true_labels_can_come_from_a_table(cli, model):
    write_noisy_store("new", 12, seed=1, labels=None)
    Path("y.csv").write_text("id,y\ns1-0,cow\ns1-1,007")
    command = "predict", "--model", model, "--store", "new", "--labels", "y.csv"
    assert cli(*command, "--json").json["n_scored"] == 2
    assert "would change the input" in cli(*command, "--out", "y.csv").err


def test_a_store_is_no_model(cli):
    write_noisy_store("new", 3)
    outcome = cli("predict", "--model", "new", "--store", "new")
    assert outcome.code == 1 and "Expected a model store" in outcome.err
