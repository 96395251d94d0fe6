"""Collections of sets, in memory or not, behind one interface, and the checks on their values."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from dpmk.blocks import offsets_of
from dpmk.errors import InputError
from dpmk.pyramid.feature_set import Carried, describe_extras, extras_of, join_features, with_extras

REAL_KINDS = "biuf"


class Sets(Sequence[np.ndarray]):
    """A sequence of (m, d) arrays whose sizes are known without reading them."""

    sizes: np.ndarray
    dimension: int
    n_coordinates = 0
    """Of each feature's position, or 0 if they have none."""
    is_weighted = False

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """The features of sets start to stop, end to end; a `FeatureSet` if they carry extras."""

    def name(self, position: int) -> str:
        """What messages call a set."""
        return f"set {position}"

    def check_unchanged(self) -> None:
        """Refuse sets whose values are no longer those that were opened."""

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice | list | np.ndarray):
            return [self[position] for position in np.arange(len(self))[key]]
        if not isinstance(key, int | np.integer):
            raise InputError(f"Choose sets by position or by id, not by {key!r}.")
        if not -len(self) <= key < len(self):
            raise IndexError(f"There is no set at position {key}, of {len(self):,}.")
        position = int(key) % len(self)
        return self.read(position, position + 1)


class SetsInMemory(Sets):
    """Ragged arrays, nested lists, or one (n, m, d) array."""

    def __init__(self, sets: Iterable[Any]) -> None:
        if not isinstance(sets, Iterable) or isinstance(sets, str | bytes):
            raise InputError(
                f"Expected a sequence of (features, dimension) arrays, not {type(sets).__name__}. "
                "Open a stored one with dpmk.open_store."
            )
        self._arrays = [as_set(values, self.name(place)) for place, values in enumerate(sets)]
        self.sizes = np.array([len(array) for array in self._arrays], dtype=np.int64)
        widths = [array.shape[1] for array in self._arrays]
        self.dimension = widths[np.argmax(self.sizes > 0)] if widths else 0
        for position in np.flatnonzero((self.sizes > 0) & (np.array(widths) != self.dimension)):
            check_dimension(widths[position], self.dimension, self.name(int(position)))
        filled = np.flatnonzero(self.sizes).tolist()
        if filled:
            self.n_coordinates, self.is_weighted = carried = carried_by(self._arrays[filled[0]])
        for place in filled:
            check_carried(carried_by(self._arrays[place]), carried, self.name(place))

    def read(self, start: int, stop: int) -> np.ndarray:
        return join_sets(self._arrays[start:stop], self.dimension)


def as_sets(sets: Iterable[Any]) -> Sets:
    return sets if isinstance(sets, Sets) else SetsInMemory(sets)


def as_set(values: Any, name: str) -> np.ndarray:
    """One set as a real (m, d) array. A bare `[]` is an empty set."""
    if isinstance(values, str | os.PathLike):
        raise InputError(f"{name} must be an array, not a path. Read files with `ingest_files`.")
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked values. Drop or fill those features first.")
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = np.array(array.tolist())
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a rectangular array of numbers: {error}") from error
    if array.shape == (0,):
        return np.empty((0, 0))
    if array.dtype.kind not in REAL_KINDS:
        raise InputError(f"{name} holds {array.dtype} values, but features must be real numbers.")
    if array.ndim != 2 or (len(array) and not array.shape[1]):
        raise InputError(
            f"{name} has shape {array.shape}, but a set is (features, dimension). "
            "Use reshape(-1, 1) for one-dimensional features."
        )
    return with_extras(array, **extras_of(values))


def carried_by(features: np.ndarray) -> Carried:
    extras = extras_of(features)
    return extras["positions"].shape[1] if "positions" in extras else 0, "weights" in extras


def check_carried(found: Carried, expected: Carried, name: str) -> None:
    if found != expected:
        raise InputError(
            f"{name} has {describe_extras(*found)}, but the sets before it have "
            f"{describe_extras(*expected)}."
        )


def join_sets(arrays: Sequence[np.ndarray], dimension: int) -> np.ndarray:
    """Sets end to end. Empty ones have no say in the dtype or the dimension."""
    filled = [array for array in arrays if len(array)]
    if len(filled) == 1:
        return filled[0]
    return join_features(filled) if filled else np.empty((0, dimension))


def hash_sets(features: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each set's values, as stored, and of its extras. An empty set's is 0."""
    seed = xxhash.xxh32_intdigest(f"{features.dtype.str}{features.shape[1]}".encode())
    hashes = [seed] * len(sizes)
    for array in (features, *extras_of(features).values()):
        sets = zip(
            np.split(np.ascontiguousarray(array), np.cumsum(sizes)[:-1]), hashes, strict=True
        )
        hashes = [xxhash.xxh3_64_intdigest(own.data, seed) if len(own) else 0 for own, seed in sets]
    return np.array(hashes, np.uint64)


def check_dimension(found: int, expected: int, name: str) -> None:
    if found != expected:
        raise InputError(f"{name} has features of dimension {found}, but {expected} is expected.")


def first_non_finite_row(features: np.ndarray) -> int | None:
    features = np.asarray(features)
    if features.dtype.kind != "f" or not features.size:
        return None
    if features.dtype == np.float16:  # NumPy compares halves one at a time; their bits are faster
        is_finite = (
            features.view(np.int16).max() < 0x7C00 and features.view(np.uint16).max() < 0xFC00
        )
    else:
        is_finite = np.isfinite(features.min()) and np.isfinite(features.max())
    return None if is_finite else int(np.argmin(np.isfinite(features).all(axis=1)))


def name_row(sets: Sets, start: int, row: int) -> str:
    """What messages call a row of the features that were read from set `start` on."""
    offsets = offsets_of(sets.sizes[start:])
    position = int(np.searchsorted(offsets, row, side="right")) - 1
    return f"{sets.name(start + position)}, row {row - offsets[position]}"


def read_finite(sets: Sets, start: int, stop: int) -> np.ndarray:
    """The features of sets start to stop, refusing NaN and infinity."""
    features = sets.read(start, stop)
    if (row := first_non_finite_row(features)) is not None:
        raise InputError(
            f"{name_row(sets, start, row)} holds NaN or an infinite value. "
            "Drop or fill that feature."
        )
    return features
