"""The cache of compiled code never gives the code of another source, signature or CPU."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.samples import flip_a_bit

SOURCE = """
from dpmk.pyramid.native.jit import compiled

@compiled
def scale(number):
    return {} * number
"""


@pytest.fixture
def routine(tmp_path, monkeypatch):
    """Loads the routine afresh, as a new process would."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def load(factor=2):
        (tmp_path / "scaling.py").write_text(SOURCE.format(factor))
        spec = importlib.util.spec_from_file_location("scaling", tmp_path / "scaling.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "scaling", module)
        spec.loader.exec_module(module)
        return module.scale

    return load


@pytest.mark.parametrize("spoil", [flip_a_bit, lambda file: file.write_bytes(b"")])
def test_spoiled_code_is_made_again(routine, tmp_path, spoil):
    assert routine()(1) == 2
    (file,) = tmp_path.rglob("*.code")
    spoil(file)
    assert routine()(2) == 4
    mended = routine()
    assert mended(3) == 6
    assert mended.stats.cache_hits


def test_a_failed_write_after_a_change_does_not_bring_back_the_old_code(routine, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    assert routine(2)(5) == 10
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fail)
        assert routine(3)(5) == 15
    assert routine(3)(5) == 15


def test_cold_rivals_with_other_types_each_leave_their_own_code(routine, tmp_path):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda call, value: call(value), [routine(), routine()], [1, 0.5]))
    warm = routine()
    assert (warm(3), warm(0.25), len(warm.stats.cache_hits)) == (6, 0.5, 2)

    one, other = tmp_path.rglob("*.code")
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0])
    one.write_bytes(contents[1])
    swapped = routine()
    assert (swapped(3), swapped(0.25), len(swapped.stats.cache_hits)) == (6, 0.5, 0)
