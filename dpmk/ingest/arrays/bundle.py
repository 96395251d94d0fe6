"""Finding the sets among a file's named arrays, each of which has a shape, a dtype and slices."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpmk.columns import as_text
from dpmk.errors import InputError
from dpmk.ingest.arrays.cutting import (
    ALL_ROWS,
    Cut,
    as_lengths,
    cut_flat,
    cut_padded,
    row_bytes,
    strip_padding,
)
from dpmk.ingest.arrays.extras import extra_names, fits, fitting_extras
from dpmk.ingest.arrays.npy import UNNAMED, open_numpy
from dpmk.ingest.findings import Bad, Finding, FoundSet, Note, check_set_bytes, folder_of
from dpmk.ingest.options import EXTRA_OPTIONS, Options
from dpmk.pyramid.sets import REAL_KINDS, as_set

Arrays = Mapping[str, Any]

_FEATURE_NAMES = ("features", "descriptors")
_POINT_NAMES = ("keypoints", "coords")
_SIZE_ROLES = ("lengths", "offsets", "mask")
_SIDE_NAMES = {
    "lengths": ("lengths",),
    "offsets": ("offsets",),
    "mask": ("mask", "masks", "attention_mask"),
    "ids": ("ids",),
    "labels": ("labels", "label"),
    "groups": ("groups", "group"),
}


@dataclass(frozen=True)
class Cells:
    """A list of sets that are read one by one."""

    length: int
    at: Callable[[int], Any]
    dtype = np.dtype(object)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,)


def feature_key(arrays: Arrays, options: Options) -> str | None:
    """The array that is known by its name to hold the features."""
    names = (UNNAMED, options.key) if options.key else (UNNAMED, *_FEATURE_NAMES)
    return next((name for name in names if name in arrays), None)


def read_bundle(
    arrays: Arrays, name: str, options: Options, is_nested: bool = False, transposed: bool = False
) -> Iterator[Finding]:
    """The sets in a file, or in a group that `is_nested` in one, whose id would be `name`."""
    key = feature_key(arrays, options)
    if key is None and options.key:
        raise InputError(f"there is no array {options.key!r}, only {_listed(arrays)}.")
    for extra, option in EXTRA_OPTIONS.items():
        if (given := options.source_of(extra)) and given not in arrays:
            raise InputError(f"`{option}={given!r}` is none of {_listed(arrays)}.")
    keys = [key] if key is not None else _candidates(arrays, options)
    transposed = transposed if options.transpose is None else options.transpose
    if len(keys) > 1 or (is_nested and key is None and len(arrays[keys[0]].shape) == 2):
        yield from _array_per_set(arrays, keys, f"{name}/" if is_nested else "", options)
        return
    with ExitStack() as stack:
        sides = {role: _side(role, arrays, options, stack) for role in _SIDE_NAMES}
        array = arrays[keys[0]]
        names = extra_names(arrays, keys[0], options)
        offered = {extra: [arrays[name] for name in names[extra]] for extra in names}
        named = [offered[extra][0] for extra in offered if options.source_of(extra)]
        used = [id(each) for each in (array, *sides.values(), *named)]
        if key is None and (rest := [repr(n) for n in arrays if id(arrays[n]) not in used]):
            yield Note(f"Took the features from {keys[0]!r}, and left out {', '.join(rest[:8])}.")
        count, sets = _cut(array, name, sides, options, transposed)
        if count == 1 and options.transpose is None:
            _check_orientation(array, arrays, transposed)
        is_unasked = options.feature_weights is None and keys[0] != "weights"
        if (
            is_unasked
            and "weights" in arrays
            and fits(arrays["weights"], "weights", _rows(array, transposed))
        ):
            yield Note("Left out the array 'weights'. Keep it with `feature_weights='weights'`.")
        extras = _extras_by_set(array, offered, sides, options, transposed)
        has_sizes = any(sides[role] is not None for role in _SIZE_ROLES)
        is_bare = options.padding is None and not (transposed or has_sizes)
        numbered = [name] if count == 1 else [f"{name}:{place}" for place in range(count)]
        ids = _texts(sides["ids"], "ids", numbered)
        labels = _texts(sides["labels"], "labels", [folder_of(name)] * count)
        groups = _texts(sides["groups"], "groups", [""] * count)
        for set_id, (features, kept), label, group in zip(ids, sets, labels, groups, strict=True):
            found = FoundSet(set_id, features, label, group, may_be_padded=is_bare and count == 1)
            found.extras = {extra: values[kept] for extra, values in next(extras).items()}
            yield found


def _rows(array: Any, transposed: bool) -> tuple[int, ...]:
    """The shape of an array of features, less the axis of their dimensions."""
    shape = tuple(array.shape)
    return shape if len(shape) < 2 else (*shape[:-2], shape[-1 if transposed else -2])


def _extras_by_set(
    array: Any, offered: Mapping[str, list[Any]], sides: Arrays, options: Options, transposed: bool
) -> Iterator[dict[str, np.ndarray]]:
    """Each set's extras, still with a row for each row of padding."""
    if isinstance(array, Cells):
        yield from _extras_by_cell(array, offered, options, transposed)
        return
    is_batch = len(array.shape) == 3
    rows = _rows(array, bool(options.transpose) if is_batch else transposed)
    extras, lengths = fitting_extras(offered, rows, options), _lengths(sides)
    if is_batch:
        lengths = np.ones(rows[0], np.int64)
    elif lengths is None or len(lengths) == 1:
        lengths = np.array(rows)
    pieces = {extra: cut_flat(values, lengths) for extra, values in extras.items()}
    for _ in lengths:
        yield {extra: next(own)[0 if is_batch else ALL_ROWS] for extra, own in pieces.items()}


