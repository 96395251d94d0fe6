"""Feeding tasks to a cluster a few at a time, so that no memory grows with the job."""

import pickle
import queue
import threading
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

import cloudpickle
from distributed import Future, KilledWorker, get_worker

from dpmk.cluster.connect import POLL_SECONDS, Cluster
from dpmk.cluster.dask_internals import start_gathering
from dpmk.cluster.preflight import check_code, code_identity
from dpmk.errors import ClusterError, DpmkError

Item = TypeVar("Item")
Result = TypeVar("Result")
_MEMORY_CURE = "Allow more, or lower `tile_size`, and run the job again to resume it."


_MOST_ANNOUNCED = 2000


class _Parcel:
    """Travels between workers as bytes, whatever locks and caches its value has gathered."""

    def __init__(self, content: bytes) -> None:
        self._content, self._lock = content, threading.Lock()
        self._opened: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self._content,)

    def open(self) -> Any:
        with self._lock:
            if not self._opened:
                self._opened.append(pickle.loads(self._content))
        return self._opened[0]


def broadcast(cluster: Cluster, value: Any) -> Future:
    """Give every worker one copy of a value, which its threads share until the future is dropped.

    It is a task's result, so Dask can make it again; scattered data dies with its worker.
    """
    with warnings.catch_warnings(), cluster.reaching_scheduler():
        warnings.filterwarnings("ignore", "Sending large graph")
        return cluster.client.submit(_Parcel, cloudpickle.dumps(value), pure=False)


def run_tasks(
    cluster: Cluster,
    function: Callable[[Any, Item], Result],
    shared: Future | None,
    *chains: Sequence[Item],
    prepare: Callable[[Item], Any] = lambda item: item,
) -> Iterator[tuple[Item, Result]]:
    """Yield each item with `function(shared value, item)`, as they finish.

    Each chain's items stay on one worker, which can reuse what they share, until no chain is left
    for others. `prepare` has the last word on an item, just before it is sent.
    """
    waiting = deque(iter(chain) for chain in chains)
    owned: dict[str, Iterator[Item]] = {}

    def take(worker: str) -> Item | None:
        while worker in owned or waiting or owned:
            if worker not in owned:  # when every chain has an owner, help one
                owned[worker] = waiting.popleft() if waiting else next(iter(owned.values()))
            if (item := next(owned[worker], None)) is not None:
                return prepare(item)
            for other in [other for other in owned if owned[other] is owned[worker]]:
                del owned[other]
        return None

    return _Window(cluster, function, shared, take).results(sum(map(len, chains)))


def _attempt(
    function: Callable[[Any, Any], Any], item: Any, code: str | None, shared: _Parcel | None
) -> Any:
    """Errors come back as values, since Dask would log a raised one as a crash."""
    if code and (problem := check_code(code)):  # a newcomer can steal work before it is checked
        return ClusterError(f"Worker {get_worker().address} {problem}. Stop it or update it.")
    try:
        return function(shared and shared.open(), item)
    except DpmkError as error:
        return error
    except OSError as error:  # raised, it would look like a lost connection
        return DpmkError(str(error))
    except MemoryError:
        return ClusterError(f"A worker ran out of memory. {_MEMORY_CURE}")


class _Window(Generic[Item, Result]):
    def __init__(
        self,
        cluster: Cluster,
        function: Callable[[Any, Item], Result],
        shared: Future | None,
        take: Callable[[str], Item | None],
    ) -> None:
        self._cluster, self._function, self._shared, self._take = cluster, function, shared, take
        self._running: dict[Future, tuple[Item, str]] = {}
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._threads: dict[str, int] = {}
        self._next_census = 0.0
        self._code = None if cluster.is_local else code_identity()

    def results(self, n_left: int) -> Iterator[tuple[Item, Result]]:
        try:
            self._fill()
            n_announced = min(n_left - len(self._running), _MOST_ANNOUNCED)
            with self._cluster.announcing(self._function.__name__, n_announced) as stand_ins:
                while self._running:
                    finished = self._collect()
                    self._stop_at_error([result for _, result in finished])
                    self._fill()
                    n_left -= len(finished)
                    del stand_ins[n_left - len(self._running) :]
                    yield from finished
            self._cluster.threads()  # checks a worker that joined in the last moment
        finally:
            with suppress(Exception):  # the scheduler may be gone
                if self._running:
                    self._cluster.client.cancel(list(self._running))

    def _fill(self) -> None:
        """Give each thread a task, and then each worker a spare, so that none waits for us."""
        self._count_workers()
        load = Counter(worker for _, worker in self._running.values())
        for spare in (0, 1):
            for worker, n_threads in self._threads.items():
                while load[worker] < n_threads + spare:
                    if (item := self._take(worker)) is None:
                        return
                    self._submit(item, worker)
                    load[worker] += 1

    def _count_workers(self) -> None:
        if time.monotonic() < self._next_census:
            return
        while not (threads := self._cluster.threads()):
            self._cluster.wait_for_workers(1)
        self._threads = threads
        self._next_census = time.monotonic() + POLL_SECONDS * (1 + len(threads) / 100)

    def _submit(self, item: Item, worker: str) -> None:
        task = partial(_attempt, self._function, item, self._code)  # hidden from Dask's key search
        with self._cluster.reaching_scheduler():
            future = self._cluster.client.submit(
                task,
                self._shared,
                key=f"{self._function.__name__}-{uuid.uuid4().hex}",
                workers=[worker],
                allow_other_workers=True,
                fifo_timeout="0ms",  # else Dask shuffles tasks that come close together
            )
        self._running[future] = item, worker
        future.add_done_callback(self._finished.put)

    def _collect(self) -> list[tuple[Item, Any]]:
        futures: list[Future] = []
        with suppress(queue.Empty):
            futures.append(self._finished.get(timeout=POLL_SECONDS))
            while True:
                futures.append(self._finished.get_nowait())
        try:
            with self._cluster.reaching_scheduler():
                results = self._gather(futures) if futures else []
        except KilledWorker as error:
            raise ClusterError(
                f"Several workers died on the same task, most likely out of memory. {_MEMORY_CURE}"
            ) from error
        return [(self._running.pop(f)[0], r) for f, r in zip(futures, results, strict=True)]

    def _gather(self, futures: list[Future]) -> list[Any]:
        """A result dies with its worker, and a plain gather waits for ever if that was the last."""
        fetching = start_gathering(self._cluster.client, futures)
        try:
            while not wait([fetching], timeout=POLL_SECONDS).done:
                self._count_workers()
            return fetching.result()
        finally:
            fetching.cancel()

    def _stop_at_error(self, results: list[Any]) -> None:
        errors = [result for result in results if isinstance(result, DpmkError)]
        if not errors:
            return
        while self._running:  # so that no task writes after the caller has cleaned up
            self._count_workers()
            self._collect()
        raise errors[0]
