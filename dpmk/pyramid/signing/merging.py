"""Partitions made of other partitions' sets, just as signing those sets together would give."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import compiled, inlined
from dpmk.pyramid.signing.signatures import (
    MAX_PARTITION_SETS,
    SET_MASK,
    Signatures,
    frozen_signatures,
    set_of,
)

_LANES = 16  # entries copied at once, which may overrun a bin's own


class _Bins(NamedTuple):
    """As in `Signatures`, with room to read past the ends."""

    starts: np.ndarray
    keys: np.ndarray
    entries: np.ndarray
    holders: np.ndarray

    @classmethod
    def allocate(cls, starts: np.ndarray) -> "_Bins":
        n_bins, n_entries = starts[-1] + _LANES
        keys, holders = np.empty(n_bins, np.uint64), np.empty(n_bins, np.uint16)
        return cls(np.zeros_like(starts), keys, np.empty(n_entries, np.uint32), holders)

    @property
    def n_entries(self) -> int:
        return self.starts[-1, 1]

    def cut_to_size(self) -> "_Bins":
        n_bins, n_entries = self.starts[-1]
        return _Bins(
            self.starts, self.keys[:n_bins], self.entries[:n_entries], self.holders[:n_bins]
        )


def gather(pieces: Iterable[tuple[Signatures, np.ndarray, np.ndarray]]) -> Signatures:
    """Each piece is a partition, some of its sets, and their places in the new one. Both ascend."""
    waiting, places, tables = [], [], []
    for part, chosen, targets in pieces:
        waiting.append(_bins_of(part, chosen, targets))
        places.append(targets)
        tables.append([table[chosen] for table in (part.sizes, part.totals, part.pooled)])
    while len(waiting) > 1:
        waiting.sort(key=lambda bins: -bins.n_entries)  # so that large ones are copied least
        one, other = waiting.pop(), waiting.pop()
        waiting.append(_Bins.allocate(one.starts + other.starts))
        _merge(one, other, waiting[-1])
    order = np.concatenate(places).argsort()
    sizes, *further = (np.concatenate(table)[order] for table in zip(*tables, strict=True))
    return frozen_signatures(sizes, *waiting[0].cut_to_size(), *further)


def add_counts(one: Signatures, other: Signatures) -> Signatures:
    """The counts of two consecutive runs of one partition's features. A set may lie in both."""
    every = np.arange(len(one.sizes))
    bins = _Bins.allocate(one.starts + other.starts)
    _merge(_bins_of(one, every, every), _bins_of(other, every, every), bins)
    return frozen_signatures(one.sizes + other.sizes, *bins.cut_to_size(), one.totals, one.pooled)


def select(parts: Sequence[Signatures], chosen: np.ndarray) -> list[Signatures]:
    """Some ascending sets of consecutive partitions, as partitions of their own."""
    edges = offsets_of([len(part.sizes) for part in parts])
    return [
        gather_from(parts.__getitem__, edges, own)
        for own in np.split(chosen, range(MAX_PARTITION_SETS, len(chosen), MAX_PARTITION_SETS))
        if len(own)
    ]


def gather_from(
    read: Callable[[int], Signatures], edges: np.ndarray, sets: np.ndarray
) -> Signatures:
    """One partition of some ascending sets, given the others' edges and a way to read one."""
    return gather((read(owner), chosen, places) for owner, chosen, places in by_owner(edges, sets))


