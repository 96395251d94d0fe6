"""Getting a Dask client with workers: the user's own, a named scheduler, or a local cluster."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import dask
from dask.system import cpu_count
from distributed import Client, Future, Scheduler, SpecCluster, Worker, default_client

from dpmk.cluster.dask_internals import (
    MEMORY_LIMIT,
    close_quietly,
    facts_of_workers,
    keep_in_process_addresses_local,
    new_client,
    threads_of_workers,
)
from dpmk.cluster.preflight import Check, same_code
from dpmk.cluster.settings import ClusterSettings
from dpmk.errors import ClusterError, InputError
from dpmk.units import duration

log = logging.getLogger(__name__)

ClientLike: TypeAlias = Client | ClusterSettings | None
POLL_SECONDS = 0.2
_TASKS_THAT_SUMMON_A_WORKER = 10  # by Dask's defaults: half a second a task, and five a worker
_CURE = "Every machine needs the same dpmk and Python, and the same stores at the same paths."
_LOST_CONNECTION = (OSError, CancelledError)

_LOCAL_CONFIGURATION = {
    # Dask always starts HTTP servers. Without routes they serve nothing to other users.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Profilers take the GIL from the threads that work.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # The worker shares the caller's process, whose own memory must not pause it.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
}


class Cluster:
    """A client, and the patience that its user has with missing workers."""

    def __init__(self, client: Client, settings: ClusterSettings, is_local: bool) -> None:
        self.client = client
        self.settings = settings
        self.is_local = is_local
        self._passed: dict[Check, set[str]] = {} if is_local else {same_code(): set()}

    def threads(self) -> dict[str, int]:
        """Each worker's number of threads, by its address. Newcomers must pass the checks."""
        threads = self._ask(threads_of_workers)
        for check, passed in self._passed.items():
            if newcomers := sorted(threads.keys() - passed):
                with self.reaching_scheduler():
                    # On a thread, so that a slow disk does not silence the worker.
                    answers = self.client.run(
                        asyncio.to_thread, check, workers=newcomers, on_error="return"
                    )
                for worker, problem in answers.items():
                    if isinstance(problem, OSError):  # it left, or is leaving
                        threads.pop(worker, None)
                    elif problem:
                        raise _unfit(f"Worker {worker}", problem)
                    else:
                        passed.add(worker)
        return threads

    @contextmanager
    def requiring(self, *checks: Check) -> Iterator[None]:
        """Hold present and future workers to these checks. A local worker needs none."""
        self._passed.update({} if self.is_local else {check: set() for check in checks})
        try:
            self.threads()
            yield
        finally:
            for check in checks:
                self._passed.pop(check, None)

    def memory_per_thread(self) -> int:
        """The bytes that a thread of the poorest worker may use."""
        workers = self._ask(facts_of_workers)
        shares = [(w["memory_limit"] or MEMORY_LIMIT) // w["nthreads"] for w in workers]
        return min(shares, default=MEMORY_LIMIT)

    def wait_for_workers(self, count: int) -> None:
        if len(self.threads()) < count:
            with self.announcing("dpmk_start", _TASKS_THAT_SUMMON_A_WORKER * (count - 1) + 1):
                what = f"{count} worker(s) to join"
                _wait(lambda: len(self.threads()) >= count, what, self.settings)

    @contextmanager
    def announcing(self, name: str, count: int) -> Iterator[list[Future]]:
        """Show the scheduler tasks that are yet to be sent, since an adaptive cluster sizes itself
        by those that it sees. No worker can run these stand-ins. Drop one from the list to end it.
        """
        keys = [f"{name}-{uuid.uuid4().hex}" for _ in range(0 if self.is_local else count)]
        with self.reaching_scheduler():
            stand_ins = self.client.map(str, keys, key=keys, resources={"dpmk-never": 1})
        try:
            yield stand_ins
        finally:
            stand_ins.clear()

    @contextmanager
    def reaching_scheduler(self) -> Iterator[None]:
        """Dask's errors for a scheduler that has gone vary with the moment at which it went."""
        try:
            yield
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, _LOST_CONNECTION):
                raise
            raise ClusterError(
                "The scheduler has gone, or dropped the job. Run it again to resume."
            ) from error

    def _ask(self, question: Callable[[Client], Any]) -> Any:
        with self.reaching_scheduler():
            if self.client.status != "running":  # asking would take as long as Dask's timeout
                raise ConnectionError(self.client.status)
            return question(self.client)


