"""Finding the sets among a file's named arrays."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from dpmk.columns import as_text
from dpmk.errors import InputError
from dpmk.ingest.arrays import choosing
from dpmk.ingest.arrays.by_ids import cut_by_ids, row_columns
from dpmk.ingest.arrays.choosing import Arrays, listed, no_key
from dpmk.ingest.arrays.cutting import Piece, as_lengths, cut_flat, cut_padded
from dpmk.ingest.arrays.extras import POSITION_NAMES, extra_names, fits, fitting_extras
from dpmk.ingest.arrays.views import Cells, Lazy, decoded, load, row_bytes
from dpmk.ingest.findings import (
    Bad,
    Bundle,
    Finding,
    FoundSet,
    Note,
    check_set_bytes,
    folder_of,
    unclear,
)
from dpmk.ingest.options import EXTRA_OPTIONS, Options
from dpmk.ingest.source_file import SourceFile
from dpmk.labels.tables import column_name
from dpmk.pyramid.sets import REAL_KINDS, as_set


def bundle_sets(bundle: Bundle, file: SourceFile, options: Options) -> Iterator[Finding]:
    arrays, key = bundle.arrays, choosing.feature_key(bundle.arrays, options)
    if key is None and options.key:
        raise InputError(f"there is no array {options.key!r}, only {listed(arrays)}.")
    for extra, option in EXTRA_OPTIONS.items():
        if (given := options.source_of(extra)) and given not in arrays:
            raise InputError(f"`{option}={given!r}` is none of {listed(arrays)}.")
    key = bundle.key if bundle.key in arrays and not options.key else key
    keys = [key] if key is not None else choosing.candidates(arrays, options)
    with ExitStack() as stack:
        sides = {
            role: choosing.find_side(role, arrays, keys[0], options, stack)
            for role in choosing.SIDE_NAMES
        }
        if len(keys) > 1 or (bundle.group and key is None and len(arrays[keys[0]].shape) == 2):
            yield from _array_per_set(bundle, keys, sides, options)
            return
        taken = [
            arrays[name]
            for name in vars(options).values()
            if isinstance(name, str) and name in arrays
        ]
        used = [id(each) for each in (arrays[keys[0]], *sides.values(), *taken)]
        rest = [repr(n) for n in arrays if id(arrays[n]) not in used and n not in POSITION_NAMES]
        if key is None and rest:
            yield Note(f"Took the features from {keys[0]!r}, and left out {', '.join(rest[:8])}.")
        if len(arrays[keys[0]].shape) == 3:
            unused = {name: array for name, array in arrays.items() if id(array) not in used}
            is_cut = any(sides[role] is not None for role in choosing.CUTTING) or options.padding
            choosing.check_batch(arrays[keys[0]], unused, bool(is_cut))
        yield from _OneArray(bundle, keys[0], sides, file, options).sets()


def _array_per_set(
    bundle: Bundle, keys: list[str], sides: Arrays, options: Options
) -> Iterator[Finding]:
    if (
        options.lengths
        or options.mask
        or options.set_ids
        or any(map(options.source_of, EXTRA_OPTIONS))
    ):
        raise no_key(bundle.arrays)
    names = [f"{bundle.group}/" * bool(bundle.group) + as_text(key) for key in keys]
    labels = _texts(sides["labels"], "labels", [folder_of(name) or None for name in names])
    groups = _texts(sides["groups"], "groups", [""] * len(keys))
    for key, name, label, group in zip(keys, names, labels, groups, strict=True):
        try:
            features = _whole(decoded(bundle.arrays[key]), name, bool(options.transpose))
            yield FoundSet(name, features, label, group, may_be_padded=True)
        except InputError as error:
            yield Bad(str(error))


@dataclass
class _OneArray:
    """The features, with the `sides` that say how to cut them and what to call the sets."""

    bundle: Bundle
    key: str
    sides: dict[str, Any]
    file: SourceFile
    options: Options

    def __post_init__(self) -> None:
        arrays, options = self.bundle.arrays, self.options
        self.array, self.name = decoded(arrays[self.key]), self.bundle.group or self.file.id
        self.transposed = self.bundle.transposed if options.transpose is None else options.transpose
        names = extra_names(arrays, self.key, options)
        self.offered = {extra: [arrays[name] for name in names[extra]] for extra in names}
        self.columns = tuple(map(column_name, self.bundle.names.get(self.key, ()))) or None

    def sets(self) -> Iterator[Finding]:
        yield from self._notes()
        if len(self.array.shape) == 2:
            flat = _turned(self.array) if self.transposed else self.array
            if roles := row_columns(flat, self.bundle, self.sides, self.options, self.columns):
                extras = fitting_extras(self.offered, flat.shape[:1], self.options)
                yield from cut_by_ids(flat, roles, extras, self.name, self.options)
                return
        count, pieces = self._cut()
        has_sizes = any(self.sides[role] is not None for role in ("lengths", "offsets", "mask"))
        numbered = [self.name] if count == 1 else [f"{self.name}:{place}" for place in range(count)]
        own = folder_of(self.name) if self.bundle.group else None
        ids = _texts(self.sides["ids"], "ids", numbered)
        labels = _texts(self.sides["labels"], "labels", [own] * count)
        groups = _texts(self.sides["groups"], "groups", [""] * count)
        for set_id, (features, extras), label, group in zip(
            ids, pieces, labels, groups, strict=True
        ):
            found = FoundSet(set_id, features, label, group, self.columns, extras=extras)
            found.may_be_padded = not has_sizes and not self.bundle.transposed
            yield found

    def _notes(self) -> Iterator[Note]:
        arrays = self.bundle.arrays
        if self.array is not arrays[self.key]:
            yield Note("Applied the fill values and the scaling that the arrays declare.")
        is_unasked = self.options.feature_weights is None and self.key != "weights"
        rows = _rows(self.array, self.transposed)
        if is_unasked and "weights" in arrays and fits(arrays["weights"], "weights", rows):
            yield Note("Left out the array 'weights'. Keep it with `feature_weights='weights'`.")

    def _cut(self) -> tuple[int, Iterator[Piece]]:
        """How many sets the array holds, and those sets."""
        array, lengths, mask = self.array, self._lengths(), self.sides["mask"]
        if isinstance(array, Cells):
            return len(array.items), self._cells(array)
        if array.dtype.kind not in REAL_KINDS or not (
            len(array.shape) in (2, 3) or array.shape == (0,)
        ):
            if array.dtype.hasobject:
                load(array)  # a pickle's refusal says how to convert it
            raise InputError(
                f"its array holds {array.dtype} in shape {array.shape}, but must hold real numbers "
                "as (features, dimension) or (sets, features, dimension)."
            )
        is_batch = len(array.shape) == 3
        transposed = bool(self.options.transpose) if is_batch else self.transposed
        extras = fitting_extras(self.offered, _rows(array, transposed), self.options)
        if is_batch:
            return array.shape[0], cut_padded(array, extras, lengths, mask, transposed)
        if lengths is not None and len(lengths) != 1:
            flat = _turned(array) if transposed else array
            return len(lengths), cut_flat(flat, extras, lengths, self.options)
        self._check_orientation()
        features, extras = (
            _whole(array, self.name, transposed),
            {n: own[:] for n, own in extras.items()},
        )
        if lengths is None and mask is None:
            return 1, iter([(features, extras)])
        mask = None if mask is None else load(mask).reshape(1, -1)
        batch = {name: own[np.newaxis] for name, own in extras.items()}
        return 1, cut_padded(features[np.newaxis], batch, lengths, mask, False)

    def _cells(self, cells: Cells) -> Iterator[Piece]:
        alike = {
            extra: [one for one in arrays if isinstance(one, Cells) and one.shape == cells.shape]
            for extra, arrays in self.offered.items()
        }
        for extra in (
            extra for extra in alike if self.options.source_of(extra) and not alike[extra]
        ):
            raise InputError(f"its {extra} need a cell for each of its {len(cells.items):,} sets.")
        for place, item in enumerate(cells.items):
            features = _whole(item, str(place), self.transposed)
            own = {extra: [one.items[place] for one in arrays] for extra, arrays in alike.items()}
            extras = fitting_extras(own, features.shape[:1], self.options)
            yield features, {name: values[:] for name, values in extras.items()}

    def _lengths(self) -> np.ndarray | None:
        if self.sides["lengths"] is not None:
            return as_lengths(load(self.sides["lengths"]), "lengths")
        if self.sides["offsets"] is None:
            return None
        offsets = as_lengths(load(self.sides["offsets"]), "offsets")
        return as_lengths(np.diff(offsets), "offsets' differences")

    def _check_orientation(self) -> None:
        """The number of keypoints, where a file has them, tells which axis counts the features."""
        arrays, shape = self.bundle.arrays, self.array.shape
        points = next((arrays[name] for name in POSITION_NAMES if name in arrays), None)
        if (
            self.options.transpose is not None
            or points is None
            or len(points.shape) != 2
            or len(shape) != 2
        ):
            return
        size, dimension = shape[::-1] if self.transposed else shape
        if size not in points.shape and dimension == points.shape[0]:
            raise unclear(
                f"its features have shape {shape} for {dimension} keypoints. "
                f"Give `transpose={not self.transposed}`.",
                transpose=not self.transposed,
            )


def _rows(array: Any, transposed: bool) -> tuple[int, ...]:
    """The shape of an array of features, less the axis of their dimensions."""
    shape = tuple(array.shape)
    return shape if len(shape) < 2 else (*shape[:-2], shape[-1 if transposed else -2])


def _turned(array: Any) -> Lazy:
    whole = cache(lambda: array[:].T)
    return Lazy(tuple(array.shape[::-1]), array.dtype, lambda rows: whole()[rows])


def _whole(array: Any, name: str, transposed: bool) -> np.ndarray:
    check_set_bytes(array.shape[0] * row_bytes(array) if array.shape else 0, name)
    values = load(array)
    values = values[0] if values.ndim == 3 and len(values) == 1 else values  # a batch of one
    return as_set(np.transpose(values) if transposed else values, f"set {name!r}")


def _texts(array: Any, role: str, defaults: list[Any]) -> list[Any]:
    """An id, a label or a group for each set: the array's, or else the defaults."""
    count = len(defaults)
    if array is None or (count == 1 and math.prod(array.shape) != 1):  # the features' own, then
        return defaults
    if math.prod(array.shape) != count:
        raise InputError(f"it has {count:,} sets, but its {role} have shape {array.shape}.")
    return [as_text(value) for value in load(array).ravel().tolist()]
