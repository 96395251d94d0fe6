"""Reading a feature store, in any of its three layouts, a few chunks at a time."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import zarr

from dpmk.errors import InputError, StoreError
from dpmk.pyramid.sets import REAL_KINDS, Sets, check_dimension, join_sets
from dpmk.storage.arrays import read_header, read_selection, strict_store
from dpmk.storage.columns import COLUMNS, as_column, check_unique
from dpmk.storage.location import Location, PathLike
from dpmk.storage.rows import RowReader


class FeatureStore(Sets):
    """A lazy sequence of (m, d) arrays, with `ids`, `labels` and `groups`.

    `extraction` is the record of how `dpmk ingest` made the features, or None.
    """

    dtype: np.dtype
    chunk_features: int
    """How many features are decoded at once, however few are asked for."""

    def __init__(self, location: Location, node: Any, header: dict[str, Any] | None) -> None:
        self.location = location
        self.header = header or {}
        self.extraction = self.header.get("extraction")
        self._node = node

    def __repr__(self) -> str:
        return f"<FeatureStore {self.location}: {len(self)} sets of dimension {self.dimension}>"

    def __getstate__(self) -> dict[str, Any]:
        # Workers need the columns only to name a bad set, and can read them then.
        return {name: value for name, value in vars(self).items() if name not in COLUMNS}

    @cached_property
    def ids(self) -> np.ndarray:
        """Each set's id; its position where the store has none."""
        ids = self._column("ids")
        if ids is None:
            return self._default_ids()
        check_unique(ids, self.location)
        return ids

    @cached_property
    def labels(self) -> np.ndarray | None:
        return self._column("labels")

    @cached_property
    def groups(self) -> np.ndarray | None:
        return self._column("groups")

    def name(self, position: int) -> str:
        return f"set {self.ids[position : position + 1].tolist()[0]!r} of {self.location}"

    def _default_ids(self) -> np.ndarray:
        return np.arange(len(self))

    def _column(self, name: str) -> np.ndarray | None:
        array: Any = self._node.get(name) if isinstance(self._node, zarr.Group) else None
        if array is None:
            return None
        shape: tuple[int, ...] = getattr(array, "shape", ())
        may_be_longer = self.header.get("writing") and len(shape) == 1 and shape[0] > len(self)
        if shape != (len(self),) and not may_be_longer:
            raise InputError(
                f"{self.location} has {len(self)} sets, but its {name} have shape {shape}."
            )
        return as_column(read_selection(array, slice(len(self))), name)

    def _adopt(self, array: zarr.Array) -> None:
        if array.dtype.kind not in REAL_KINDS:
            raise InputError(f"{self.location} holds {array.dtype} values, not real numbers.")
        self.dtype, self.dimension = array.dtype, array.shape[-1]


class _FlatStore(FeatureStore):
    """`features` (total, d), cut into sets by `offsets` (n + 1,)."""

    def __init__(self, location: Location, node: Any, header: dict[str, Any] | None) -> None:
        super().__init__(location, node, header)
        features, offsets = node.get("features"), node.get("offsets")
        if getattr(features, "ndim", 0) != 2:
            raise InputError(f"{location} needs `features`, of shape (total, dimension).")
        if getattr(offsets, "ndim", 0) != 1 or offsets.dtype.kind not in "iu":
            raise InputError(f"{location} needs `offsets`: n + 1 integers, where each set starts.")
        self._adopt(features)
        self._rows = RowReader(features, location / "features")
        self.chunk_features = self._rows.chunk_rows
        # While sets are being appended, only those of the last finished write are shown.
        writing = self.header.get("writing")
        shown = slice(writing["whole_sets"] + 1 if writing else None)
        self._offsets = read_selection(offsets, shown).astype(np.int64)
        self.sizes = np.diff(self._offsets)
        self._check_offsets(None if writing else features.shape[0])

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

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._rows.read(int(self._offsets[start]), int(self._offsets[stop]))


