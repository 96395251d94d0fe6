"""Data moves one way, and the command starts without the heavy libraries."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import dpmk

PACKAGE = Path(dpmk.__file__).parent


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("pyramid", r"dask|distributed|zarr|dpmk\.(storage|cluster|estimators)"),
        ("storage", r"distributed|sklearn|dpmk\.(cluster|estimators)"),
        *[
            (name, r"dpmk\.cli")
            for name in ("cluster", "estimators", "evaluate", "ingest", "search")
        ],
    ],
)
def test_a_layer_does_not_import_those_above_it(folder, forbidden):
    pattern = re.compile(rf"^\s*(from|import) ({forbidden})\b", re.MULTILINE)
    files = list((PACKAGE / folder).rglob("*.py"))
    assert files
    assert [file.name for file in files if pattern.search(file.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("module", "unwanted"), [("dpmk.cli.app", "numpy"), ("dpmk.api", "sklearn")]
)
def test_start_up_stays_light(module, unwanted):
    program = f"import sys, {module}; sys.exit({unwanted!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
