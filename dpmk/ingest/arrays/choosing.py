"""Which of a bundle's arrays holds the features, and which go with them."""

import math
import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from dpmk.errors import InputError
from dpmk.ingest.arrays.extras import POSITION_NAMES
from dpmk.ingest.arrays.side_files import open_side_file
from dpmk.ingest.arrays.views import UNNAMED, Cells
from dpmk.ingest.findings import unclear
from dpmk.ingest.options import EXTRA_OPTIONS, ROLES, Options
from dpmk.ingest.roles import A_SET
from dpmk.pyramid.sets import REAL_KINDS

Arrays = Mapping[str, Any]

FEATURE_NAMES = ("features", "descriptors", "feats")
CUTTING = ("lengths", "offsets", "mask", "set_ids")
SIDE_NAMES = {
    "lengths": ("lengths",),
    "offsets": ("offsets",),
    "mask": ("mask", "masks", "attention_mask"),
    "set_ids": ("set_ids", "bag_ids", "bag_id", "bagid", "milbag", "graph_indicator"),
    "ids": ("ids",),
    "labels": ("labels", "label", "bag_labels", "bag_label", "nlab"),
    "groups": ("groups", "group"),
}
_A_LENGTH = re.compile(r"len(gth)?s?$|sizes?$|counts?$|^n(um)?_")
_OF_ANY_SIDE = {name for names in SIDE_NAMES.values() for name in names}


def feature_key(arrays: Arrays, options: Options) -> str | None:
    """The array that is known by its name to hold the features."""
    names = (UNNAMED, options.key) if options.key else (UNNAMED, *FEATURE_NAMES)
    return next((name for name in names if name in arrays), None)


def listed(arrays: Arrays) -> str:
    shown = [f"{name!r} {tuple(array.shape)}" for name, array in list(arrays.items())[:8]]
    return ", ".join(shown) + (" and more" if len(arrays) > 8 else "") or "no arrays"


def no_key(arrays: Arrays) -> InputError:
    sizes = {
        n: math.prod(a.shape)
        for n, a in arrays.items()
        if _may_hold_features(a) and n not in POSITION_NAMES
    }
    cure = {"key": max(sizes, key=sizes.__getitem__)} if sizes else {}
    return unclear(f"choose its features with `key`, from {listed(arrays)}.", **cure)


def candidates(arrays: Arrays, options: Options) -> list[str]:
    """The arrays that could hold features. Several must be alike, and are then a set each."""
    named = {
        getattr(options, option) for option in (*ROLES, "lengths", "mask", "set_ids", "labels")
    }
    named |= set(map(options.source_of, EXTRA_OPTIONS))
    others = {
        n: array for n, array in arrays.items() if n not in named and _short(n) not in _OF_ANY_SIDE
    }
    keys = [name for name, array in others.items() if _may_hold_features(array)]
    shapes = [arrays[key].shape for key in keys if arrays[key].shape[0]]
    widths = {shape[0 if options.transpose else -1] for shape in shapes}
    are_alike = len(widths) <= 1 and all(len(shape) == 2 for shape in shapes)
    is_one_thing = any(
        _short(n) in (*SIDE_NAMES["set_ids"], *CUTTING, *POSITION_NAMES) for n in arrays
    )
    if len(keys) > 1 and are_alike and not is_one_thing:
        # A set that was saved in another shape must be reported, not dropped.
        return [
            n
            for n, a in others.items()
            if _may_hold_features(a) or (a.shape and a.dtype.kind in REAL_KINDS)
        ]
    keys = [key for key in keys if _short(key) not in POSITION_NAMES]
    if len(keys) > 1:  # MATLAB has no vectors, only thin matrices
        keys = [key for key in keys if 1 not in arrays[key].shape[:2] or len(arrays[key].shape) > 2]
    if len(keys) != 1:
        raise no_key(arrays)
    return keys


def find_side(role: str, arrays: Arrays, key: str, options: Options, stack: ExitStack) -> Any:
    """An array that goes with the features: named by an option, or of a usual name."""
    if given := getattr(options, role, None):
        return (
            arrays[given] if given in arrays else open_side_file(role, given, stack, listed(arrays))
        )
    is_overruled = options.lengths or options.mask or options.set_ids or options.id_column
    if role in CUTTING and (is_overruled or (role == "mask" and options.padding)):
        return None
    # One in the features' own struct comes first, and one in another struct is not theirs.
    near = sorted(arrays, key=lambda name: "." not in name)
    near = [name for name in near if "." not in name or name.split(".")[0] == key.split(".")[0]]
    found = (
        arrays[n] for usual in SIDE_NAMES[role] for n in near if _short(n) == usual and n != key
    )
    return next(found, None)


def check_batch(batch: Any, unused: Arrays, is_cut: bool) -> None:
    """Refuse (n, m, d) features if what else the file has says that they are not just that."""
    shape, axes = batch.shape, getattr(getattr(batch, "metadata", None), "dimension_names", None)
    is_a_set = [bool(A_SET.fullmatch(str(axis).lower())) for axis in axes or "..."]
    signs = ["the names of its axes"] if any(is_a_set) and not is_a_set[0] else []
    for name, array in unused.items():
        size, short = math.prod(array.shape), _short(name)
        if short in ("y", "target", "targets") and size != shape[0] and size in shape[1:]:
            signs.append(f"the size of {name!r}")
        is_mask = "mask" in short and tuple(array.shape) == shape[:2]
        if not is_cut and (is_mask or (size == shape[0] and _A_LENGTH.search(short))):
            option = "mask" if is_mask else "lengths"
            raise unclear(
                f"its array {name!r} may mark padding. Apply it with `{option}`, or keep all rows "
                "with `padding='none'`.",
                **{option: name},
            )
    if signs:
        raise InputError(
            f"by {signs[0]}, its sets are not along the first axis of {shape}. Save the array as "
            "(sets, features, dimension)."
        )


def _short(name: str) -> str:
    return re.split(r"[./]", name)[-1].casefold()


def _may_hold_features(array: Any) -> bool:
    if array.dtype.kind == "O":  # cells, or a pickle whose refusal says how to convert it
        return isinstance(array, Cells) or (bool(array.shape) and not array.dtype.metadata)
    return len(array.shape) >= 2 and array.dtype.kind in REAL_KINDS + "c"
