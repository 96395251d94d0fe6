"""Checks that each worker, however late it joins, runs the same code and sees the same stores."""

import sysconfig
import uuid
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xxhash

from dpmk.errors import DpmkError
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location

Check = Callable[[], str | None]
"""Runs on a worker, and says what is wrong there, if anything."""


@cache
def code_identity() -> str:
    """The version, and a digest of the source, since a checkout changes under one version.

    And Python's version, since Dask sends bytecode, which crashes any other.
    """
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    digest, python = xxhash.xxh32_hexdigest(source.encode()), sysconfig.get_python_version()
    return f"{version('dpmk')} ({digest}) on Python {python}"


def same_code() -> Check:
    # Sent by name and not as bytecode, which could crash a process with another Python.
    return partial(check_code, code_identity())


def check_code(expected: str) -> str | None:
    found = code_identity()
    return None if found == expected else f"runs dpmk {found}, not {expected}"


def same_store(store: FeatureStore) -> Check:
    return partial(_check_store, store.location, len(store), _store_identity(store, len(store)))


def _store_identity(store: FeatureStore, n_sets: int) -> int:
    """The sets' sizes and the values of three of them."""
    digest = xxhash.xxh3_64(store.sizes[:n_sets].tobytes())
    for position in np.unique(np.linspace(0, min(n_sets, len(store)) - 1, 3).astype(int)):
        digest.update(store[position].tobytes())
    return digest.intdigest()


def _check_store(location: Location, n_sets: int, expected: int) -> str | None:
    try:
        found = _store_identity(open_store(location), n_sets)
    except DpmkError as error:
        return f"cannot open the feature store ({error})"
    return None if found == expected else f"sees other features at {location}"


def can_see(file: Location) -> Check:
    return partial(_check_file, file, is_output=False)


def can_write(file: Location) -> Check:
    """That a worker finds this new file, and can write another beside it."""
    return partial(_check_file, file, is_output=True)


def _check_file(file: Location, is_output: bool) -> str | None:
    try:
        if not file.exists():
            return f"does not share the {'output' if is_output else 'input'} ({file} is not there)"
        if is_output:
            (probe := Location(f"{file}-{uuid.uuid4().hex}")).write(b"")
            probe.remove()
    except DpmkError as error:
        return f"cannot use {file} ({error})"
    return None
