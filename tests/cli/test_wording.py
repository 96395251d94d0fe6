import ast
import re
import shlex
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import typer

import dpmk
from dpmk.cli.app import app
from dpmk.cli.wording import in_flags
from dpmk.ingest.options import Options
from dpmk.pyramid.grids.kinds import parameters_class

PROGRAM = typer.main.get_command(app)
FLAGS = {
    name: {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
    for name, command in PROGRAM.commands.items()
}
ARRAYS_OF_A_STORE = {"`features`", "`offsets`"}
MET_ONLY_IN_PYTHON = {"`client`", "`grids_`", "`dtype`", "`n_jobs`", "`random_state=0`"}


def strings_below(node):
    """Every string but the docstrings. An f-string gets a 0 for each of its values."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "0" for part in node.values)
    for child in ast.iter_child_nodes(node):
        yield from strings_below(child)


def names_in_messages():
    """Each `name` or `name=value`, with the characters that touch it."""
    files = [f for f in Path(dpmk.__file__).parent.rglob("*.py") if f.name != "wording.py"]
    texts = [text for file in files for text in strings_below(ast.parse(file.read_text("utf-8")))]
    named = re.compile(r"(\S?)(`[A-Za-z][^`]*`)([^\s0]?)")
    return {found for text in texts for found in named.findall(text)}


def is_real(words):
    if words[0] == "dpmk":
        return words[1] in FLAGS and FLAGS[words[1]] >= set(words[2:])
    return any(words[0] in flags for flags in FLAGS.values())


def test_every_name_in_a_message_becomes_a_real_flag_or_command():
    found = names_in_messages()
    assert len(found) > 50
    wrong = []
    for before, name, after in found:
        alone = in_flags(name, PROGRAM)
        is_reworded = in_flags(before + name + after, PROGRAM) == before + alone + after
        if not (is_reworded and is_real(shlex.split(alone.strip("`")))):
            wrong.append(name)
    assert set(wrong) <= ARRAYS_OF_A_STORE | MET_ONLY_IN_PYTHON


@pytest.mark.parametrize(
    "options", [Options, *map(parameters_class, ("dapmk", "pmk", "vocabulary"))]
)
def test_every_option_that_a_message_may_fill_in_has_a_flag(options):
    flags = FLAGS["ingest" if options is Options else "gram"]
    internal = {"reused", "is_only_file", "has_label_table", "encoder_version"}
    for name in {field.name for field in fields(options)} - internal:
        assert in_flags(f"`{name}`", PROGRAM) in flags


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("Give `overwrite=True`, or `header=False`.", "Give --overwrite, or --no-header."),
        ("`n_bits=0` (`n_pyramids`, `k`)", "--bits 0 (--projections, --top-k)"),
        ("`label_column=''`", "--label-column ''"),
        ("`like='my a`out`c.zarr'`", "--like 'my a`out`c.zarr'"),
        (r"`like='C:\\sets'`", r"--like 'C:\sets'"),
        ("Run `compute_gram`.", "Run `dpmk gram`."),
    ],
)
def test_names_and_values_are_spelled_for_a_shell(python, shell):
    assert in_flags(python, PROGRAM) == shell


@pytest.mark.parametrize(
    "text", ["a`b`c", "a`out`c", "set '`out`'", "/data/`seed`/1.npy", "my `seed`.npy", "a `b` c"]
)
def test_a_users_backticks_stay(text):
    assert in_flags(text, PROGRAM) == text


def test_a_file_with_backticks_is_named_as_it_is_and_gets_its_cure(cli):
    np.savez("a`out`c.npz", **{"x`key`y": np.ones((2, 2), complex), "z": np.ones((2, 2))})
    error = cli("ingest", "a`out`c.npz", "--store", "s.zarr").err
    assert "a`out`c.npz: set 'x`key`y'" in error
    assert "give --skip-bad." in error
