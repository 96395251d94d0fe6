"""Giving sets their positions and weights, with errors that name the set."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.feature_set import ROW_SHAPES, extras_of, with_extras


def attach_extras(features: np.ndarray, extras: Mapping[str, Any], name: str) -> np.ndarray:
    """The features of the set `name` with these extras, in place of any that they had."""
    try:
        return with_extras(features, **{**extras_of(features), **extras})
    except InputError as error:
        reason = str(error)
        raise InputError(f"in {name}, {reason[0].lower()}{reason[1:]}") from error


class GivenExtra:
    """Hands out positions or weights, which came as an array for each set or as one for all."""

    def __init__(self, name: str, given: Any) -> None:
        if hasattr(given, "shape"):  # iterating over a DataFrame would give its columns' names
            given = np.atleast_1d(np.asarray(given))
        if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping):
            raise InputError(f"Expected arrays as the {name}, not a {type(given).__name__}.")
        self._name, self._n_taken = name, 0
        first = list(islice(items := iter(given), 1))
        self._items: Iterator[Any] = chain(first, items)
        self._is_flat = bool(first) and _is_row(first[0], len(ROW_SHAPES[name][0]))
        is_sliced = self._is_flat and isinstance(given, np.ndarray) and given.dtype != object
        self._array: Any = given if is_sliced else None

    def take(self, n_features: int) -> Any:
        """Those of the next set."""
        count = n_features if self._is_flat else 1
        taken = self._next(count)
        if len(taken) < count:
            unit = "features than the" if self._is_flat else "sets than the arrays of"
            raise InputError(f"There are more {unit} {self._name} ({self._n_taken:,}).")
        return taken if self._is_flat else taken[0]

    def check_used_up(self) -> None:
        n_used = self._n_taken
        if len(self._next(1)):
            unit = "features" if self._is_flat else "sets"
            raise InputError(f"There are {n_used:,} {unit}, but {self._name} for more.")

    def _next(self, count: int) -> Any:
        if self._array is None:
            taken: Any = list(islice(self._items, count))
        else:
            taken = self._array[self._n_taken : self._n_taken + count]
        self._n_taken += len(taken)
        return taken


def _is_row(value: Any, ndim: int) -> bool:
    """Whether this belongs to one feature, and not to a set."""
    try:
        return value is not None and np.ndim(value) == ndim and np.size(value) > 0
    except ValueError:  # a ragged set, which is reported with its name
        return False