def _unfit(who: str, problem: object) -> ClusterError:
    if isinstance(problem, Exception):  # the check itself could not be loaded or run
        problem = f"cannot run this dpmk ({problem})"
    return ClusterError(f"{who} {problem}. {_CURE}")


@contextmanager
def connect(client: ClientLike = None) -> Iterator[Cluster]:
    """A cluster whose workers have joined. What this starts, it also closes."""
    if not isinstance(client, ClientLike):  # it must not quietly run here instead
        raise InputError(
            f"`client` must be a Dask Client or dpmk.ClusterSettings, not {type(client).__name__}."
        )
    settings = client if isinstance(client, ClusterSettings) else ClusterSettings()
    given = client if isinstance(client, Client) else None
    if given is None and not (settings.scheduler or settings.scheduler_file or settings.workers):
        given = _active_client()
    named = settings.scheduler or settings.scheduler_file
    configured = not settings.workers and dask.config.get("scheduler-address", None)
    if given is not None:
        yield _with_workers(given, settings)
    elif named or configured:
        joined = _join_scheduler(settings)
        try:
            yield _with_workers(joined, settings)
        finally:
            close_quietly(joined)
    else:
        with _local_client(settings.workers or cpu_count()) as local:
            yield Cluster(local, settings, is_local=True)


def _active_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


def _with_workers(client: Client, settings: ClusterSettings) -> Cluster:
    cluster = Cluster(client, settings, is_local=False)
    try:  # the scheduler unpickles tasks too
        with cluster.reaching_scheduler():
            problem = client.run_on_scheduler(same_code())
    except (ImportError, AttributeError) as error:
        problem = error
    if problem:
        raise _unfit("The scheduler", problem)
    cluster.wait_for_workers(settings.wait_for_workers)
    return cluster


def _join_scheduler(settings: ClusterSettings) -> Client:
    file = settings.scheduler_file
    if file:
        _wait(Path(file).exists, f"the scheduler file {file}", settings)
    try:
        return new_client(settings.scheduler, str(file) if file else None)
    except (OSError, ValueError, TypeError, RuntimeError, KeyError) as error:
        raise ClusterError(
            f"Cannot reach the scheduler: {error}. Check that it runs, its address, and, for TLS, "
            "the certificates in Dask's configuration."
        ) from error


@contextmanager
def _local_client(n_threads: int) -> Iterator[Client]:
    """One worker in this process. Its messages use no socket, so nobody else can send it work.

    The numerical routines release the GIL, so threads do as well as processes and start at once.
    """
    keep_in_process_addresses_local()
    private = {"protocol": "inproc://", "dashboard_address": "127.0.0.1:0"}
    worker = {**private, "nthreads": n_threads, "memory_limit": MEMORY_LIMIT}
    with dask.config.set(_LOCAL_CONFIGURATION):
        cluster = SpecCluster(
            scheduler={"cls": Scheduler, "options": {**private, "dashboard": False}},
            workers={0: {"cls": Worker, "options": worker}},
            silence_logs=logging.CRITICAL,
        )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def _wait(is_ready: Callable[[], bool], what: str, settings: ClusterSettings) -> None:
    if is_ready():
        return
    limit = duration(settings.wait_timeout)
    log.info(f"Waiting up to {limit} for {what}; a batch queue may be holding it up.")
    deadline = time.monotonic() + settings.wait_timeout
    while not is_ready():
        if time.monotonic() > deadline:
            raise ClusterError(f"Waited {limit} for {what}. Allow longer with `wait_timeout`.")
        time.sleep(POLL_SECONDS)
