"""Signatures filed by set, for work on a few chosen sets rather than on whole partitions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.errors import InputError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.native.jit import compiled
from dpmk.pyramid.signing.signatures import (
    MAX_PARTITION_SETS,
    SET_BITS,
    Signatures,
    count_of,
    frozen_signatures,
    self_matches,
    set_of,
)

_MOST_TOP_BITS = 24


class SetSignature(NamedTuple):
    """One set's (bin, count) list. Within a segment the keys ascend."""

    size: int
    starts: np.ndarray  # (segments + 1,) int64
    keys: np.ndarray  # uint64
    counts: np.ndarray  # uint32
    totals: np.ndarray
    pooled: np.ndarray


def encoding_heights(grids: Grids, one: SetSignature) -> tuple[np.ndarray, np.ndarray]:
    """A set as a vector, whose dot products are the kernel's values. Masses are written in unary.

    Gives the height of a unit of mass in each segment and, last, at the top level; and the
    vector's dense part, which is the pooled one and a mark that only empty sets have.
    """
    values, is_normalised = grids.level_values, grids.parameters.normalize
    squares = np.append(np.tile(values[:-1], grids.n_pyramids), values[-1] * grids.n_pyramids)
    own = self_matches(grids, np.array([one.size]), one.totals[None])[0]
    share = grids.pooling.share if grids.pooling else 0.0
    squares *= (1 - share) / (own or 1) if is_normalised else grids.mass_unit / grids.n_pyramids
    dense = [np.array([(1 - share) ** 0.5 * (is_normalised and not own)])]
    if grids.pooling:
        length = np.linalg.norm(one.pooled)
        marks = np.array([1.0, 0] if length else [0, 2**0.5])
        dense.append(np.append(one.pooled / (length or 1), marks) * (share / 2) ** 0.5)
    return np.sqrt(squares), np.concatenate(dense)


def check_encodable(grids: Grids) -> None:
    if grids.pooling and grids.pooling.sharpness:
        raise InputError("This kernel is a model's own, and has no vectors. Use `kernel='auto'`.")


def split(part: Signatures, chosen: np.ndarray | None = None) -> list[SetSignature]:
    """The signature of each set of a partition, or of each chosen one."""
    n_sets, n_segments = len(part.sizes), len(part.starts) - 1
    chosen = np.arange(n_sets) if chosen is None else chosen
    wanted = np.zeros(n_sets, np.bool_)
    wanted[chosen] = True
    lengths = np.zeros((n_sets, n_segments), np.int64)
    _count_entries(part, lengths)
    offsets = offsets_of((lengths * wanted[:, None]).ravel())
    starts = offsets[np.arange(n_sets)[:, None] * n_segments + np.arange(n_segments + 1)]
    keys, counts = np.empty(offsets[-1], np.uint64), np.empty(offsets[-1], np.uint32)
    _deal_entries(part, wanted, starts[:, 0].copy(), keys, counts)
    spans = [slice(starts[i, 0], starts[i, -1]) for i in chosen]
    return [
        SetSignature(
            int(part.sizes[i]),
            starts[i] - span.start,
            keys[span],
            counts[span],
            part.totals[i],
            part.pooled[i],
        )
        for i, span in zip(chosen, spans, strict=True)
    ]


def regroup(sets: Sequence[SetSignature], among: SetSignature | None = None) -> list[Signatures]:
    """Any sets as consecutive partitions, just as signing them together would give.

    With `among`, only that set's bins are kept, which is all that a match with it needs.
    """
    step = MAX_PARTITION_SETS
    return [_join(sets[start : start + step], among) for start in range(0, len(sets), step)]


def _join(sets: Sequence[SetSignature], among: SetSignature | None) -> Signatures:
    starts, keys = (among.starts, among.keys) if among else _all_bins(sets)
    order = np.argsort(keys).astype(np.uint32)
    # Keys are well mixed, so their top bits lead to within a step or two of their sorted place.
    shift = 64 - min((8 * len(keys) + 1).bit_length(), _MOST_TOP_BITS)
    firsts = offsets_of(np.bincount((keys >> shift).astype(np.int64), minlength=2**64 >> shift))
    lookup = (
        firsts.astype(np.uint32),
        np.append(keys[order], ~np.uint64(0)),
        np.append(order, order[:1]),
    )
    found = np.empty((2, sum(len(one.keys) for one in sets) + 1), np.uint32)
    n_found = 0
    for number, one in enumerate(sets):
        n_found = _find_bins(one.keys, one.counts, number, lookup, shift, found, n_found)
    holders, entries = np.zeros(len(keys), np.uint16), np.empty(n_found, np.uint32)
    _file_by_bin(found, holders, np.empty(len(keys), np.uint32), entries)
    sizes = np.array([one.size for one in sets], np.int64)
    segments = np.column_stack([starts, offsets_of(holders)[starts]])
    totals, pooled = np.array([one.totals for one in sets]), np.array([one.pooled for one in sets])
    return frozen_signatures(sizes, segments, keys, entries, holders, totals, pooled)


def _all_bins(sets: Sequence[SetSignature]) -> tuple[np.ndarray, np.ndarray]:
    """Where each segment starts among the keys that any of the sets holds, and those keys."""
    by_segment = zip(*(np.split(one.keys, one.starts[1:])[:-1] for one in sets), strict=True)
    keys = [np.unique(np.concatenate(pieces), return_counts=True)[0] for pieces in by_segment]
    return offsets_of(list(map(len, keys))), np.concatenate([np.empty(0, np.uint64), *keys])


@compiled
def _find_bins(
    keys: np.ndarray,
    counts: np.ndarray,
    number: int,
    lookup: tuple,
    shift: int,
    found: np.ndarray,
    n_found: int,
) -> int:
    """List the bin and the entry of each key that the lookup has."""
    (firsts, sorted_keys, bins), end = lookup, np.uint64(n_found)
    for index in range(len(keys) if len(bins) else 0):
        place = np.uint64(firsts[keys[index] >> np.uint64(shift)])
        while sorted_keys[place] < keys[index]:
            place += np.uint64(1)
        found[0, end], found[1, end] = bins[place], counts[index] << SET_BITS | number
        end += np.uint64(sorted_keys[place] == keys[index])
    return int(np.int64(end))


@compiled
def _file_by_bin(
    found: np.ndarray, holders: np.ndarray, cursors: np.ndarray, entries: np.ndarray
) -> None:
    for index in range(len(entries)):
        holders[found[0, index]] += 1
    start = 0
    for number in range(len(holders)):
        cursors[number], start = start, start + holders[number]
    for index in range(len(entries)):
        entries[cursors[found[0, index]]] = found[1, index]
        cursors[found[0, index]] += 1


@compiled
def _count_entries(part: Signatures, lengths: np.ndarray) -> None:
    for segment in range(len(part.starts) - 1):
        for entry in part.entries[part.starts[segment, 1] : part.starts[segment + 1, 1]]:
            lengths[set_of(entry), segment] += 1


@compiled
def _deal_entries(
    part: Signatures, wanted: np.ndarray, cursors: np.ndarray, keys: np.ndarray, counts: np.ndarray
) -> None:
    start = 0
    for index in range(len(part.keys)):
        for entry in part.entries[start : start + part.holders[index]]:
            owner = set_of(entry)
            if wanted[owner]:
                keys[cursors[owner]], counts[cursors[owner]] = part.keys[index], count_of(entry)
                cursors[owner] += 1
        start += part.holders[index]
