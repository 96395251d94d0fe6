import logging

import pytest

import dpmk
from tests.evaluate.stores import small_kernel, write_noisy_store


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluate")


@pytest.fixture(scope="session")
def store(folder):
    """90 sets in 3 classes. Each of 30 groups has 3 sets of one class."""
    groups = [f"g{i % 30}" for i in range(90)]
    return write_noisy_store(folder / "train.zarr", 90, groups=groups)


@pytest.fixture(scope="session")
def new_store(folder):
    return write_noisy_store(folder / "new.zarr", 40, seed=1)


@pytest.fixture(scope="session")
def gram(store):
    return dpmk.compute_gram(store, kernel=small_kernel(), tile_size=32)


@pytest.fixture(scope="session")
def rectangle(new_store, gram):
    return dpmk.compute_gram(new_store, against=gram)


@pytest.fixture(scope="session")
def top_five(store):
    return dpmk.compute_neighbours(store, kernel=small_kernel(), k=5)


@pytest.fixture
def notes(caplog, monkeypatch):
    """What dpmk logs, also after a command has taken over its logger."""
    monkeypatch.setattr(logging.getLogger("dpmk"), "propagate", True)
    caplog.set_level(logging.INFO, "dpmk")
    return caplog
