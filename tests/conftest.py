import json
import logging
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from dpmk.cli.app import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest_plugins = ["tests.s3"]


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs `dpmk` in this process, in an empty folder: `cli("info", path, "--json").json`."""
    monkeypatch.chdir(tmp_path)
    for name in ("handlers", "propagate"):  # so that they are restored after `main` sets them
        monkeypatch.setattr(
            logging.getLogger("dpmk"), name, getattr(logging.getLogger("dpmk"), name)
        )

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dpmk", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
