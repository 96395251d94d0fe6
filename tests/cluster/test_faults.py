"""Processes die, disks fill and runs collide. Each ends in the same matrix, or a clear error."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from distributed import Client

import dpmk
from tests.cluster.jobs import (
    GRAM,
    MORE_SETS,
    N_CHUNKS_A_SIDE,
    N_TILES,
    OUT,
    SETS,
    assert_matrix,
    assert_neighbours,
    assert_refused,
    expected,
    tiles,
)
from tests.cluster.processes import Hold, Kill, wait_until

ALONE = (*GRAM, "--workers", 1)  # with one thread, tiles finish one at a time
SIGNATURES, CHUNK, TILE_DONE = r"/signatures/.*/zarr.json", r"/gram/c/", r"/progress/done-"
HEADER = r"gram\.zarr/zarr.json"


def tiles_done(*processes):
    return Counter(tile for process in processes for tile in process.writes(TILE_DONE))


@pytest.mark.parametrize("trap", [Kill(SIGNATURES), Kill(CHUNK, 2)], ids=["signatures", "tiles"])
def test_a_killed_worker_costs_no_finished_tile(machines, cli, trap):
    machines.scheduler()
    doomed = machines.worker(trap)
    client = machines.client(*GRAM, *machines.flags)
    assert doomed.was_killed()
    successor = machines.worker()

    assert tiles(client.outcome()) == (N_TILES, 0)
    assert_matrix(OUT, expected())
    done = tiles_done(doomed, successor)
    assert len(done) == N_TILES
    assert done.total() - N_TILES <= 1  # the one whose report may have died with the worker


def test_the_survivor_takes_over_from_a_killed_worker(machines, cli):
    machines.scheduler()
    workers = machines.worker(Hold(CHUNK)), machines.worker(Hold(CHUNK))
    client = machines.client(*GRAM, *machines.flags, "--wait-for-workers", 2)
    doomed, survivor = (worker.held() for worker in workers)
    doomed.kill()
    survivor.release()

    assert tiles(client.outcome()) == (N_TILES, 0)
    assert tiles_done(survivor).total() == N_TILES
    assert_matrix(OUT, expected())


def test_top_k_outlives_a_killed_worker(machines):
    machines.scheduler()
    doomed = machines.worker()
    client = machines.client(*GRAM, *machines.flags, "--top-k", 4, trap=Hold(TILE_DONE)).held()
    doomed.kill()
    machines.worker()

    assert tiles(client.release().outcome()) == (N_TILES, 0)
    assert_neighbours("features.top4.zarr", expected(), 4)


def test_a_late_worker_shares_the_tiles(machines):
    machines.scheduler()
    first = machines.worker(Hold(CHUNK, 2))
    client = machines.client(*GRAM, *machines.flags)
    first.held()
    late = machines.worker()
    late.wait_until(lambda: late.writes(TILE_DONE))
    first.release()

    assert tiles(client.outcome()) == (N_TILES, 0)
    assert tiles_done(first, late).total() == N_TILES
    assert_matrix(OUT, expected())


def test_a_job_that_loses_all_workers_gives_up_and_resumes(machines, cli):
    machines.scheduler()
    machines.worker(Kill(TILE_DONE, 5))
    assert_refused(cli(*GRAM, *machines.flags, "--wait-timeout", 0), "--wait-timeout")
    assert tiles(cli(*GRAM)) == (N_TILES - 4, 4)
    assert_matrix(OUT, expected())


def test_a_job_that_loses_its_scheduler_says_so_and_resumes(machines, cli):
    scheduler = machines.scheduler()
    worker = machines.worker(Hold(TILE_DONE, 3))
    client = machines.client(*GRAM, *machines.flags)
    worker.held()
    scheduler.kill()

    assert_refused(client.outcome(), "scheduler", "resume")
    worker.kill()
    assert tiles(cli(*GRAM)) == (N_TILES - 2, 2)
    assert_matrix(OUT, expected())


@pytest.mark.parametrize(
    ("trap", "n_signed", "n_tiles"),
    [
        (Kill(r"-writer$"), 0, 0),
        (Kill(SIGNATURES, 3), 16, 0),
        (Kill(r"/plans/0/"), 36, 0),
        (Kill(r"/gram/zarr.json"), 36, 0),
        (Kill(TILE_DONE, 7), 36, 6),
        (Kill(r"/ids/zarr.json"), 36, N_TILES),
        (Kill(HEADER, 3), 36, N_TILES),
    ],
    ids=["start", "signatures", "claim", "claimed", "tiles", "ids", "commit"],
)
def test_a_killed_client_resumes_where_it_was(machines, cli, trap, n_signed, n_tiles):
    assert machines.client(*ALONE, trap=trap).was_killed()
    with pytest.raises(dpmk.StoreError, match="unfinished"):
        dpmk.open_gram(OUT)
    facts = cli("info", OUT, "--json").json
    assert facts["state"] == "unfinished"
    assert (facts["progress"] > 0, facts["progress"] == 1) == (n_tiles > 0, n_tiles == N_TILES)

    again = cli(*GRAM)
    assert tiles(again) == (N_TILES - n_tiles, n_tiles)
    assert again.json["signatures_computed"] == len(SETS) - n_signed
    assert_matrix(OUT, expected())


def test_a_killed_top_k_resumes_from_its_checkpoint(machines, cli):
    assert machines.client(*ALONE, "--top-k", 4, trap=Kill(TILE_DONE, 2)).was_killed()
    with pytest.raises(dpmk.StoreError, match="unfinished"):
        dpmk.open_neighbours("features.top4.zarr")
    computed, reused = tiles(cli(*GRAM, "--top-k", 4))
    assert (computed, reused) == (N_TILES - 1, 1)
    assert_neighbours("features.top4.zarr", expected(), 4)


@pytest.mark.parametrize(("trap", "n_left"), [(Kill(TILE_DONE, 4), 8), (Kill(HEADER), 0)])
def test_the_old_matrix_outlives_a_killed_growth(machines, cli, store, out, trap, n_left):
    dpmk.write_store(store, MORE_SETS, append=True)
    assert machines.client(*ALONE, trap=trap).was_killed()
    assert_matrix(out, expected())
    assert len(dpmk.open_gram(out).ids) == len(SETS)
    assert cli("info", out, "--json").json["state"] == "growing from 36 sets"

    assert cli(*GRAM).json["tiles_computed"] == n_left
    assert_matrix(out, expected(SETS + MORE_SETS))


@pytest.mark.parametrize(("trap", "n_kept"), [(Kill(TILE_DONE, 4), 3), (Kill(HEADER), N_TILES)])
def test_the_old_matrix_outlives_a_killed_overwrite(machines, cli, out, trap, n_kept):
    assert machines.client(*ALONE, "--seed", 1, "--overwrite", trap=trap).was_killed()
    assert_matrix(out, expected())
    assert cli("info", out, "--json").json["replacement_unfinished"]

    assert tiles(cli(*GRAM, "--seed", 1, "--overwrite")) == (N_TILES - n_kept, n_kept)
    assert_matrix(out, expected(seed=1))
    assert sorted(os.listdir()) == [OUT, "features.zarr"]


def test_an_overwrite_killed_while_its_arrays_move_loses_nothing(machines, cli, out):
    trap = Kill(r"/features.gram.zarr/gram$")
    assert machines.client(*ALONE, "--seed", 1, "--overwrite", trap=trap).was_killed()
    assert_matrix(out, expected(seed=1))
    assert tiles(cli(*GRAM, "--seed", 1)) == (0, N_TILES)
    assert_matrix(out, expected(seed=1))


def test_the_second_of_two_equal_runs_waits_and_reuses_the_work(machines):
    first = machines.client(*ALONE, trap=Hold(TILE_DONE, 5)).held()
    second = machines.client(*ALONE)
    second.wait_until(lambda: "Waiting for another run" in second.read("err"))
    assert tiles(first.release().outcome()) == (N_TILES, 0)
    assert tiles(second.outcome()) == (0, N_TILES)
    assert_matrix(OUT, expected())


@pytest.mark.parametrize(
    ("trap", "rival", "message"),
    [
        (Hold(CHUNK, 3), (*GRAM, "--seed", 1), "--seed was 0 and is now 1"),
        (Hold(CHUNK, 3), (*GRAM, "--overwrite"), "Another job is writing"),
        (Hold(SIGNATURES), (*GRAM, "--seed", 1), "Another job is writing"),
        (Hold(SIGNATURES), ("index", *GRAM[1:3], "--out", OUT), "holds a gram store"),
    ],
)
def test_a_different_run_is_turned_away_from_a_running_one(machines, cli, trap, rival, message):
    first = machines.client(*ALONE, trap=trap).held()
    assert_refused(cli(*rival), message)
    assert tiles(first.release().outcome()) == (N_TILES, 0)
    assert_matrix(OUT, expected())


@pytest.mark.parametrize("rival", ["overwrites", "grows"])
def test_a_chunk_from_a_worker_that_outlived_its_run_is_never_read(machines, cli, store, rival):
    last = N_CHUNKS_A_SIDE - 1
    machines.scheduler()
    orphan = machines.worker(Hold(f"{CHUNK}{last}/{last}"))
    client = machines.client(*GRAM, *machines.flags)
    orphan.held()
    client.kill()
    if rival == "grows":
        dpmk.write_store(store, MORE_SETS, append=True)
        flags, matrix = (), expected(SETS + MORE_SETS)
    else:
        flags, matrix = ("--seed", 1), expected(seed=1)
    assert cli(*GRAM, *flags, *["--overwrite"] * (rival == "overwrites")).code == 0

    orphan.release().wait_until(lambda: orphan.writes("/damaged-"))
    with pytest.raises(dpmk.DamagedError):
        dpmk.open_gram(OUT)
    assert cli(*GRAM, *flags).json["tiles_computed"] == 1
    assert_matrix(OUT, matrix)


def test_ctrl_c_stops_the_clusters_tasks(machines, cli):
    machines.scheduler()
    worker = machines.worker(Hold(TILE_DONE, 3))
    client = machines.client(*GRAM, *machines.flags)
    worker.held()
    os.kill(client.pid, signal.SIGINT)

    stopped = client.outcome()
    assert stopped.code == 130
    assert "again to resume" in stopped.err
    assert "Traceback" not in stopped.err
    with Client(scheduler_file=str(machines.scheduler_file), set_as_default=False) as onlooker:
        wait_until(lambda: not any(onlooker.processing().values()))
        worker.release()
        onlooker.submit(int).result()  # queued behind anything that the worker still had
    assert tiles_done(worker).total() == 3
    assert tiles(cli(*GRAM)) == (N_TILES - 3, 3)
    assert_matrix(OUT, expected())


def test_ctrl_c_stops_a_local_run(machines, cli):
    client = machines.client(*ALONE, trap=Hold(TILE_DONE, 3)).held()
    os.kill(client.pid, signal.SIGINT)
    client.wait_until(lambda: "again to resume" in client.read("err") or client.release() is None)

    stopped = client.outcome()
    assert stopped.code == 130
    assert "Traceback" not in stopped.err
    n_done = tiles_done(client).total()
    assert 3 <= n_done < N_TILES
    assert tiles(cli(*GRAM)) == (N_TILES - n_done, n_done)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_a_worker_that_can_no_longer_write_ends_the_job_clearly(machines, cli):
    machines.scheduler()
    worker = machines.worker(Hold(CHUNK, 4))
    client = machines.client(*GRAM, *machines.flags)
    n_done = tiles_done(worker.held()).total()
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (100, 100))
    worker.release()

    assert_refused(client.outcome(), "Cannot write", "/gram/c/")
    assert not list(Path(OUT).rglob(".dpmk-draft-*"))
    assert tiles(cli(*GRAM)) == (N_TILES - n_done, n_done)
    assert_matrix(OUT, expected())


_ON_A_SMALL_DISK = """
import contextlib, json, os, shutil, dpmk