def _extras_by_cell(
    cells: Cells, offered: Mapping[str, list[Any]], options: Options, transposed: bool
) -> Iterator[dict[str, np.ndarray]]:
    alike = {
        extra: [one for one in arrays if isinstance(one, Cells) and one.shape == cells.shape]
        for extra, arrays in offered.items()
    }
    for extra in (extra for extra in alike if options.source_of(extra) and not alike[extra]):
        raise InputError(f"its {extra} need a cell for each of its {cells.length:,} sets.")
    for place in range(cells.length):
        own = {extra: [one.at(place) for one in arrays] for extra, arrays in alike.items()}
        rows = _rows(cells.at(place), transposed) if any(own.values()) else (0,)
        yield fitting_extras(own, rows, options)


def _listed(arrays: Arrays) -> str:
    shown = [f"{name!r} {tuple(array.shape)}" for name, array in list(arrays.items())[:8]]
    return ", ".join(shown) + (" and more" if len(arrays) > 8 else "") or "no arrays"


def _candidates(arrays: Arrays, options: Options) -> list[str]:
    """The arrays that could hold features. Several must be alike, and are then a set each."""
    sides = {options.lengths, options.mask, options.labels, *map(options.source_of, EXTRA_OPTIONS)}
    sides |= {name for names in _SIDE_NAMES.values() for name in names}
    others = {name: array for name, array in arrays.items() if name not in sides}
    keys = [name for name, array in others.items() if _may_hold_features(array)]
    shapes = [arrays[key].shape for key in keys if arrays[key].shape[0]]
    widths = {shape[0 if options.transpose else -1] for shape in shapes}
    are_alike = len(widths) <= 1 and all(len(shape) == 2 for shape in shapes)
    is_one_thing = any(name in arrays for name in _SIZE_ROLES)
    has_points = any(name in keys for name in _POINT_NAMES)  # which may or may not be meant
    if not keys or has_points or (len(keys) > 1 and (is_one_thing or not are_alike)):
        raise InputError(f"choose its features with `key`, from {_listed(arrays)}.")
    if len(keys) > 1:  # a set that was saved in another shape must be reported, not dropped
        return [
            n for n, a in others.items() if n in keys or (a.shape and a.dtype.kind in REAL_KINDS)
        ]
    return keys


def _may_hold_features(array: Any) -> bool:
    if array.dtype.kind == "O":  # cells, or a pickle whose refusal says how to convert it
        return bool(array.shape) and not array.dtype.metadata
    return len(array.shape) >= 2 and array.dtype.kind in REAL_KINDS + "c"


def _array_per_set(
    arrays: Arrays, keys: list[str], prefix: str, options: Options
) -> Iterator[Finding]:
    if options.lengths or options.mask or any(map(options.source_of, EXTRA_OPTIONS)):
        raise InputError(f"choose its features with `key`, from {_listed(arrays)}.")
    names = [prefix + as_text(key) for key in keys]
    labels = _texts(_side("labels", arrays, options), "labels", list(map(folder_of, names)))
    groups = _texts(_side("groups", arrays, options), "groups", [""] * len(keys))
    transposed = bool(options.transpose)
    for key, name, label, group in zip(keys, names, labels, groups, strict=True):
        try:
            found = FoundSet(name, _whole(arrays[key], name, options, transposed)[0], label, group)
            found.may_be_padded = options.padding is None
            yield found
        except InputError as error:
            yield Bad(str(error))


