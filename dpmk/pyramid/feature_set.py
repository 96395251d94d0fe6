"""Features that carry a position or a weight each."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dpmk.errors import InputError

ROW_SHAPES: dict[str, list[tuple[int, ...]]] = {"positions": [(2,), (3,)], "weights": [()]}
"""The shapes that one feature's position and weight may have."""
EXTRAS = tuple(ROW_SHAPES)

Carried: TypeAlias = tuple[int, bool]
"""How many coordinates the positions have, and whether there are weights."""


class FeatureSet(np.ndarray):
    """An (m, d) array of features with `positions` (m, 2 or 3), `weights` (m,), or both.

    Choosing rows or columns, `copy` and `astype` keep them. Arithmetic gives a plain array.

    >>> found = FeatureSet(np.eye(3), weights=[1, 2, 3])
    >>> found[1:].weights
    array([2., 3.])
    """

    positions: np.ndarray | None = None
    weights: np.ndarray | None = None

    def __new__(cls, features: Any, positions: Any = None, weights: Any = None) -> "FeatureSet":
        found = np.asarray(features).view(cls)
        if positions is not None:
            found.positions = _checked(positions, "positions", len(found))
        if weights is not None:
            found.weights = _checked(weights, "weights", len(found))
            if (found.weights < 0).any():
                raise InputError(f"Row {found.weights.argmin()} has a negative weight.")
        return found

    def __getitem__(self, key: Any) -> Any:
        values = np.asarray(self)[key]
        rows = key[0] if isinstance(key, tuple) and key else key
        if np.ndim(values) != 2 or not (isinstance(rows, slice) or np.ndim(rows) == 1):
            return values
        return with_extras(values, **{name: of[rows] for name, of in extras_of(self).items()})

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return FeatureSet, (np.asarray(self), self.positions, self.weights)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def astype(self, *arguments: Any, **options: Any) -> Any:
        return with_extras(np.asarray(self).astype(*arguments, **options), **extras_of(self))

    def copy(self, order: Any = "C") -> Any:
        extras = {name: values.copy() for name, values in extras_of(self).items()}
        return with_extras(np.asarray(self).copy(order), **extras)


def extras_of(features: Any) -> dict[str, np.ndarray]:
    """Those of `positions` and `weights` that some features carry."""
    if not isinstance(features, FeatureSet):
        return {}
    return {name: values for name in EXTRAS if (values := getattr(features, name)) is not None}


def with_extras(features: np.ndarray, **extras: Any) -> np.ndarray:
    """A `FeatureSet`, or a plain array if there is nothing to carry."""
    if all(values is None for values in extras.values()):
        return np.asarray(features)
    return FeatureSet(features, **extras)


def join_features(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays that all carry the same extras, end to end."""
    extras = [extras_of(array) for array in arrays]
    joined = {name: np.concatenate([own[name] for own in extras]) for name in extras[0]}
    return with_extras(np.concatenate(arrays), **joined)


def describe_extras(n_coordinates: int, is_weighted: bool) -> str:
    names = [f"{n_coordinates}-D positions"] * bool(n_coordinates) + ["weights"] * is_weighted
    return " and ".join(names) or "no positions or weights"


def _checked(given: Any, name: str, n_rows: int) -> np.ndarray:
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} are not an array of numbers: {error}") from error
    shapes = [(n_rows, *shape) for shape in ROW_SHAPES[name]]
    if not n_rows and values.shape == (0,):
        return values.reshape(shapes[0])
    if values.shape not in shapes:
        raise InputError(
            f"The {name} have shape {values.shape}, but {n_rows:,} features need "
            f"{' or '.join(map(str, shapes))}."
        )
    if not (is_finite := np.isfinite(values)).all():
        raise InputError(f"The {name} hold NaN or infinity, in row {np.nonzero(~is_finite)[0][0]}.")
    return values
