"""Finding a cluster, checking its machines, and keeping the local one private."""

import ipaddress
import json
import os
import sys
import sysconfig
import tempfile
import threading
import urllib.error
import urllib.request
from functools import partial
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client

import dpmk
from dpmk.cluster import preflight
from dpmk.cluster.connect import connect
from dpmk.cluster.window import broadcast, run_tasks
from tests.cluster.jobs import (
    GRAM,
    N_TILES,
    OUT,
    SETS,
    assert_matrix,
    assert_refused,
    expected,
    tiles,
)
from tests.cluster.processes import Hold


def with_other_source():
    preflight.__file__ = str(Path(tempfile.mkdtemp(dir=".")) / "cluster" / "preflight.py")
    preflight.code_identity.cache_clear()


def with_other_python():
    sysconfig.get_python_version = lambda: "3.99"
    preflight.code_identity.cache_clear()


def without_dpmk():
    sys.modules["dpmk.cluster.preflight"] = None


def with_features_in_memory(sets):
    dpmk.write_store("memory://features.zarr", sets)


def test_every_way_of_naming_a_scheduler_runs_on_its_workers(machines, cli):
    machines.scheduler()
    worker = machines.worker()
    address = json.loads(machines.scheduler_file.read_text())["address"]

    assert cli(*GRAM, "--out", "by-address", "--scheduler", address).code == 0
    with dask.config.set({"scheduler-address": address}):
        assert cli(*GRAM, "--out", "by-configuration").code == 0
    with Client(address) as client:
        dpmk.compute_gram("features.zarr", "by-active-client")
        dpmk.compute_gram("features.zarr", "by-given-client", client=client)
        assert client.submit(abs, -1).result() == 1  # it is still the caller's to use
    for name in ("by-address", "by-configuration", "by-active-client", "by-given-client"):
        assert worker.writes(f"/{name}/gram/c/")
        assert_matrix(name, expected())


def test_a_job_waits_for_its_scheduler_file_and_for_enough_workers(machines):
    client = machines.client(*GRAM, *machines.flags, "--wait-for-workers", 2)
    client.wait_until(lambda: "for the scheduler file" in client.read("err"))
    machines.scheduler()
    machines.worker()
    client.wait_until(lambda: "2 worker(s) to join; a batch queue" in client.read("err"))
    assert not Path(OUT).exists()
    machines.worker()

    assert tiles(client.outcome()) == (N_TILES, 0)
    assert_matrix(OUT, expected())


def test_a_place_that_was_filled_during_the_wait_is_left_alone(machines):
    machines.scheduler()
    client = machines.client(*GRAM, *machines.flags)
    client.wait_until(lambda: "to join" in client.read("err"))
    dpmk.write_store(OUT, SETS[:2])
    machines.worker()
    assert_refused(client.outcome(), "left alone")
    assert len(dpmk.open_store(OUT)) == 2


def test_waiting_has_a_limit(machines, cli):
    impatient = (*GRAM, *machines.flags, "--wait-timeout", 0)
    assert_refused(cli(*impatient), "scheduler file", "--wait-timeout")
    machines.scheduler()
    assert_refused(cli(*impatient), "1 worker(s)", "--wait-timeout")
    assert not Path(OUT).exists()


def test_a_scheduler_that_is_gone_is_reported(machines, cli):
    machines.scheduler().kill()
    with dask.config.set({"distributed.comm.timeouts.connect": "0.1s"}):
        assert_refused(cli(*GRAM, *machines.flags), "Cannot reach the scheduler")


@pytest.mark.parametrize("address", ["127.0.0.1", "nonsense://127.0.0.1:1", "tcp://127.0.0.1:x"])
def test_a_malformed_address_is_reported(store, cli, address):
    assert_refused(cli(*GRAM, "--scheduler", address), "scheduler")


def test_a_client_of_the_wrong_type_does_not_run_locally(store):
    with pytest.raises(dpmk.InputError, match="ClusterSettings"):
        dpmk.compute_gram(store, client="tcp://127.0.0.1:8786")


@pytest.mark.parametrize(
    ("prepare", "complaint"),
    [
        (with_other_source, "runs dpmk"),
        (with_other_python, "on Python 3.99, not"),
        (without_dpmk, "cannot run this"),
    ],
)
def test_machines_with_other_code_are_named(machines, cli, prepare, complaint):
    scheduler = machines.scheduler(prepare)
    assert_refused(cli(*GRAM, *machines.flags), "The scheduler", complaint)
    scheduler.kill()
    machines.scheduler()
    machines.worker(prepare=prepare)
    assert_refused(cli(*GRAM, *machines.flags), "Worker tcp://127.0.0.1:", complaint)
    assert not Path(OUT).exists()


