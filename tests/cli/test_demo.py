import shlex

import numpy as np

import dpmk
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.header import write_header
from tests.cluster.jobs import assert_refused


def test_the_demo_classifies_digits_and_suggests_commands_that_work(cli):
    # As a first attempt that was killed at once leaves it.
    write_header(Location.of("-my demo/digits.zarr"), {"kind": "features", "finished": None})
    outcome = cli("demo", "--out=-my demo")
    summary, suggestions = outcome.out.split("Next")
    assert float(summary.split("Accuracy")[1].split("%")[0]) > 95

    commands = [shlex.split(line, comments=True)[1:] for line in suggestions.splitlines()]
    assert [command[0] for command in commands] == ["retrieve", "svm", "info"]
    assert cli(*commands[0], "--json").json["query"] == 42
    assert cli("info", "--json", *commands[2][1:]).json["n_sets"] == 1797

    again = cli("demo", "--out=-my demo", "--json")
    assert f"{again.json['accuracy']:.1%}" in summary
    assert "tiles" not in again.err


def test_the_demo_leaves_other_data_alone(cli):
    dpmk.write_store("dpmk-demo/digits.zarr", [np.ones((2, 3))])
    assert_refused(cli("demo"), "other data")
    assert len(dpmk.open_store("dpmk-demo/digits.zarr")) == 1
