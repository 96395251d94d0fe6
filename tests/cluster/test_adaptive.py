"""A cluster that sizes itself by its tasks grows for a job as it does for `client.map`."""

import time

import pytest
from distributed import Client, LocalCluster

import dpmk
from dpmk.cluster.connect import connect
from dpmk.cluster.window import run_tasks
from tests.cluster.jobs import assert_matrix, expected
from tests.cluster.processes import wait_until


@pytest.fixture
def adaptive():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_job_starts_on_a_cluster_that_has_shrunk_to_nothing(adaptive, store):
    adaptive.cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=1)
    assert_matrix(dpmk.compute_gram(store, client=adaptive, tile_size=8), expected())


def until_four_workers_have_come(_, item):
    from distributed import get_worker

    WORKERS.add(get_worker().address)
    time.sleep(0.3 if len(WORKERS) < 4 else 0)


WORKERS = set()


def test_a_backlog_brings_more_workers_and_leaves_no_task_behind(adaptive):
    adaptive.cluster.adapt(minimum=1, maximum=4, interval="50ms")
    with connect(adaptive) as cluster:
        assert len(list(run_tasks(cluster, until_four_workers_have_come, None, range(100)))) == 100
    assert len(WORKERS) == 4
    wait_until(lambda: not adaptive.cluster.scheduler.tasks)
