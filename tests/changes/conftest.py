import numpy as np
import pytest

import dpmk
from tests.samples import clustered_sets


@pytest.fixture
def files(tmp_path, monkeypatch):
    """files/CLASS/pPATIENT-NUMBER.npy, ingested as s.zarr in the current folder."""
    monkeypatch.chdir(tmp_path)
    for number, features in enumerate(clustered_sets(24)):
        (folder := tmp_path / "files" / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"p{number % 6}-{number}.npy", features)
    dpmk.ingest_files("files", "s.zarr", group_pattern="^p.")
    return tmp_path / "files"
