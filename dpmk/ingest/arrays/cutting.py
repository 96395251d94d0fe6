"""Cutting a padded batch or a flat array into sets, a few megabytes at a time."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.errors import InputError
from dpmk.ingest.findings import BATCH_BYTES, FoundSet, check_set_bytes
from dpmk.ingest.options import Options

Cut: TypeAlias = tuple[np.ndarray, slice | np.ndarray]
"""A set without its padding, and which of its rows were kept, so that its extras can follow."""

ALL_ROWS = slice(None)


def row_bytes(array: Any) -> int:
    return max(math.prod(array.shape[1:]) * array.dtype.itemsize, 1)


def as_lengths(values: np.ndarray, name: str) -> np.ndarray:
    is_list = values.size == max(values.shape, default=1) and values.dtype.kind in "iuf"
    if not is_list or not ((values >= 0) & (values < 2**53) & (values % 1 == 0)).all():
        raise InputError(f"its {name} must be a list of whole numbers, none of them negative.")
    return values.ravel().astype(np.int64)


def cut_flat(array: Any, lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Sets from (total, d)."""
    if lengths.sum(dtype=float) != array.shape[0]:
        raise InputError(
            f"its lengths add up to {lengths.sum():,}, not to its {array.shape[0]:,} rows."
        )
    offsets, width = offsets_of(lengths), row_bytes(array)
    check_set_bytes(int(lengths.max(initial=0)) * width, str(lengths.argmax()))
    for sets in group_into_blocks((lengths, BATCH_BYTES // width)):
        rows = array[int(offsets[sets.start]) : int(offsets[sets.stop])]
        yield from split_rows(rows, lengths[sets])


def split_rows(rows: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    return [rows[start:stop] for start, stop in pairwise(offsets_of(sizes).tolist())]


def cut_padded(
    array: Any, lengths: np.ndarray | None, mask: Any, options: Options
) -> Iterator[Cut]:
    """Sets from (n, m, d)."""
    n_sets, size = array.shape[0], array.shape[2 if options.transpose else 1]
    if lengths is not None and (len(lengths) != n_sets or (lengths > size).any()):
        raise InputError(f"its {n_sets:,} sets need as many lengths, each of at most {size:,}.")
    if mask is not None and tuple(mask.shape) not in ((n_sets, size), (n_sets, size, 1)):
        raise InputError(
            f"its mask has shape {mask.shape}, but must be {(n_sets, size)}. "
            "If it does not mark padding, give `padding='none'`."
        )
    check_set_bytes(row_bytes(array), "0")
    step = max(BATCH_BYTES // row_bytes(array), 1)
    for first in range(0, n_sets, step):
        places = slice(first, first + step)
        sets = array[places].swapaxes(1, 2) if options.transpose else array[places]
        if mask is not None:
            yield from _masked(sets, mask[places].reshape(len(sets), size), first)
        elif lengths is not None:
            yield from _shortened(sets, lengths[places], first)
        else:
            if options.padding is None and n_sets > 1:
                _refuse_zero_ends(sets, first)
            yield from (strip_padding(values, options) for values in sets)


def _masked(sets: np.ndarray, mask: np.ndarray, first: int) -> Iterator[Cut]:
    if not ((mask == 0) | (mask == 1)).all():
        raise InputError("its mask must hold only 1 for a feature and 0 for padding.")
    for place, (values, keep) in enumerate(zip(sets, mask.astype(bool), strict=True), first):
        kept = values[keep]
        if len(kept) and not kept.any() and values.any():
            raise InputError(
                f"its mask keeps only the all-zero rows of set {place}. It must be true for "
                "features, not for padding: invert it."
            )
        yield kept, keep


def _shortened(sets: np.ndarray, lengths: np.ndarray, first: int) -> Iterator[Cut]:
    for place, (values, length) in enumerate(zip(sets, lengths.tolist(), strict=True), first):
        n_padding = len(values) - length
        if length and n_padding and not values[:n_padding].any() and values[-1].any():
            raise InputError(
                f"set {place} seems padded at its start, which lengths cannot say. "
                "Give `mask`, or `padding=0` alone."
            )
        yield values[:length].copy(), slice(length)  # a view would keep the padding in memory


def _refuse_zero_ends(sets: np.ndarray, first: int) -> None:
    for end, verb in ((-1, "ends"), (0, "starts")):
        if sets.size and len(padded := np.flatnonzero(~sets[:, end].any(axis=1))):
            raise InputError(
                f"set {first + padded[0]} {verb} with an all-zero row, which may be padding. Give "
                "`lengths` or `mask`, drop such rows with `padding=0`, or keep them with "
                "`padding='none'`."
            )


def strip_padding(features: np.ndarray, options: Options) -> Cut:
    """Less the rows at either end that hold only the value of `padding`."""
    if (value := options.padding_value()) is None:
        return features, ALL_ROWS
    is_padding = np.isnan(features) if math.isnan(value) else features == value
    real = np.flatnonzero(~is_padding.all(axis=1))
    kept = slice(real[0], real[-1] + 1) if len(real) else slice(0)
    return features[kept].copy(), kept


def strip_set(found: FoundSet, options: Options) -> FoundSet:
    """A table's set, less its rows of padding."""
    found.features, kept = strip_padding(found.features, options)
    found.extras = {name: values[kept] for name, values in found.extras.items()}
    found.may_be_padded = options.padding is None
    return found
