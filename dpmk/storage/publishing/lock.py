"""One writer at a time.

On a disk the operating system's lock, which ends with its process, keeps others out. An object
store has none, so each writer also leaves a ticket: the last one counts, and the others stop.
"""

import itertools
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import locket

from dpmk.errors import StoreError
from dpmk.storage.files.location import DRAFT_PREFIX, Location

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Ticket:
    root: Location
    job: str
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def file(self) -> Location:
        return self.root / f"{DRAFT_PREFIX}writer"

    def hand_in(self) -> None:
        self.file.write(f"{self.job} {self.name}".encode())

    def is_current(self) -> bool:
        return (self.file.read() or b"").endswith(self.name.encode())

    def check(self) -> None:
        if not self.is_current():
            raise overtaken(self.root)


def overtaken(root: Location) -> StoreError:
    return StoreError(f"Another run has taken over {root}. Let it finish, or write elsewhere.")


@contextmanager
def locked(ticket: Ticket) -> Iterator[None]:
    """Wait for a writer with the same job, whose work will serve us too. Refuse any other."""
    root = ticket.root
    if not root.path:
        yield
        return
    was_there, file = root.exists(), root.path / f"{DRAFT_PREFIX}lock"
    lock = locket.lock_file(file, timeout=0)
    for attempt in itertools.count():
        with root.explaining("write"):
            root.path.mkdir(parents=True, exist_ok=True)
        if _acquire(lock):
            break
        rival = ticket.file.read()
        if not ticket.job or (rival and not rival.startswith(ticket.job.encode())):
            raise StoreError(f"Another job is writing {root}. Wait for it to end.")
        if not attempt:
            log.info(f"Waiting for another run of this job, which is writing {root}.")
        time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()
            if not was_there:
                root.path.rmdir()  # only if nothing was written
        with suppress(locket.LockError):
            lock.release()


def _acquire(lock: Any) -> bool:
    try:
        with suppress(OSError):  # some clusters' file systems have no locks; the ticket must do
            lock.acquire()
    except locket.LockError:
        return False
    return True
