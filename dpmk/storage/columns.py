"""The per-set columns that travel with every store: ids, labels and groups."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.storage.arrays import METADATA, read_array, write_array
from dpmk.storage.location import Location

COLUMNS = ("ids", "labels", "groups")


def as_column(values: Iterable[Any], name: str) -> np.ndarray:
    """Numbers, with NaN for a missing one, or else Python strings, with "" for a missing one."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
        return values
    items = values.tolist() if isinstance(values, np.ndarray) else list(values)
    if isinstance(values, str) or any(
        isinstance(item, list | tuple | np.ndarray) for item in items
    ):
        raise InputError(f"{name} must hold one number or text for each set.")
    present = [item for item in items if not _is_missing(item)]
    if all(isinstance(item, int | float | np.number | np.bool_) for item in present):
        numbers = np.array([np.nan if _is_missing(item) else item for item in items])
        if numbers.dtype.kind in "biuf":
            return numbers
    return np.array([_as_text(item) for item in items], dtype=object)


def _is_missing(item: Any) -> bool:
    is_nan = isinstance(item, float | np.floating) and np.isnan(item)
    return item is None or is_nan or type(item).__name__ == "NAType"


def _as_text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode()
    return "" if _is_missing(item) else str(item)


def is_blank(column: np.ndarray) -> np.ndarray:
    """Which sets have no value in a column."""
    return column == "" if column.dtype.kind == "O" else np.isnan(column)


def check_unique(ids: np.ndarray, place: object) -> None:
    counts = Counter(ids.tolist())
    if len(counts) < len(ids):
        repeated = counts.most_common(1)[0][0]
        first, second = np.flatnonzero(ids == repeated)[:2]
        raise InputError(
            f"Sets {first} and {second} of {place} share the id {repeated!r}. Ids must be unique."
        )


def write_columns(
    root: Location, columns: Mapping[str, np.ndarray | None], dimension: str = "row"
) -> None:
    """Write each column, and delete those given as None."""
    for name, values in columns.items():
        if values is None:
            (root / name).remove()
        else:
            write_array(root / name, values, (dimension,))


def read_column(root: Location, name: str, length: int) -> np.ndarray | None:
    """A column that dpmk wrote. A job that died while growing it may have left it longer."""
    return read_array(root / name)[:length] if (root / name / METADATA).exists() else None
