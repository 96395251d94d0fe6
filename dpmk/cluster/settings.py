"""Where a job should run."""

from dataclasses import dataclass
from pathlib import Path

from dpmk.checks import whole_number
from dpmk.errors import InputError


@dataclass(frozen=True)
class ClusterSettings:
    """A scheduler to join or, with neither address nor file, the cores to use on this machine.

    Work starts once `wait_for_workers` have joined. A job that is short of workers for
    `wait_timeout` seconds gives up.
    """

    scheduler: str | None = None
    scheduler_file: str | Path | None = None
    workers: int | None = None
    wait_for_workers: int = 1
    wait_timeout: float = 600.0

    def __post_init__(self) -> None:
        if sum(x is not None for x in (self.scheduler, self.scheduler_file, self.workers)) > 1:
            raise InputError("Give only one of `scheduler`, `scheduler_file` and `workers`.")
        if self.workers is not None:
            whole_number(self.workers, "The number of workers", 1, 4096)
        whole_number(self.wait_for_workers, "The number of workers to wait for", 1)
        if not self.wait_timeout >= 0:
            raise InputError(f"The time to wait must not be negative, not {self.wait_timeout}.")


def local_threads(client: object) -> int:
    """For the work that a job does in the caller's process."""
    from joblib import cpu_count  # which would slow every command's start

    return (client.workers if isinstance(client, ClusterSettings) else None) or cpu_count()
