"""A square matrix in memory, standing in for a stored Gram."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from dpmk.columns import as_column, register_ids
from dpmk.errors import InputError
from dpmk.pyramid.sets import REAL_KINDS, hash_sets
from dpmk.storage.results.matrix import Matrix

_ROWS_AT_ONCE = 512
_MOST_ASYMMETRY = 1e-4


def is_matrix(given: Any) -> bool:
    """A 2-D table of numbers is no collection of sets, whose values would have three axes."""
    if isinstance(given, list | tuple):
        first = given[0] if given else None
        is_row = isinstance(first, list | tuple | np.ndarray) and np.iterable(first) and len(first)
        return bool(is_row and np.isscalar(first[0]))  # type: ignore[index]
    return getattr(given, "ndim", None) == 2


class GivenMatrix(Matrix):
    """From NumPy, or from pandas or xarray with its ids. It has no features, so no baseline."""

    is_square, extraction, location = True, None, "The matrix"
    header: ClassVar[dict[str, Any]] = {}

    def __init__(self, given: Any) -> None:
        self._values = _checked(np.asarray(given))
        self.shape, n_sets = (len(self._values), len(self._values)), len(self._values)
        ids, self.labels, self.groups = _descriptions(given)
        self.ids = np.arange(n_sets) if ids is None else ids
        register_ids(self.ids.tolist(), {}, self.location)
        self.column_ids, self.column_labels, self.column_groups = self.ids, self.labels, self.groups
        # Copies of a set have equal rows.
        self.fingerprints = hash_sets(self._values, np.ones(n_sets, np.int64))[:, None]
        parameters = {"normalize": np.allclose(self._values.diagonal(), self._values[0, 0])}
        sizes = {"n_rows": n_sets, "n_columns": n_sets, "chunk": _ROWS_AT_ONCE}
        self.plan = SimpleNamespace(**sizes, parameters=parameters, top_k=None, rerank=None)

    def to_numpy(self, rows: Any = None, columns: Any = None) -> np.ndarray:
        chosen = map(np.ravel, self.positions_of(rows, columns))
        return self._values[np.ix_(*chosen)].astype(np.float64)

    def row_blocks(self) -> Iterator[tuple[range, np.ndarray]]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            block = self._values[start : start + _ROWS_AT_ONCE].astype(np.float32, order="C")
            yield range(start, start + len(block)), block

    def means(self) -> None:
        return None

    def check_up_to_date(self) -> None:
        """It has no store to fall behind."""


def _descriptions(given: Any) -> list[np.ndarray | None]:
    """The rows' ids, labels and groups, as `to_pandas` and `to_xarray` give them."""
    columns = [None, None, None]
    if hasattr(given, "columns"):
        columns[0] = given.index
    elif hasattr(given, "coords"):
        found = (given.coords.get(name) for name in (given.dims[0], "label", "group"))
        columns = [None if one is None else one.values for one in found]
    named = zip(columns, ("ids", "labels", "groups"), strict=True)
    return [None if values is None else as_column(values, name) for values, name in named]


def _checked(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in REAL_KINDS or values.shape != (len(values),) * 2 or not len(values):
        raise InputError(
            f"Expected a square matrix of similarities, or a list of sets, not {values.dtype} "
            f"values of shape {values.shape}."
        )
    if not (largest := max(float(values.max()), -float(values.min()))) < np.finfo(np.float32).max:
        raise InputError("The matrix holds NaN, or a value too large for float32.")
    for start in range(0, len(values), _ROWS_AT_ONCE):
        band = slice(start, start + _ROWS_AT_ONCE)
        if abs(values[band].astype(float) - values[:, band].T).max() > _MOST_ASYMMETRY * largest:
            raise InputError("The matrix is not symmetric, so it is no kernel of one collection.")
    if values.diagonal().mean(dtype=float) < values.mean(dtype=float) - _MOST_ASYMMETRY * largest:
        raise InputError(
            "The matrix looks like distances: its diagonal is lower than the rest. Give "
            "similarities, in which a higher value is a better match."
        )
    return values