def _whole(array: Any, name: str, options: Options, transposed: bool) -> Cut:
    check_set_bytes(array.shape[0] * row_bytes(array), name)
    return _finished(array[:], name, options, transposed)


def _finished(values: Any, name: str, options: Options, transposed: bool) -> Cut:
    features = as_set(np.transpose(values) if transposed else values, f"set {name!r}")
    return strip_padding(features, options)


def _side(role: str, arrays: Arrays, options: Options, stack: ExitStack | None = None) -> Any:
    """An array that goes with the features: the one that a flag names, or one of a usual name."""
    is_overruled = options.lengths or options.mask or (role == "mask" and options.padding)
    if (given := getattr(options, role) if role in ("lengths", "mask", "labels") else None) is None:
        if is_overruled and role in _SIZE_ROLES:
            return None
        return next((arrays[name] for name in _SIDE_NAMES[role] if name in arrays), None)
    if given in arrays:
        return arrays[given]
    if stack is None or not os.path.isfile(given):
        raise InputError(f"`{role}={given!r}` is no file, and none of {_listed(arrays)}.")
    if given.lower().endswith(".npy"):
        return stack.enter_context(open_numpy(given))[UNNAMED]
    return np.loadtxt(given, encoding="utf-8-sig", ndmin=1 if role == "lengths" else 2)


def _load(array: Any) -> np.ndarray:
    return np.atleast_1d(array[()] if hasattr(array, "ndim") else array[:])


def _cut(
    array: Any, name: str, sides: Arrays, options: Options, transposed: bool
) -> tuple[int, Iterator[Cut]]:
    """How many sets an array holds, and those sets."""
    if isinstance(array, Cells):
        cells = range(array.length)
        return array.length, (_finished(array.at(n), str(n), options, transposed) for n in cells)
    has_set_shape = len(array.shape) in (2, 3) or array.shape == (0,)
    if array.dtype.kind not in REAL_KINDS or not has_set_shape:
        if array.dtype.hasobject:
            _load(array)  # a pickle's refusal says how to convert it
        raise InputError(
            f"its array holds {array.dtype} in shape {array.shape}, but must hold real numbers as "
            "(features, dimension) or (sets, features, dimension)."
        )
    lengths, mask = _lengths(sides), sides["mask"]
    if len(array.shape) == 3:
        if not array.shape[0] or not array.shape[1] * array.shape[2]:
            raise InputError(f"its array of shape {array.shape} holds no features.")
        return array.shape[0], cut_padded(array, lengths, mask, options)
    if lengths is not None and len(lengths) != 1:
        sets = cut_flat(array[:].T if transposed else array, lengths)
        return len(lengths), ((features, ALL_ROWS) for features in sets)
    if lengths is None and mask is None:
        return 1, iter([_whole(array, name, options, transposed)])
    mask = None if mask is None else _load(mask).reshape(1, -1)
    return 1, cut_padded(array[:][np.newaxis], lengths, mask, options)


def _lengths(sides: Arrays) -> np.ndarray | None:
    if sides["lengths"] is not None:
        return as_lengths(_load(sides["lengths"]), "lengths")
    if sides["offsets"] is None:
        return None
    offsets = as_lengths(_load(sides["offsets"]), "offsets")
    return as_lengths(np.diff(offsets), "offsets' differences")


def _check_orientation(array: Any, arrays: Arrays, transposed: bool) -> None:
    """The number of keypoints, where a file has them, tells which axis counts the features."""
    points = next((arrays[name] for name in _POINT_NAMES if name in arrays), None)
    if points is None or len(points.shape) != 2 or len(array.shape) != 2:
        return
    size, dimension = array.shape[::-1] if transposed else array.shape
    if size not in points.shape and dimension == points.shape[0]:
        raise InputError(
            f"its features have shape {array.shape} for {dimension} keypoints. "
            f"Give `transpose={not transposed}`."
        )


def _texts(array: Any, role: str, defaults: list[str]) -> list[str]:
    """An id, a label or a group for each set: the array's, or else the defaults."""
    count = len(defaults)
    if array is None or (count == 1 and np.prod(array.shape) != 1):  # those are the features' own
        return defaults
    if np.prod(array.shape) != count:
        raise InputError(f"it has {count:,} sets, but its {role} have shape {array.shape}.")
    return [as_text(value) for value in _load(array).ravel().tolist()]
