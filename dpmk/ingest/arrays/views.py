"""Arrays as the admission wants them: with a shape, a dtype, and rows that are read on demand."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpmk.storage.features.conventions import fill_values, scaling_of

UNNAMED = ""
"""The name of a file's only array."""


@dataclass(frozen=True)
class Lazy:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[slice], np.ndarray]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(rows)


@dataclass(frozen=True)
class Cells:
    """A list of sets, each of which is an array."""

    items: Sequence[Any]
    dtype = np.dtype(object)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.items),)


def load(array: Any) -> np.ndarray:
    return np.atleast_1d(array[()] if hasattr(array, "ndim") else array[:])


def row_bytes(array: Any) -> int:
    return max(math.prod(array.shape[1:]) * array.dtype.itemsize, 1)


def dense(matrix: Any) -> Lazy:
    """Of a sparse matrix, in memory or not."""
    rows = matrix.tocsr() if hasattr(matrix, "tocsr") else matrix
    return Lazy(tuple(matrix.shape), matrix.dtype, lambda some: rows[some].toarray())


def decoded(array: Any) -> Any:
    """With NaN for its declared fill values, and with its `scale_factor` and `add_offset`."""
    if not (len(getattr(array, "attrs", ())) or getattr(array, "fill_value", None)):
        return array  # which spares HDF5 a slow search for each attribute
    fills, scaling = fill_values(array), scaling_of(array)
    if not fills and not scaling:
        return array
    dtype = np.result_type(array.dtype, np.float32)

    def read(rows: slice) -> np.ndarray:
        stored = np.asarray(array[rows])
        values = (stored * scaling[0] + scaling[1] if scaling else stored).astype(dtype)
        values[np.isin(stored, np.array(fills).astype(stored.dtype))] = np.nan
        return values

    return Lazy(array.shape, dtype, read)


def flatten(value: Any, name: str = UNNAMED) -> dict[str, Any]:
    """The arrays in nested dicts and lists, named by their paths, as in "x.ident.bag"."""
    if isinstance(value, Mapping):
        if len(value) > 1 and all(
            isinstance(own, Mapping) and "features" in own for own in value.values()
        ):
            return flatten([{"ids": str(key), **own} for key, own in value.items()], name)
        members = (
            flatten(own, f"{name}.{key}" if name else str(key)) for key, own in value.items()
        )
        return {path: array for member in members for path, array in member.items()}
    if isinstance(value, list | tuple):
        return _of_list(value, name) if value else {}
    is_array = hasattr(value, "shape") and hasattr(value, "dtype")
    return {name: value} if is_array else {name: np.array([value])} if _is_single(value) else {}


def _of_list(items: Sequence[Any], name: str) -> dict[str, Any]:
    if all(isinstance(item, Mapping) for item in items):
        return flatten({key: [item.get(key) for item in items] for key in items[0]}, name)
    if all(map(_is_single, items)) and any(getattr(item, "shape", ()) != (0, 0) for item in items):
        values = [_single(item) for item in items]
        blank = "" if any(isinstance(value, str) for value in values) else np.nan
        return {name: np.array([blank if value is None else value for value in values])}
    if len(items) == 2 and isinstance(items[0], list | tuple):  # perhaps all sets, then all labels
        sets, labels = (flatten(item).get(UNNAMED) for item in items)
        if (
            isinstance(sets, Cells)
            and isinstance(labels, np.ndarray)
            and labels.shape == sets.shape
        ):
            return _of_columns([sets, labels], name)
    if all(isinstance(item, list | tuple) and len(item) == len(items[0]) for item in items):
        columns = [_of_list(column, name).get(name) for column in zip(*items, strict=True)]
        return _of_columns([column for column in columns if column is not None], name)
    arrays = [np.empty((0, 0)) if item is None else flatten(item).get(UNNAMED) for item in items]
    if any(array is None for array in arrays):
        return {}
    if len({len(array.shape) for array in arrays if math.prod(array.shape)}) > 1:  # type: ignore[union-attr]
        return flatten(dict(enumerate(items)), name)
    return {name: Cells(arrays)}


def _of_columns(columns: list[Any], name: str) -> dict[str, Any]:
    """Rows such as (set, label) have one column of sets, and one of single values."""
    sets = [column for column in columns if isinstance(column, Cells)]
    if len(columns) == 2 and len(sets) == 1:
        return {name: sets[0], f"{name}.labels".lstrip("."): columns[columns[0] is sets[0]]}
    if len(sets) == len(columns):  # a grid of sets, which MATLAB goes through a column at a time
        return {name: Cells([item for column in sets for item in column.items])}
    return {f"{name}.{place}".lstrip("."): column for place, column in enumerate(columns)}


def _is_single(value: Any) -> bool:
    if hasattr(value, "shape"):
        return math.prod(value.shape) <= 1
    return value is None or isinstance(value, str | int | float)


def _single(value: Any) -> Any:
    if not hasattr(value, "shape"):
        return value
    return load(value).item() if math.prod(value.shape) else None
