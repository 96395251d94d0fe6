"""Signatures filed by set, for work on a few chosen sets rather than on whole partitions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpmk.pyramid.grids import Grids
from dpmk.pyramid.jit import compiled, read_only
from dpmk.pyramid.sets import offsets_of
from dpmk.pyramid.signatures import (
    MAX_PARTITION_SETS,
    SET_BITS,
    Signatures,
    count_of,
    set_of,
)


class SetSignature(NamedTuple):
    """One set's (bin, count) list. Within a segment the keys ascend."""

    size: int
    starts: np.ndarray  # (segments + 1,) int64
    keys: np.ndarray  # uint64
    counts: np.ndarray  # uint32


def segment_values(grids: Grids) -> np.ndarray:
    """What a match in each segment adds to the unnormalised kernel, and last, one at the top."""
    values = grids.level_values
    return np.append(np.tile(values[:-1] / grids.n_pyramids, grids.n_pyramids), values[-1])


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
        SetSignature(int(part.sizes[i]), starts[i] - span.start, keys[span], counts[span])
        for i, span in zip(chosen, spans, strict=True)
    ]


def join(sets: Sequence[SetSignature]) -> Signatures:
    """One partition of 1 to 512 sets, just as signing them together would give."""
    n_segments = len(sets[0].starts) - 1
    starts = np.zeros((n_segments + 1, 2), np.int64)
    owners = np.arange(len(sets), dtype=np.uint32)
    lengths = np.array([np.diff(one.starts) for one in sets])
    pieces = [[np.empty(0, dtype)] for dtype in (np.uint64, np.uint32, np.uint16)]
    for segment in range(n_segments):
        spans = [(one, slice(*one.starts[segment : segment + 2])) for one in sets]
        keys = np.concatenate([one.keys[span] for one, span in spans])
        counts = np.concatenate([one.counts[span] for one, span in spans])
        entries = counts << SET_BITS | np.repeat(owners, lengths[:, segment])
        bins, holders = np.unique(keys, return_counts=True)
        filed = bins, entries[np.argsort(keys, kind="stable")], holders.astype(np.uint16)
        for field, piece in zip(pieces, filed, strict=True):
            field.append(piece)
        starts[segment + 1] = starts[segment] + (len(bins), len(entries))
    sizes = np.array([one.size for one in sets], np.int64)
    return Signatures(*map(read_only, (sizes, starts, *map(np.concatenate, pieces))))


def pick(parts: Sequence[Signatures], positions: Sequence[int] | np.ndarray) -> list[SetSignature]:
    """The chosen sets of consecutive partitions, in the given order. Positions may repeat."""
    edges = offsets_of(np.array([len(part.sizes) for part in parts]))
    wanted = np.arange(edges[-1])[np.asarray(positions, np.int64)]
    owners = np.searchsorted(edges, wanted, side="right") - 1
    found: dict[int, SetSignature] = {}
    for owner in np.unique(owners):
        own = wanted[owners == owner]
        found.update(zip(own.tolist(), split(parts[owner], own - edges[owner]), strict=True))
    return [found[position] for position in wanted.tolist()]


def regroup(sets: Sequence[SetSignature]) -> list[Signatures]:
    """Any number of sets as consecutive partitions."""
    step = MAX_PARTITION_SETS
    return [join(sets[start : start + step]) for start in range(0, len(sets), step)]


def select(parts: Sequence[Signatures], positions: Sequence[int] | np.ndarray) -> list[Signatures]:
    """The signatures of the chosen sets, in the given order, as consecutive partitions."""
    return regroup(pick(parts, positions))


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
