"""The three ways in which Zarr can hold sets, and opening a store in any of them."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import zarr

from dpmk.columns import COLUMNS
from dpmk.errors import DamagedError, InputError, StoreError
from dpmk.pyramid.feature_set import EXTRAS, ROW_SHAPES, with_extras
from dpmk.pyramid.sets import REAL_KINDS, check_dimension, join_sets
from dpmk.storage.features.conventions import fill_values
from dpmk.storage.features.extras import attach_extras
from dpmk.storage.features.store import FeatureStore, chunk_stamps
from dpmk.storage.files.arrays import (
    METADATA,
    StrictStore,
    digest_of,
    open_array,
    parsing,
    read_selection,
)
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.files.rows import RowReader
from dpmk.storage.files.zarr_internals import chunk_key, metadata_of
from dpmk.storage.publishing.entries import array_entry, check_layout
from dpmk.storage.publishing.header import read_header
from dpmk.storage.publishing.published import Published, open_published

PER_FEATURE = ("features", *EXTRAS)
ARRAYS = (*PER_FEATURE, "offsets", *COLUMNS)
_WIDTH_OF_CHANCE = 3  # a point may have x = y = z, but no wider row is even by chance


class _FlatStore(FeatureStore):
    """`features` (total, d), cut into sets by `offsets` (n + 1,), as are any extras."""

    def _open(self) -> None:
        location, features, offsets = self.location, *map(self._member, ("features", "offsets"))
        if getattr(features, "ndim", 0) != 2:
            raise InputError(f"{location} needs `features`, of shape (total, dimension).")
        if getattr(offsets, "ndim", 0) != 1 or offsets.dtype.kind not in "iu":
            raise InputError(f"{location} needs `offsets`: n + 1 integers, where each set starts.")
        if not self._published and features.shape[0] and offsets.chunks[0] > 1:  # none is all zeros
            offsets = zarr.open_array(StrictStore(location / "offsets"), mode="r")
        self._adopt(features)
        self._rows = RowReader(features, self._place("features"))
        self.chunk_features = self._rows.chunk_rows
        is_growing = self._n_shown is not None
        shown = slice(None if self._n_shown is None else self._n_shown + 1)
        self._offsets = read_selection(offsets, shown).astype(np.int64)
        self.sizes = np.diff(self._offsets)
        self._check_offsets(None if is_growing else features.shape[0])
        self._n_features = int(self._offsets[-1:].sum())
        for name in EXTRAS:
            if (array := self._member(name)) is not None:
                self._adopt_extra(name, array)

    def _adopt_extra(self, name: str, array: Any) -> None:
        shape: tuple[int, ...] = getattr(array, "shape", ())
        needed = [(self._n_features, *row_shape) for row_shape in ROW_SHAPES[name]]
        if not any(self._fits(shape, *one) for one in needed):
            raise InputError(
                f"The {name} of {self.location} have shape {shape}, but its features need "
                f"{' or '.join(map(str, needed))}. If that array means something else, rename it."
            )
        if array.dtype.kind not in REAL_KINDS:
            raise InputError(f"The {name} of {self.location} are {array.dtype}, not real numbers.")
        self._extras[name] = RowReader(array, self._place(name))
        if name == "positions":
            self.n_coordinates = shape[1]
        else:
            self.is_weighted = True

    def _place(self, name: str) -> Location:
        return self._published.place(name) if self._published else self.location / name

    def _member(self, name: str) -> Any:
        if not self._published:
            return open_node(self.location / name)
        place, entry = self._place(name), self._published.manifest.get(name)
        # Users may add or replace an array with plain Zarr. A replaced store's may linger too.
        if entry is None and ("settling" in self.header or not (place / METADATA).exists()):
            return None
        with self._published.reading():
            array = open_array(place)
            if entry and {"name": "crc32c"} in metadata_of(array)["codecs"]:  # so it is ours
                check_layout(place, entry, array)
        return array

    def _state(self, n_sets: int) -> str:
        lengths = array_lengths(n_sets, int(self.sizes[:n_sets].sum()))
        names = ("features", "offsets", *COLUMNS, *self._extras)
        return digest_of([self._state_of(name, lengths[name]) for name in names])

    def _state_of(self, name: str, length: int) -> Any:
        """An append rewrites an array's last chunk, so that one counts by its rows' values."""
        stamps, last_rows = chunk_stamps(self._place(name)), None
        with suppress(DamagedError):  # which a read reports
            if self._published and (array := self._member(name)) is not None:
                n_whole, rest = divmod(length, array.chunks[0])
                keys = (chunk_key(array, (n, 0)[: array.ndim]) for n in range(n_whole))
                stamps = {key: stamps[key] for key in keys if key in stamps}
                last_rows = array_entry(read_selection(array, slice(length - rest, length)))
        return stamps, last_rows

    def _check_offsets(self, total: int | None) -> None:
        offsets = self._offsets
        if (self.sizes < 0).any():
            position = np.argmax(self.sizes < 0)
            raise InputError(
                f"The offsets of {self.location} go backwards at set {position}, from "
                f"{offsets[position]} to {offsets[position + 1]}."
            )
        if len(offsets) and (offsets[0] != 0 or total not in (None, offsets[-1])):
            raise InputError(
                f"The offsets of {self.location} run from {offsets[0]} to {offsets[-1]}, but must "
                f"run from 0 to the number of features, {total}."
            )

    def _read(self, start: int, stop: int) -> np.ndarray:
        first, last = int(self._offsets[start]), int(self._offsets[stop])
        features = self._rows.read(first, last)
        extras = {name: rows.read(first, last) for name, rows in self._extras.items()}
        try:
            return with_extras(features, **extras)
        except InputError:
            for position in range(start, stop):  # to name the set that is at fault
                own = slice(*self._offsets[position : position + 2] - first)
                of_set = {name: values[own] for name, values in extras.items()}
                attach_extras(features[own], of_set, self.name(position))
            raise

    def _rows_of(self, position: int) -> tuple[RowReader, int, int]:
        return self._rows, int(self._offsets[position]), int(self._offsets[position + 1])


class _CubeStore(FeatureStore):
    """A bare (n, m, d) array."""

    def _open(self) -> None:
        cube = open_node(location := self.location)
        if cube.ndim != 3:
            raise InputError(
                f"{location} is an array of shape {cube.shape}, but a bare array must be "
                "(sets, features, dimension)."
            )
        self._adopt(cube)
        self._rows, self._fills = RowReader(cube, location), [0, *fill_values(cube)]
        self.chunk_features = self._rows.chunk_rows * cube.shape[1]
        self.sizes = np.full(cube.shape[0], cube.shape[1], dtype=np.int64)

    def read(self, start: int, stop: int) -> np.ndarray:
        features = super().read(start, stop)
        size = self.sizes[0]
        for end, first in {"ends in": size - 1, "starts with": 0}.items() if size else ():
            rows, opposite = features[first::size], features[size - 1 - first :: size]
            is_fill = np.isin(rows[:, 0], self._fills)
            is_fill |= (rows != opposite).any(axis=1) & (self.dimension > _WIDTH_OF_CHANCE)
            if first < size - 1:  # a path may start at the origin, but does not stay there
                is_fill &= (rows[:, 0] != 0) | ~features[1::size].any(axis=1)
            for place in np.flatnonzero((rows == rows[:, :1]).all(axis=1) & is_fill)[:1]:
                row = f"a row of {rows[place, 0]:g}s" if rows[place, 0] else "an all-zero row"
                raise InputError(
                    f"{self.name(start + place)} {end} {row}, which may be padding. Store the "
                    "sets with dpmk.write_store or `ingest_files`, which keep their lengths."
                )
        return features

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self._rows.read(start, stop).reshape(-1, self.dimension)

    def _rows_of(self, position: int) -> tuple[RowReader, int, int]:
        return self._rows, position, position + 1

    def _member(self, name: str) -> None:
        return None


class _ArrayPerSetStore(FeatureStore):
    """A group with one (m, d) array for each set, in the natural order of their names."""

    def _open(self) -> None:
        # Consolidated metadata may be stale, so it serves only where folders may not be listed.
        location, consolidated = self.location, False if self.location.can_list else None
        group = zarr.open_group(location.zarr_store(), mode="r", use_consolidated=consolidated)
        members = {
            name: member
            for name, member in group.members()
            if name not in COLUMNS or getattr(member, "ndim", 0) != 1
        }
        self._names = sorted(members, key=natural_order)
        self._arrays: list[Any] = [members[name] for name in self._names]
        for name, array in zip(self._names, self._arrays, strict=True):
            if getattr(array, "ndim", 0) != 2:
                raise InputError(f"{name!r} in {location} is not a (features, dimension) array.")
        self.sizes = np.array([array.shape[0] for array in self._arrays], np.int64)
        filled = np.flatnonzero(self.sizes).tolist() or list(range(len(members)))[:1]
        for position in filled:
            self._adopt(self._arrays[position])
            name = f"{self._names[position]!r} in {location}"
            check_dimension(self.dimension, self._arrays[filled[0]].shape[1], name)
        if filled:
            self.dtype = np.result_type(*{self._arrays[position].dtype for position in filled})
        self.chunk_features = int(self.sizes.max(initial=0))

    def _member(self, name: str) -> Any:
        return open_node(self.location / name)

    def _default_ids(self) -> np.ndarray:
        return np.array(self._names, dtype=object)

    def _read(self, start: int, stop: int) -> np.ndarray:
        arrays = [read_selection(array, ...) for array in self._arrays[start:stop]]
        # One dtype throughout, or a set's hash would depend on the sets read with it.
        return join_sets(arrays, self.dimension).astype(self.dtype, copy=False)

    def _rows_of(self, position: int) -> tuple[RowReader, int, int]:
        rows = RowReader(self._arrays[position], self.location / self._names[position])
        return rows, 0, int(self.sizes[position])


def array_lengths(n_sets: int, n_features: int) -> dict[str, int]:
    """The number of rows in each array of a flat store."""
    lengths = dict.fromkeys(PER_FEATURE, n_features) | dict.fromkeys(COLUMNS, n_sets)
    return lengths | {"offsets": n_sets + 1}


def natural_order(name: str) -> tuple[list[Any], str]:
    """A sort key that puts "set2" before "set10"."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def open_store(path: "PathLike | FeatureStore") -> FeatureStore:
    """Open a feature store on a disk, in a zip file or at a URL. No features are read yet."""
    if isinstance(path, FeatureStore):
        path.check_unchanged()
        return path
    location = Location.of(path)
    if not (mark := location.zarr_mark()):
        if location.can_list and location.exists():
            raise StoreError(f"{location} is not a Zarr store. Make one with `ingest_files`.")
        raise StoreError(f"There is no feature store at {location}.")
    if read_header(location):
        return open_published(
            location, lambda found: _checked(_FlatStore, location, found, mark), "features"
        )
    if isinstance(open_node(location), zarr.Array):
        return _checked(_CubeStore, location, None, mark)
    is_flat = any((location / name).zarr_mark() for name in ("features", "offsets"))
    return _checked(_FlatStore if is_flat else _ArrayPerSetStore, location, None, mark)


def open_first_sets(location: Location, n_sets: int) -> FeatureStore:
    """The sets that a writer has saved so far, finished or not."""
    return _FlatStore(location, Published.find(location), location / METADATA, n_sets)


def _checked(layout: Any, location: Location, published: Any, mark: Location) -> FeatureStore:
    with location.explaining("read"):
        store = layout(location, published, mark)
    if not len(store):
        raise InputError(f"{location} holds no sets.")
    if not store.dimension:
        raise InputError(f"The features of {location} have dimension 0.")
    for column in COLUMNS:
        getattr(store, column)  # so that a bad column is reported now, not after a long job
    return store


def open_node(place: Location) -> Any:
    if not place.zarr_mark():
        return None
    with parsing(place):
        return zarr.open(place.zarr_store(), mode="r")
