"""The errors that dpmk raises on purpose. Each message names the cause and, if known, the cure.

Messages name options and functions as Python does, in backticks: `overwrite=True`. The command
line turns those into its flags and commands.
"""

import importlib
from types import ModuleType
from typing import Any


class DpmkError(Exception):
    """The base of all dpmk's errors.

    Where a job is known that would cure it, `job` names its function and `settings` its options.
    """

    def __init__(self, message: str = "", job: str = "", settings: dict[str, Any] | None = None):
        super().__init__(message)
        self.job, self.settings = job, settings or {}


class InputError(DpmkError, ValueError):
    """Features, labels, files or parameters that cannot be used."""


class StoreError(DpmkError):
    """A store that is missing, unfinished, of another kind, or in the way."""


class DamagedError(StoreError):
    """Stored data that is missing or fails its checksum."""


class ChangedError(StoreError):
    """A store that was replaced, or edited, after it was opened."""

    @classmethod
    def of(cls, place: object) -> "ChangedError":
        return cls(f"{place} has changed since it was opened. Open it again, or run the job again.")


class StaleError(StoreError):
    """A result or an index whose store has lost, changed or relabelled sets since it was made."""


class ClusterError(DpmkError):
    """A cluster that cannot be reached or cannot run the job."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DpmkError(
            f"This needs {module}, which did not import ({error}). "
            f"Install dpmk's '{extra}' extra: pip install '.[{extra}]' in its source folder."
        ) from error
