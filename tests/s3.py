"""A real S3 server on loopback: SeaweedFS's `weed`, where it is installed."""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import fsspec
import pytest

ACCESS_KEY, SECRET_KEY = "dpmk-test-access-key", "dpmk-test-secret-key"
_SERVICES = ("master", "volume", "filer", "s3")


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    pid: int

    @property
    def environment(self):
        """All that a client may know, so that it looks nowhere else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def admit(self, patch):
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        for name, value in self.environment.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {})


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [open_socket.getsockname()[1] for open_socket in sockets]


def _command(folder, ports):
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    return [
        *("weed", f"-logdir={folder}", "server", "-s3", "-dir=.", "-s3.config=s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-master.peers=none"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]


def _wait_until_listening(process, port, log):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


@pytest.fixture(scope="session")
def _weed(tmp_path_factory):
    """The server's process, port and log, or None. It may not be listening yet."""
    if not shutil.which("weed"):
        yield None
        return
    folder = tmp_path_factory.mktemp("seaweedfs")
    names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # one volume, not seven
    with (folder / "log").open("w") as log:
        command = _command(folder, ports)
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    yield process, ports["s3.port"], folder / "log"
    process.kill()
    process.wait()
    for service in _SERVICES:
        port = ports[f"{service}.port.grpc"]
        Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)


@pytest.fixture(scope="session", autouse=True)
def _start_weed_early(request):
    """A new server holds up writes for a quarter of a minute, which other tests can fill."""
    if any("s3_server" in getattr(test, "fixturenames", ()) for test in request.session.items):
        request.getfixturevalue("_weed")


@pytest.fixture(scope="session")
def s3_server(_weed):
    pytest.importorskip("s3fs")
    if _weed is None:
        pytest.skip("there is no S3 server: put SeaweedFS's `weed` on PATH")
    process, port, log = _weed
    _wait_until_listening(process, port, log)
    server = S3Server(f"http://127.0.0.1:{port}", process.pid)
    with pytest.MonkeyPatch.context() as patch:
        server.admit(patch)
        fsspec.filesystem("s3", use_listings_cache=False).mkdir("tests")
    return server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The URL of an empty folder. This process and its children get the credentials."""
    s3_server.admit(monkeypatch)
    return f"s3://tests/{uuid.uuid4().hex}"
