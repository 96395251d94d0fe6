"""The errors that dpmk raises on purpose. Each message names the cause and, if known, the cure."""

import importlib
from types import ModuleType


class DpmkError(Exception):
    """The base of all dpmk's errors."""


class InputError(DpmkError, ValueError):
    """Features, labels, files or parameters that cannot be used."""


class StoreError(DpmkError):
    """A store that is missing, unfinished, of another kind, or in the way."""


class DamagedError(StoreError):
    """Stored data that is missing or fails its checksum."""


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
