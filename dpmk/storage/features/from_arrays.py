"""`write_store`: a feature store from arrays in Python."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dpmk.columns import COLUMNS, as_column
from dpmk.errors import InputError
from dpmk.pyramid.feature_set import EXTRAS
from dpmk.pyramid.sets import (
    as_set,
    as_sets,
    hash_sets,
)
from dpmk.storage.features.extras import GivenExtra, attach_extras
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.features.writer import open_writer
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location, PathLike


def write_store(
    path: PathLike,
    sets: Iterable[Any],
    ids: Iterable[Any] | None = None,
    labels: Iterable[Any] | None = None,
    groups: Iterable[Any] | None = None,
    *,
    positions: Iterable[Any] | None = None,
    weights: Iterable[Any] | None = None,
    append: bool = False,
    overwrite: bool = False,
) -> FeatureStore:
    """Write (m, d) arrays to a feature store, holding one at a time, and open the store.

    `ids`, `labels` and `groups` have a number or a text for each set. `positions` and `weights`
    have an array for each set, (m, 2 or 3) and (m,), or are one array for all features. Without
    them, a `FeatureSet` keeps its own. A store that is there already is extended with `append`, or
    replaced with `overwrite`. An error changes nothing.
    """
    if not isinstance(sets, Iterable) or isinstance(sets, str | bytes | Mapping):
        raise InputError(f"Expected (features, dimension) arrays, not a {type(sets).__name__}.")
    given = zip(COLUMNS, (ids, labels, groups), strict=True)
    columns = {name: as_column(values, name) for name, values in given if values is not None}
    given = zip(EXTRAS, (positions, weights), strict=True)
    extras = {name: GivenExtra(name, values) for name, values in given if values is not None}
    with open_writer(path, append=append, overwrite=overwrite) as writer:
        count = 0
        for count, values in enumerate(sets, 1):
            own = {name: column[count - 1 : count] for name, column in columns.items()}
            for name in (name for name in own if not len(own[name])):
                raise InputError(f"There are more sets than the {count - 1} {name}.")
            features = as_set(values, f"set {count - 1}")
            taken = {name: extra.take(len(features)) for name, extra in extras.items()}
            writer.add(attach_extras(features, taken, f"set {count - 1}"), [len(features)], own)
        for extra in extras.values():
            extra.check_used_up()
        for name in (name for name in columns if len(columns[name]) > count):
            raise InputError(f"There are {count} sets, but {len(columns[name])} {name}.")
    return open_store(path)


def as_store(sets: Any, out: "PathLike | None") -> FeatureStore:
    """Workers read from a store, so sets in memory get one: beside `out`, or else a temporary."""
    if isinstance(sets, str | os.PathLike | Location | FeatureStore):
        return open_store(sets)
    sets = as_sets(sets)
    columns = [getattr(sets, name, None) for name in COLUMNS]
    if out is None:
        return write_store(scratch_place(), sets, *columns)
    # Named by its content, so that it never replaces other sets.
    hashes = (hash_sets(one, np.array([len(one)])) for one in sets)
    name = digest_of(*hashes, [None if own is None else own.tolist() for own in columns])
    place = Location(f"{Location.of(out).address}.sets-{name[:12]}")
    return write_store(place, sets, *columns, overwrite=True)


def scratch_place() -> Location:
    """A new place for a store, which lasts until Python exits."""
    return Location.of(Path(_scratch_folder().name, f"{uuid.uuid4().hex[:8]}.zarr"))


@cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="dpmk-")