class _CubeStore(FeatureStore):
    """A bare (n, m, d) array."""

    def __init__(self, location: Location, node: Any, header: dict[str, Any] | None) -> None:
        super().__init__(location, node, header)
        if node.ndim != 3:
            raise InputError(
                f"{location} is an array of shape {node.shape}, but a bare array must be "
                "(sets, features, dimension)."
            )
        self._adopt(node)
        self._rows = RowReader(node, location)
        self.chunk_features = self._rows.chunk_rows * node.shape[1]
        self.sizes = np.full(node.shape[0], node.shape[1], dtype=np.int64)

    def read(self, start: int, stop: int) -> np.ndarray:
        sets = self._rows.read(start, stop)
        if sets.size and len(padded := np.flatnonzero(~sets[:, -1].any(axis=1))):
            raise InputError(
                f"{self.name(start + padded[0])} ends in an all-zero row, which may be padding. "
                "Store the sets with dpmk.write_store or dpmk ingest, which keep their lengths."
            )
        return sets.reshape(-1, self.dimension)


class _ArrayPerSetStore(FeatureStore):
    """A group with one (m, d) array for each set, in the natural order of their names."""

    def __init__(self, location: Location, node: Any, header: dict[str, Any] | None) -> None:
        super().__init__(location, node, header)
        members = {
            name: member
            for name, member in node.members()
            if name not in COLUMNS or getattr(member, "ndim", 0) != 1
        }
        self._names = sorted(members, key=natural_order)
        self._arrays = [members[name] for name in self._names]
        self.sizes = np.zeros(len(members), dtype=np.int64)
        for position, (name, array) in enumerate(zip(self._names, self._arrays, strict=True)):
            if getattr(array, "ndim", 0) != 2:
                raise InputError(f"{name!r} in {location} is not a (features, dimension) array.")
            self.sizes[position] = array.shape[0]
        filled = np.flatnonzero(self.sizes).tolist() or list(range(len(members)))[:1]
        for position in filled:
            self._adopt(self._arrays[position])
            name = f"{self._names[position]!r} in {location}"
            check_dimension(self.dimension, self._arrays[filled[0]].shape[1], name)
        if filled:
            self.dtype = np.result_type(*{self._arrays[position].dtype for position in filled})
        self.chunk_features = int(self.sizes.max(initial=0))

    def _default_ids(self) -> np.ndarray:
        return np.array(self._names, dtype=object)

    def read(self, start: int, stop: int) -> np.ndarray:
        arrays = [read_selection(array, ...) for array in self._arrays[start:stop]]
        # One dtype throughout, or a set's hash would depend on the sets read with it.
        return join_sets(arrays, self.dimension).astype(self.dtype, copy=False)


def natural_order(name: str) -> tuple[list[Any], str]:
    """A sort key that puts "set2" before "set10"."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def open_store(path: "PathLike | FeatureStore") -> FeatureStore:
    """Open a feature store on a disk or at an fsspec URL. No features are read yet."""
    if isinstance(path, FeatureStore):
        return path
    location = Location.of(path)
    if not location.exists():
        raise StoreError(f"There is no feature store at {location}.")
    header = read_header(location)
    if header and header["kind"] != "features":
        raise StoreError(f"{location} is a {header['kind']} store, not a feature store.")
    if header and header.get("writing") and not header["writing"]["whole_sets"]:
        raise StoreError(
            f"{location} is unfinished. If `dpmk ingest` was cut off, run it again with --append."
        )
    with location.explaining("read"):
        node = _open_node(location, strict=header is not None)
        store = _layout_of(node)(location, node, header)
    if not len(store):
        raise InputError(f"{location} holds no sets.")
    if not store.dimension:
        raise InputError(f"The features of {location} have dimension 0.")
    for column in COLUMNS:
        getattr(store, column)  # so that a bad column is reported now, not after a long job
    return store


def open_first_sets(location: Location, n_sets: int) -> FeatureStore:
    """The sets that a writer has saved so far, finished or not."""
    with location.explaining("read"):
        node = _open_node(location, strict=True)
        return _FlatStore(location, node, {"writing": {"whole_sets": n_sets}})


def _open_node(location: Location, strict: bool) -> Any:
    store = strict_store(location) if strict else location.zarr_store()
    try:
        # Consolidated metadata may be stale, and would hide appended sets.
        return zarr.open_group(store, mode="r", use_consolidated=False)
    except (FileNotFoundError, ValueError):
        try:
            return zarr.open_array(store, mode="r")
        except (FileNotFoundError, ValueError) as error:
            raise StoreError(
                f"{location} is not a Zarr store. Make one from your files with `dpmk ingest`."
            ) from error


def _layout_of(node: Any) -> type[FeatureStore]:
    if isinstance(node, zarr.Array):
        return _CubeStore
    return _FlatStore if "features" in node or "offsets" in node else _ArrayPerSetStore
