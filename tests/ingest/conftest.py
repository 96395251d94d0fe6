import itertools

import numpy as np
import pytest

from dpmk.ingest.api import ingest_files


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "my data #1 é"
    folder.mkdir()
    return folder


@pytest.fixture
def ingest(tmp_path):
    """Ingest into a new store, and return the result."""
    stores = (tmp_path / f"{number}.zarr" for number in itertools.count())
    return lambda sources, **options: ingest_files(sources, next(stores), **options)


@pytest.fixture
def read(ingest):
    """Ingest into a new store, and return each set's values by its id."""

    def read(sources, **options):
        store = ingest(sources, **options).store
        return {name: values.tolist() for name, values in zip(store.ids, store, strict=True)}

    return read


@pytest.fixture
def sets():
    """A long set, a square one and a short one."""
    random = np.random.default_rng(0)
    return [random.standard_normal((size, 4), np.float32) for size in (6, 4, 2)]
