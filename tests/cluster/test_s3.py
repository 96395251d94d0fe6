"""Every store in object storage, against a real server."""

import ipaddress
import pickle

import dask.array
import fsspec
import numpy as np
import psutil
import pytest

import dpmk
from dpmk.storage.files.location import Location
from tests.cluster.jobs import (
    GRAM,
    MORE_SETS,
    SETS,
    assert_matrix,
    assert_neighbours,
    assert_refused,
    expected,
    fitted,
    tiles,
)
from tests.cluster.processes import Kill
from tests.s3 import ACCESS_KEY, SECRET_KEY


def objects(url):
    files = fsspec.filesystem("s3", use_listings_cache=False)
    return {name: files.cat_file(name) for name in files.find(url)}


def test_the_server_listens_only_on_loopback(s3_server):
    sockets = psutil.Process(s3_server.pid).net_connections("inet")
    assert sockets
    assert all(ipaddress.ip_address(socket.laddr.ip).is_loopback for socket in sockets)


def test_a_job_on_workers_resumes_mends_and_grows_in_a_bucket(s3, machines, cli):
    dpmk.write_store(f"{s3}/features.zarr", SETS)
    out = f"{s3}/features.gram.zarr"
    command = ("gram", "--store", f"{s3}/features.zarr", "--tile-size", 16, "--json")
    others = machines.scheduler(), machines.worker(Kill("/progress/done-", 3))
    cut_off = cli(*command, *machines.flags, "--wait-timeout", 0)
    assert_refused(cut_off, "--wait-timeout")
    assert tiles(cli(*command)) == (4, 2)

    (Location(out) / "gram/c/0/1").remove()
    (Location(out) / "gram/c/2/2").write(b"rotten")
    assert len(dpmk.verify(out)) == 2
    assert tiles(cli(*command)) == (2, 4)
    assert_matrix(out, expected())

    dpmk.write_store(f"{s3}/features.zarr", MORE_SETS, append=True)
    assert tiles(cli(*command)) == (3, 3)
    plain = dask.array.from_zarr(out, component="gram").compute()
    np.testing.assert_array_equal(plain, expected(SETS + MORE_SETS))

    logs = cut_off.out + cut_off.err + "".join(process.read("err") for process in others)
    written = b"".join(objects(s3).values()) + logs.encode()
    assert ACCESS_KEY.encode() not in written
    assert SECRET_KEY.encode() not in written


def test_a_bucket_holds_neighbours_and_serves_a_run_against_them(s3, store):
    found = dpmk.compute_neighbours(store, f"{s3}/top.zarr", k=3)
    assert_neighbours(f"{s3}/top.zarr", expected(), 3)
    gram = dpmk.compute_gram(dpmk.write_store("new.zarr", MORE_SETS), against=found)
    assert_matrix(gram, fitted().transform(MORE_SETS).astype(np.float32))


def test_only_a_jobs_own_output_in_a_bucket_is_overwritten(s3, store, cli):
    (Location(s3) / "theirs/notes.txt").write(b"mine")
    dpmk.compute_gram(store, f"{s3}/gram.zarr")
    before = objects(s3)
    assert_refused(cli(*GRAM, "--out", f"{s3}/gram.zarr", "--seed", 1), "--overwrite")
    assert_refused(cli(*GRAM, "--out", f"{s3}/theirs", "--overwrite"), "left alone")
    assert objects(s3) == before
    assert cli(*GRAM, "--out", f"{s3}/gram.zarr", "--seed", 1, "--overwrite").code == 0
    plain = dask.array.from_zarr(f"{s3}/gram.zarr", component="gram").compute()
    np.testing.assert_array_equal(plain, expected(seed=1))


def test_bad_input_leaves_nothing_in_a_bucket(s3, out):
    store = dpmk.write_store("huge.zarr", [np.full((1, 6), 1e200)])
    with pytest.raises(dpmk.InputError, match="set 0"):
        dpmk.compute_gram(store, f"{s3}/gram.zarr", against=out)
    assert not any(objects(s3).values())  # the server may keep an empty folder


def test_wrong_credentials_and_missing_buckets_are_reported_without_secrets(
    s3, store, cli, monkeypatch
):
    assert_refused(cli("info", "s3://no-such-bucket/features.zarr"), "no-such-bucket")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": ACCESS_KEY, "secret": "a-wrong-secret"})
    outcome = cli(*GRAM, "--out", f"{s3}/gram.zarr")
    assert_refused(outcome, "Cannot", s3)
    assert "a-wrong-secret" not in outcome.err + outcome.out
    assert ACCESS_KEY not in outcome.err + outcome.out


def test_an_open_store_is_pickled_without_credentials(s3, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": ACCESS_KEY, "secret": SECRET_KEY})
    pickled = pickle.dumps(dpmk.write_store(f"{s3}/features.zarr", SETS[:2]))
    assert SECRET_KEY.encode() not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled)[1], SETS[1])