def fill(spare=0):
    with open("disk/filler", "wb", buffering=0) as file, contextlib.suppress(OSError):
        file.write(bytes(shutil.disk_usage("disk").free - spare))

def fill_in_the_tile_stage(stage, done, total):
    if (stage, done) == ("tiles", 3):
        fill()

def attempt(**options):
    try:
        alone = dpmk.ClusterSettings(workers=1)
        return dpmk.compute_gram("features.zarr", "disk/gram", None, alone, tile_size=8, **options)
    except dpmk.StoreError as error:
        return str(error), os.listdir("disk"), os.remove("disk/filler")

fill(spare=4096)
refused = attempt()
cut_off = attempt(progress=fill_in_the_tile_stage)
n_done = sum(name.startswith("done") for name in os.listdir("disk/gram/progress"))
print(json.dumps([refused, cut_off, n_done, attempt().report.tiles_computed]))
shutil.copytree("disk/gram", "copy.zarr")
"""


def test_a_full_disk_is_refused_or_reported_and_then_resumed(store):
    os.mkdir("disk")
    mounting = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none disk && "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*mounting, "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    printed = subprocess.check_output([*mounting, sys.executable, "-c", _ON_A_SMALL_DISK])

    refused, cut_off, n_done, n_computed = json.loads(printed)
    assert "is free. Make room" in refused[0]
    assert refused[1] == ["filler"]
    assert "No space left on device" in cut_off[0]
    assert 3 <= n_done < N_TILES
    assert n_computed == N_TILES - n_done
    assert_matrix("copy.zarr", expected())
