"""The help is clean in a narrow terminal, and every example and suggestion is a real command."""

import re
import shlex

import numpy as np
import pytest
import typer

import dpmk
from dpmk.cli.app import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_fits_80_columns_and_has_every_flag_and_real_examples(name, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text, command = cli(name, "--help").out, COMMANDS[name]
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search(r"<bool>|<int>|…|\[default|None", text)
    flags = {flag for one in command.params for flag in one.opts if flag.startswith("-")}
    assert flags <= set(re.findall(r"-[-\w]+", text))
    assert all(one.help for one in command.params)
    examples = re.findall(rf"^  dpmk {name}\b(.*)", text, re.MULTILINE)
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))  # which fails on a wrong flag


def follow(cli, *words):
    """Run a command, and then each that it suggests, and so on. Gives the commands that ran."""
    waiting, seen = [list(words)], {}
    while waiting:
        words = waiting.pop(0)
        kind = words[0], *sorted(word.partition("=")[0] for word in words if word.startswith("--"))
        if kind not in seen:
            seen[kind] = outcome = cli(*words)
            assert outcome.code == 0, (words, outcome.err)
            suggested = re.findall(r"^(?:Next|    )  (dpmk .*)", outcome.out, re.MULTILINE)
            waiting += [shlex.split(line, comments=True)[1:] for line in suggested]
    return {kind[0] for kind in seen}


def test_labelled_photos_lead_to_a_model_and_to_search(cli):
    dpmk.draw_shapes("my photos", per_class=3)
    ran = follow(cli, "ingest", "my photos", "--store", "my photos.zarr", "--grid-points", "16")
    assert ran == {"ingest", "svm", "explain", "index", "search"}


def test_unlabelled_arrays_lead_to_neighbours_and_a_removal_to_updates(cli):
    rng = np.random.default_rng(0)
    np.savez("sets.npz", **{f"-{n} #'": rng.normal(size=(9, 4)) for n in range(8)})
    ran = follow(cli, "ingest", "sets.npz", "--store", "sets.zarr")
    assert ran == {"ingest", "index", "search", "gram", "retrieve", "map", "match"}
    assert {"gram", "index"} <= follow(cli, "remove", "--store", "sets.zarr", "--", "-3 #'")
    assert len(dpmk.open_gram("sets.gram.zarr")) == len(dpmk.open_index("sets.index.zarr")) == 7
