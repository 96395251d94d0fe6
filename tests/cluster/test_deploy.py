"""The TLS recipe, run on loopback, and what the container recipes must never expose."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import dask
import psutil
import pytest
import yaml
from distributed import Security, rpc

from tests.cluster.jobs import GRAM, N_TILES, OUT, assert_matrix, assert_refused, expected

DEPLOY = Path(__file__).parents[2] / "deploy"
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


def make_certificates(folder):
    return subprocess.run([DEPLOY / "make-certificates", folder], capture_output=True, text=True)


def start(stack, *command):
    programs = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    process = subprocess.Popen(
        [DEPLOY / "with-tls", "our keys", *map(str, command)],
        env=os.environ | programs,
        stdout=subprocess.PIPE,
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


@needs_openssl
def test_the_tls_recipe_runs_the_job_and_admits_nobody_else(store, cli):
    assert make_certificates("our keys").returncode == make_certificates("other").returncode == 0
    shared = ("--scheduler-file", "scheduler.json")
    private = (*shared, "--protocol", "tls", "--host", "127.0.0.1")
    with ExitStack() as stack:
        scheduler = start(stack, "dask", "scheduler", *private, "--port", 0)
        worker = start(stack, "dask", "worker", *private, "--no-nanny", "--local-directory", "work")
        printed, _ = start(stack, "dpmk", *GRAM, *shared).communicate(timeout=300)
        assert json.loads(printed)["tiles_computed"] == N_TILES
        assert_matrix(OUT, expected())

        address = json.loads(Path("scheduler.json").read_text())["address"]
        assert address.startswith("tls://")
        assert asyncio.run(ask_identity(address, "our keys"))["type"] == "Scheduler"
        with dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
            assert_refused(cli(*GRAM, "--scheduler", address), "certificates")
            assert_refused(cli(*GRAM, "--scheduler", address.replace("tls", "tcp")), "scheduler")
            with pytest.raises(OSError):
                asyncio.run(ask_identity(address, "other"))
        for server in (scheduler, worker):
            assert_serves_no_pages(server)


async def ask_identity(address, keys):
    security = Security(
        tls_ca_file="our keys/ca.pem",
        tls_client_cert=f"{keys}/cert.pem",
        tls_client_key=f"{keys}/key.pem",
    )
    async with rpc(address, connection_args=security.get_connection_args("client")) as scheduler:
        return await scheduler.identity()


def assert_serves_no_pages(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for socket in psutil.Process(server.pid).net_connections("inet"):
        if socket.status == psutil.CONN_LISTEN:
            assert socket.laddr.ip == "127.0.0.1"
            with pytest.raises((urllib.error.URLError, ConnectionError)):
                opener.open(f"http://127.0.0.1:{socket.laddr.port}/health")


@needs_openssl
def test_certificates_are_private_and_never_replaced(tmp_path):
    folder = tmp_path / "keys"
    assert make_certificates(folder).returncode == 0
    key = (folder / "key.pem").read_bytes()
    assert sorted(os.listdir(folder)) == ["ca.pem", "cert.pem", "key.pem"]
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
    assert "left alone" in make_certificates(folder).stderr
    assert (folder / "key.pem").read_bytes() == key


def test_nothing_starts_without_certificates(tmp_path):
    command = [DEPLOY / "with-tls", tmp_path, "touch", tmp_path / "started"]
    assert "make-certificates" in subprocess.run(command, capture_output=True, text=True).stderr
    assert not (tmp_path / "started").exists()


def test_containers_start_through_tls_and_publish_nothing():
    assert 'ENTRYPOINT ["with-tls", "/tls"]' in (DEPLOY / "Dockerfile").read_text()
    for service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values():
        assert not service.keys() & {"entrypoint", "ports", "network_mode"}

    job = yaml.safe_load((DEPLOY / "kubernetes.yaml").read_text())["spec"]
    cluster = job["cluster"]["spec"]
    assert cluster["scheduler"]["service"]["type"] == "ClusterIP"
    for pod in (job["job"], cluster["scheduler"], cluster["worker"]):
        (container,) = pod["spec"]["containers"]
        assert "command" not in container  # which would replace the image's entry point
        assert "/tls" in [mount["mountPath"] for mount in container["volumeMounts"]]
