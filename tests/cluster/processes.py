"""Real clients, schedulers and workers, which can be killed or held at a chosen write.

They are forked from a server that has imported this module, and so start at once.
"""

import asyncio
import itertools
import multiprocessing
import os
import re
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from distributed import Scheduler, Worker

import dpmk.cluster.gram.api  # noqa: F401
from dpmk.cli.app import main
from dpmk.cluster.preflight import code_identity
from dpmk.storage.files.location import Location
from tests.cluster.jobs import expected
from tests.conftest import Outcome

PATIENCE = 120
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([__name__])
_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

# Once, and not in every process: the digest of the source, and the compiled routines.
code_identity()
expected()


def wait_until(is_ready):
    deadline = time.monotonic() + PATIENCE
    while not is_ready():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


@dataclass
class Kill:
    """SIGKILL, just before the nth write or rename whose target matches."""

    pattern: str
    nth: int = 1

    def spring(self, folder):
        os.kill(os.getpid(), signal.SIGKILL)


class Hold(Kill):
    """Stop there instead, until the process is released."""

    def spring(self, folder):
        (folder / "held").touch()
        wait_until((folder / "released").exists)


def _watch_writes(folder, trap):
    matches = itertools.count(1)

    def watch(owner, name, target_of):
        original = getattr(owner, name)

        def watched(*arguments):
            target = str(target_of(arguments))
            if trap and re.search(trap.pattern, target) and next(matches) == trap.nth:
                trap.spring(folder)
            result = original(*arguments)
            with (folder / "writes").open("a") as log:
                print(target, file=log)
            return result

        setattr(owner, name, watched)

    watch(Location, "write", lambda arguments: arguments[0])
    watch(Path, "rename", lambda arguments: arguments[1])


def _child(folder, environment, trap, prepare, target, arguments):
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_APPEND), descriptor)
    _watch_writes(folder, trap)
    if prepare:
        prepare()
    target(*arguments)


def _command(*arguments):
    sys.argv = ["dpmk", *map(str, arguments)]
    main()


def _serve(kind, options):
    async def serve():
        async with kind(**_LOOPBACK, **options) as server:
            print("ready", flush=True)
            await server.finished()

    asyncio.run(serve())


class Process:
    def __init__(self, folder, target, arguments, trap, prepare):
        self._folder = folder
        for name in ("out", "err", "writes"):
            (folder / name).touch()
        everything = folder, dict(os.environ), trap, prepare, target, arguments
        self._process = FORKS.Process(target=_child, args=everything)
        self._process.start()
        self.pid = self._process.pid

    def read(self, name):
        return (self._folder / name).read_text()

    def writes(self, pattern):
        """The targets of its finished writes that match."""
        return [line for line in self.read("writes").splitlines() if re.search(pattern, line)]

    def wait_until(self, is_ready):
        wait_until(lambda: not self._process.is_alive() or is_ready())
        assert is_ready(), self.read("err")
        return self

    def held(self):
        return self.wait_until((self._folder / "held").exists)

    def ready(self):
        return self.wait_until(lambda: "ready" in self.read("out"))

    def release(self):
        (self._folder / "released").touch()
        return self

    def outcome(self):
        self._process.join(PATIENCE)
        assert self._process.exitcode is not None, self.read("err")
        return Outcome(self._process.exitcode, self.read("out"), self.read("err"))

    def was_killed(self):
        return self.outcome().code == -signal.SIGKILL

    def kill(self):
        self._process.kill()
        self._process.join()


class Machines:
    """Starts processes, and ends them all on `close`."""

    def __init__(self, make_folder):
        self._make_folder, self._started = make_folder, []
        self.scheduler_file = make_folder() / "scheduler.json"
        self.flags = ("--scheduler-file", self.scheduler_file)

    def client(self, *arguments, trap=None, prepare=None):
        return self._start(_command, arguments, trap, prepare)

    def scheduler(self, prepare=None):
        options = {"scheduler_file": str(self.scheduler_file), "port": 0, "dashboard": False}
        return self._start(_serve, (Scheduler, options), None, prepare).ready()

    def worker(self, trap=None, prepare=None, **options):
        options |= {"scheduler_file": str(self.scheduler_file), "nthreads": 1}
        options["local_directory"] = str(self.scheduler_file.parent)
        return self._start(_serve, (Worker, options), trap, prepare).ready()

    def _start(self, *what):
        self._started.append(Process(self._make_folder(), *what))
        return self._started[-1]

    def close(self):
        for process in self._started:
            process.kill()
