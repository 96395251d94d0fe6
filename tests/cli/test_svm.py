import csv
import shlex
from pathlib import Path

import numpy as np
import pytest

import dpmk
from dpmk.evaluate.svm.model import open_model
from dpmk.evaluate.svm.validation import cross_validate_svm
from tests.evaluate.stores import small_kernel, write_noisy_store


@pytest.fixture(scope="module")
def gram(tmp_path_factory):
    store = write_noisy_store(
        tmp_path_factory.mktemp("svm") / "s.zarr", 60, groups=np.arange(60) % 12
    )
    return dpmk.compute_gram(store, kernel=small_kernel())


def test_validation_writes_its_predictions_a_plot_and_a_model(cli, gram):
    files = "--out", "p.csv", "--plot", "c.svg", "--model", "m.zarr"
    result = cli("svm", "--gram", gram.location, "--folds", 2, *files, "--json").json
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert [row["id"] for row in rows] == gram.ids.tolist()
    assert result["accuracy"] == np.mean([row["predicted"] == row["label"] for row in rows])
    assert result["accuracy"] == np.trace(result["confusion"]) / 60
    assert len({(row["group"], row["fold"]) for row in rows}) == result["n_groups"] == 12
    assert all(
        max(result["classes"], key=lambda c: float(r[f"score_{c}"])) == r["predicted"] for r in rows
    )
    assert result["C"] == open_model("m.zarr").C and "<svg" in Path("c.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["--leave-one-group-out"], {"leave_one_group_out": True}),
        (["--train-per-class", 5, "--repeats", 2], {"train_per_class": 5, "repeats": 2}),
        (["--class-weight", "ant=9,bee=0.1"], {"class_weight": {"ant": 9, "bee": 0.1}}),
        (["--landmarks", 20, "--seed", 3], {"landmarks": 20, "seed": 3}),
    ],
)
def test_flags_do_what_the_functions_options_do(cli, gram, arguments, options):
    expected = cross_validate_svm(gram, C=1, **options)
    result = cli("svm", "--gram", gram.location, "--C", 1, *arguments, "--json").json
    assert (result["folds"], result["auroc"]) == (expected.folds, expected.measures["auroc"])


def test_a_continuous_outcome_from_a_table_is_regressed(cli, gram):
    Path("y.csv").write_text("id,dose\n" + "\n".join(f"s0-{i},{i % 3 + i / 99}" for i in range(50)))
    outcome = cli("svm", "--gram", gram.location, "--labels", "y.csv", "--C", 1)
    assert "R squared" in outcome.out and "10 without a label" in outcome.out


def test_scores_stand_beside_pooling_and_chance_and_the_advice_runs(cli, gram):
    files = "--roc", "roc.svg", "--group-out", "groups.csv"
    result = cli("svm", "--gram", gram.location, "--folds", 3, *files, "--json").json
    assert result["interval"]["accuracy"][0] < result["accuracy"] < result["baseline"]["accuracy"]
    assert (result["chance"]["auroc"], len(result["per_group"])) == (0.5, 12)
    assert "Mean pooling" in Path("roc.svg").read_text()
    assert len(Path("groups.csv").read_text().splitlines()) == 13
    advised = cli(*shlex.split(result["advice"])[1:], "--json").json
    assert advised["baseline"] == result["baseline"] and advised["accuracy"] > result["accuracy"]
    assert sum(advised["chosen"].values()) == 3


def test_a_plot_that_cannot_be_drawn_loses_no_score(cli, gram):
    Path("y.csv").write_text("id,dose\n" + "\n".join(f"s0-{i},{i / 7}" for i in range(60)))
    outcome = cli(
        "svm", "--gram", gram.location, "--labels", "y.csv", "--roc", "r.png", "--out", "p.csv"
    )
    assert outcome.code == 1 and "no ROC curve" in outcome.err
    assert "R squared" in outcome.out and Path("p.csv").exists()


def test_no_gram_of_several_is_ignored(cli, gram):
    blind = dpmk.compute_gram(gram.header["store"], "blind", small_kernel(finest_side=1e-9))
    outcome = cli("svm", "--gram", gram.location, "--gram", blind.location, "--json")
    assert outcome.json["chosen"] == {str(gram.location): 5}


@pytest.mark.parametrize("header", ["id,split", "id,outcome,split"])
def test_a_table_gives_the_split(cli, gram, header):
    rows = [
        (f"s0-{n}", *[str(n % 3)] * ("outcome" in header), "test" if n % 12 > 8 else "train")
        for n in range(60)
    ]
    Path("t.csv").write_text("\n".join([header, *map(",".join, rows)]))
    result = cli(
        "svm", "--gram", gram.location, "--labels", "t.csv", "--split-column", "split", "--json"
    )
    assert [(fold["n_train"], fold["n_test"]) for fold in result.json["folds"]] == [(45, 15)]
    assert len(result.json["classes"]) == 3


def test_a_store_is_trained_on_through_landmarks(cli, gram):
    source = "--store", gram.header["store"], "--kernel", "pmk", "--workers", 1
    assert (
        "20 landmarks" in cli("svm", *source, "--landmarks", 20, "--folds", 0, "--model", "m").out
    )
    assert open_model("m").grids.parameters.kind == "pmk"
    refused = cli("svm", *source, "--model", "m")
    assert refused.code == 1 and refused.err.startswith("Error") and "--overwrite" in refused.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--store", "s.zarr"], "either --gram"),
        (["--folds", 0], "Give --model"),
        (["--folds", 0, "--model", "m", "--repeats", 2], "no option of the validation"),
        (["--levels", 3], "Drop the kernel's options"),
        (["--scheduler-file", "s.json"], "this machine"),
        (["--model", "m", "--out", "m/p.csv"], "Choose another path"),
        (["--class-weight", "ant=much"], "positive number"),
    ],
)
def test_mistakes_are_named_and_write_nothing(cli, gram, arguments, message):
    outcome = cli("svm", "--gram", gram.location, *arguments)
    assert outcome.code == 1 and message in outcome.err
    assert not list(Path().iterdir())