def by_owner(edges: np.ndarray, sets: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Each partition that holds some of these sets, their places in it, and their places here."""
    owners = edges.searchsorted(sets, "right") - 1
    return [
        (owner, sets[owners == owner] - edges[owner], np.flatnonzero(owners == owner))
        for owner in np.unique(owners[sets >= 0]).tolist()
    ]


def _bins_of(part: Signatures, chosen: np.ndarray, targets: np.ndarray) -> _Bins:
    numbers, bins = np.full(len(part.sizes), -1, np.int32), _Bins.allocate(part.starts)
    numbers[chosen] = targets
    _keep(part, numbers, np.empty(np.diff(part.starts[:, 1]).max(initial=0) + 1, np.uint32), bins)
    return bins


@compiled
def _keep(part: Signatures, numbers: np.ndarray, n_before: np.ndarray, out: _Bins) -> None:
    """Renumber the sets, and drop those whose number is negative. No branch depends on them."""
    n_bins = n_entries = np.uint64(0)
    for segment in range(len(part.starts) - 1):
        (first_bin, first), (last_bin, last) = part.starts[segment], part.starts[segment + 1]
        entries = part.entries[first:last]
        for index in range(len(entries)):
            number = numbers[np.uint64(set_of(entries[index]))]
            n_before[index] = n_entries
            out.entries[n_entries] = entries[index] & ~SET_MASK | number
            n_entries += np.uint64(number >= 0)
        n_before[len(entries)], start = n_entries, np.uint64(0)
        for index in range(np.uint64(first_bin), np.uint64(last_bin)):
            stop = start + part.holders[index]
            n_holders = n_before[stop] - n_before[start]
            out.keys[n_bins], out.holders[n_bins] = part.keys[index], n_holders
            n_bins, start = n_bins + np.uint64(n_holders > 0), stop
        out.starts[segment + 1, 0], out.starts[segment + 1, 1] = n_bins, n_entries


@compiled
def _merge(a: _Bins, b: _Bins, out: _Bins) -> None:
    i = j = from_a = from_b = n_bins = n_entries = np.uint64(0)
    for segment in range(1, len(out.starts)):
        end_a, end_b = np.uint64(a.starts[segment, 0]), np.uint64(b.starts[segment, 0])
        while (i < end_a) | (j < end_b):
            takes_a = np.uint64((i < end_a) & ((j >= end_b) | (a.keys[i] <= b.keys[j])))
            takes_b = np.uint64((j < end_b) & ((i >= end_a) | (b.keys[j] <= a.keys[i])))
            of_a, of_b = a.holders[i] * takes_a, b.holders[j] * takes_b
            out.keys[n_bins] = a.keys[i] * takes_a | b.keys[j] * takes_b
            _copy(a.entries, from_a, of_a, out.entries, n_entries)
            if takes_a & takes_b and _add_if_shared(
                out.entries, n_entries + of_a, b.entries[from_b]
            ):
                from_b, of_b = from_b + np.uint64(1), of_b - np.uint64(1)
            out.holders[n_bins] = of_a + of_b
            _copy(b.entries, from_b, of_b, out.entries, n_entries + of_a)
            if takes_a and of_b:
                _interleave(a.entries[from_a:][:of_a], b.entries[from_b:][:of_b], out, n_entries)
            i, j, from_a, from_b = i + takes_a, j + takes_b, from_a + of_a, from_b + of_b
            n_bins, n_entries = n_bins + np.uint64(1), n_entries + of_a + of_b
        out.starts[segment, 0], out.starts[segment, 1] = n_bins, n_entries


@inlined
def _add_if_shared(entries: np.ndarray, end: np.uint64, entry: np.uint32) -> bool:
    """Add an entry to the one before `end`, if both are of one set."""
    last = end - np.uint64(1)
    is_shared = set_of(entries[last]) == set_of(entry)
    entries[last] += entry & ~SET_MASK if is_shared else 0
    return is_shared


@inlined
def _copy(source: np.ndarray, start: int, count: int, target: np.ndarray, place: int) -> None:
    first, last, to = np.int64(start), np.int64(start + count), np.int64(place)
    simd.store(target, to, simd.load(source, first, _LANES))
    for row in range(first + _LANES, last, _LANES):
        simd.store(target, to + row - first, simd.load(source, row, _LANES))


@inlined
def _interleave(a: np.ndarray, b: np.ndarray, out: _Bins, start: int) -> None:
    """Put a bin's entries in order, where they lie as all of `a` and then all of `b`."""
    i, j, entries = len(a), len(b), out.entries[start:]
    if set_of(a[i - 1]) < set_of(b[0]):
        return
    while j:
        is_from_a = (i > 0) & (set_of(a[max(i - 1, 0)]) > set_of(b[j - 1]))
        entries[i + j - 1] = a[max(i - 1, 0)] if is_from_a else b[j - 1]
        i, j = i - is_from_a, j - (not is_from_a)
