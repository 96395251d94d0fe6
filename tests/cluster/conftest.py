import shutil
from pathlib import Path

import pytest

import dpmk
from tests.cluster.jobs import OUT, SETS, TILE


@pytest.fixture(scope="session")
def finished_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    store = dpmk.write_store(folder / "features.zarr", SETS)
    dpmk.compute_gram(store, tile_size=TILE)
    return folder


@pytest.fixture
def store(finished_job, tmp_path, monkeypatch):
    """features.zarr, in the current folder."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(finished_job / "features.zarr", tmp_path / "features.zarr")


@pytest.fixture
def out(finished_job, store):
    """Its finished matrix, beside it."""
    return shutil.copytree(finished_job / OUT, store.with_name(OUT))


@pytest.fixture(scope="session")
def fork_server():
    forkserver = pytest.importorskip("multiprocessing.forkserver")
    from tests.cluster import processes

    with pytest.MonkeyPatch.context() as patch:  # so that it finds what it is to preload
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
        forkserver.ensure_running()
    return processes


@pytest.fixture
def machines(fork_server, store, tmp_path_factory):
    machines = fork_server.Machines(lambda: tmp_path_factory.mktemp("process"))
    yield machines
    machines.close()
