"""Data moves one way, and the command starts without the heavy libraries."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import dpmk

PACKAGE = Path(dpmk.__file__).parent


def test_no_files_import_each_other():
    """The order of the packages is import-linter's to hold; see pyproject.toml."""
    graph = grimp.build_graph("dpmk", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert sum(map(len, imports.values())) > len(imports)
    graphlib.TopologicalSorter(imports).prepare()


def test_only_the_command_line_knows_a_flag():
    found = [
        f"{file.name}: {node.value}"
        for file in PACKAGE.rglob("*.py")
        if file.parent.name != "cli"
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and re.search(r"(?<![\w-])--[a-z]", str(node.value))
    ]
    assert found == []


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("dpmk.cli.app", "numpy"),
        ("dpmk.cluster.gram.api", "sklearn"),
        ("dpmk.evaluate.svm.validation", "distributed"),
    ],
)
def test_start_up_stays_light(module, unwanted):
    program = f"import sys, {module}; sys.exit({unwanted!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