def test_a_late_worker_with_other_code_writes_nothing(machines):
    machines.scheduler()
    first = machines.worker(Hold("/gram/c/"))
    client = machines.client(*GRAM, *machines.flags)
    first.held()
    psutil.Process(client.pid).suspend()  # so that it cannot check the newcomer in time
    late = machines.worker(prepare=with_other_source)
    first.kill()
    with Client(scheduler_file=str(machines.scheduler_file), set_as_default=False) as onlooker:
        late.wait_until(lambda: any("write_tile" in key for key in onlooker.who_has()))
    psutil.Process(client.pid).resume()

    assert_refused(client.outcome(), "runs dpmk")
    assert late.writes("/gram/c/") == []


def test_workers_that_see_other_stores_are_named(machines):
    """Each process has its own memory://, as each machine has its own disk."""
    ours = partial(with_features_in_memory, SETS)
    in_memory = ("gram", "--store", "memory://features.zarr", "--out", OUT, *machines.flags)
    machines.scheduler()
    worker = machines.worker()
    assert_refused(machines.client(*in_memory, prepare=ours).outcome(), "Worker", "cannot open")
    unshared = machines.client(*GRAM, "--out", "memory://out", *machines.flags)
    assert_refused(unshared.outcome(), "Worker", "does not share the output")
    worker.kill()

    machines.worker(prepare=partial(with_features_in_memory, [s + 1 for s in SETS]))
    assert_refused(machines.client(*in_memory, prepare=ours).outcome(), "sees other features")
    assert not Path(OUT).exists()


def test_a_job_too_large_for_a_worker_is_refused_before_it_starts(machines, cli):
    dpmk.write_store("large.zarr", [SETS[0].repeat(20_000 // len(SETS[0]), axis=0)] * 2)
    machines.scheduler()
    machines.worker(memory_limit="4MB")
    outcome = cli("gram", "--store", "large.zarr", *machines.flags)
    assert_refused(outcome, "workers have 4.0 MB", "--max-features")
    assert not Path("large.gram.zarr").exists()


class GathersLocks:
    def __setstate__(self, state):
        self.lock = threading.Lock()

    def __getstate__(self):
        return {"kept": True, **vars(self)}


def process_of(shared, item):
    with shared.lock:
        return os.getpid()


def test_a_broadcast_reaches_every_worker_whatever_it_has_gathered(machines):
    machines.scheduler()
    workers = {machines.worker().pid, machines.worker().pid}
    with connect(dpmk.ClusterSettings(scheduler_file=machines.scheduler_file)) as cluster:
        shared = broadcast(cluster, GathersLocks())
        results = dict(run_tasks(cluster, process_of, shared, range(20), range(20, 40)))
    assert sorted(results) == list(range(40))
    assert set(results.values()) == workers


def test_tasks_are_fed_in_a_window():
    taken = []

    def take(item):
        taken.append(item)
        return item

    with connect(dpmk.ClusterSettings(workers=2)) as cluster:
        results = run_tasks(cluster, lambda _, item: -item, None, range(1, 41), prepare=take)
        ahead = [len(taken) - n_done for n_done, _ in enumerate(results)]
    assert len(ahead) == 40
    assert max(ahead) <= 6


def test_a_task_without_memory_gives_a_clear_error():
    with connect() as cluster, pytest.raises(dpmk.ClusterError, match="out of memory"):
        list(run_tasks(cluster, lambda _, size: bytearray(size), None, [2**62]))


def test_the_local_cluster_serves_nothing_and_only_on_loopback(machines):
    client = machines.client(*GRAM, trap=Hold("/gram/c/")).held()
    sockets = psutil.Process(client.pid).net_connections("inet")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for socket in sockets:
        assert ipaddress.ip_address(socket.laddr.ip).is_loopback
        for route in ("health", "metrics", "json/identity.json", "api/v1/retire_workers"):
            with pytest.raises(urllib.error.HTTPError, match="404"):  # not Dask's own protocol
                opener.open(f"http://127.0.0.1:{socket.laddr.port}/{route}")
    assert client.release().outcome().code == 0


def test_a_local_run_works_where_dask_is_set_to_require_tls(store, cli):
    with dask.config.set({"distributed.comm.require-encryption": True}):
        assert tiles(cli(*GRAM)) == (N_TILES, 0)
