"""Checks that each worker, however late it joins, runs the same code and sees the same stores."""

import sysconfig
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from dpmk.errors import DpmkError, StoreError
from dpmk.storage.features import FeatureStore, open_store
from dpmk.storage.location import Location

if TYPE_CHECKING:
    from dpmk.cluster.connect import Cluster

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


def can_see(place: Location) -> Check:
    return partial(_check_visible, place)


def _check_visible(place: Location) -> str | None:
    try:
        return None if place.exists() else f"cannot see {place}"
    except DpmkError as error:
        return f"cannot see {place} ({error})"


@contextmanager
def sharing_output(cluster: "Cluster", folder: Location) -> Iterator[None]:
    """Require, for a while, that workers find and can write a new file in this folder."""
    probe = folder / f"probe-{uuid.uuid4().hex}"
    probe.write(b"")
    try:
        with cluster.requiring(partial(_check_output, probe)):
            yield
    finally:
        with suppress(StoreError):
            probe.remove()


def _check_output(probe: Location) -> str | None:
    try:
        if not probe.exists():
            return f"does not share the output ({probe} is not there)"
        probe.write(b"")
    except DpmkError as error:
        return f"cannot write the output ({error})"
    return None
