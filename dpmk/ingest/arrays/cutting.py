"""Cutting a padded batch or a flat array into sets, a few megabytes at a time."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.errors import InputError
from dpmk.ingest.arrays.views import row_bytes
from dpmk.ingest.cleaning import MASK
from dpmk.ingest.findings import BATCH_BYTES, check_set_bytes, unclear
from dpmk.ingest.options import Options

Piece: TypeAlias = tuple[np.ndarray, dict[str, np.ndarray]]
"""A set's features, and whatever else has a row for each of them."""


def as_lengths(values: np.ndarray, name: str) -> np.ndarray:
    is_list = values.size == max(values.shape, default=1) and values.dtype.kind in "iuf"
    if not is_list or not ((values >= 0) & (values < 2**53) & (values % 1 == 0)).all():
        raise InputError(f"its {name} must be a list of whole numbers, none of them negative.")
    return values.ravel().astype(np.int64)


def check_lengths(lengths: np.ndarray, n_rows: int, options: Options) -> None:
    if (total := lengths.sum(dtype=float)) != n_rows:
        message = f"its lengths add up to {total:,.0f}, not to its {n_rows:,} rows."
        if len(lengths) == n_rows and options.lengths:
            cure = " If they name each row's set, give them as `set_ids`."
            raise unclear(message + cure, lengths=None, set_ids=options.lengths)
        raise InputError(message)


def cut_flat(
    array: Any, extras: Mapping[str, Any], lengths: np.ndarray, options: Options
) -> Iterator[Piece]:
    """Sets from (total, d)."""
    check_lengths(lengths, array.shape[0], options)
    offsets, width = offsets_of(lengths), row_bytes(array)
    check_set_bytes(int(lengths.max(initial=0)) * width, str(lengths.argmax()))
    for sets in group_into_blocks((lengths, BATCH_BYTES // width)):
        rows = slice(int(offsets[sets.start]), int(offsets[sets.stop]))
        parts = (split_rows(own[rows], lengths[sets]) for own in (array, *extras.values()))
        for features, *own in zip(*parts, strict=True):
            yield features, dict(zip(extras, own, strict=True))


def split_rows(rows: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    return [rows[start:stop] for start, stop in pairwise(offsets_of(sizes).tolist())]


def cut_padded(
    array: Any, extras: Mapping[str, Any], lengths: np.ndarray | None, mask: Any, transposed: bool
) -> Iterator[Piece]:
    """Sets from (n, m, d)."""
    if not all(array.shape):
        raise InputError(f"its array of shape {array.shape} holds no features.")
    n_sets, size = array.shape[0], array.shape[2 if transposed else 1]
    if lengths is not None and (len(lengths) != n_sets or (lengths > size).any()):
        raise InputError(f"its {n_sets:,} sets need as many lengths, each of at most {size:,}.")
    if mask is not None and tuple(mask.shape) not in ((n_sets, size), (n_sets, size, 1)):
        raise unclear(
            f"its mask has shape {mask.shape}, but must be {(n_sets, size)}. "
            "If it does not mark padding, give `padding='none'`.",
            padding="none",
            mask=None,
        )
    check_set_bytes(row_bytes(array), "0")
    step, beside = max(BATCH_BYTES // row_bytes(array), 1), dict(extras)
    beside |= {} if mask is None else {MASK: mask}
    for first in range(0, n_sets, step):
        places = slice(first, min(first + step, n_sets))
        sets = array[places].swapaxes(1, 2) if transposed else array[places]
        parts = (own[places] for own in beside.values())
        for place, (features, *own) in enumerate(zip(sets, *parts, strict=True), first):
            piece = features, dict(zip(beside, own, strict=True))
            yield (
                piece
                if lengths is None or mask is not None
                else shortened(piece, lengths[place], place)
            )


def shortened(piece: Piece, length: int, name: object) -> Piece:
    features, extras = piece
    n_padding = len(features) - length
    if n_padding < 0:
        raise InputError(f"set {name} has {len(features):,} rows, fewer than its length.")
    if length and n_padding and not features[:n_padding].any() and features[-1].any():
        raise InputError(
            f"set {name} seems padded at its start, which lengths cannot say. "
            "Give `mask`, or `padding=0` alone."
        )
    # A view would keep the padding in memory.
    return features[:length].copy(), {name: own[:length] for name, own in extras.items()}
