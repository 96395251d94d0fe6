"""A block of column sets, laid out so that a row set can be matched with 512 of them at once.

A count is cut into layers, and min(a, b) is the sum over layers of the smaller piece. Each bin
takes the layers that are cheapest to match:

- *bits*, while many sets reach them: layer j has a bit for each set whose count exceeds j;
- or *bytes*, where counts are large: layer j has each set's count past 255 * j, up to 255;
- and *postings* for what is left: a list of sets and counts. A rare bin has only these.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, compiled, inlined
from dpmk.pyramid.native.keys import FREE, find_slot
from dpmk.pyramid.signing.signatures import Signatures, count_of, set_of

STRIP = 512
STRIP_WORDS = STRIP // 64
BYTE_LAYER = 255
POSTINGS_AT_ONCE = 8
_LOOKAHEAD = 8  # bins

# The columns of `Panels.places`. A negative depth counts byte layers, a positive one bit layers.
FIRST_LAYER, DEPTH, FIRST_POSTING, N_POSTINGS = range(4)

# Below this many holders in a strip, postings beat a layer, which must be fetched whole.
_HOLDERS_PER_BIT_LAYER = 4
_HOLDERS_PER_BYTE_LAYER = 12
# A byte layer costs as much as this many bit layers.
_BYTE_LAYER_COST = 5


class Panels(NamedTuple):
    sizes: np.ndarray  # (sets,)
    totals: np.ndarray  # as in `Signatures`
    pooled: np.ndarray  # likewise, but float32
    squares: np.ndarray  # (sets,): of the pooled vectors' lengths
    table_starts: np.ndarray  # (segments + 1,): each segment has a table of its own
    table: np.ndarray
    keys: np.ndarray  # (bins,)
    places: np.ndarray  # (bins, 4) int32
    bits: np.ndarray  # (strips, layers * STRIP_WORDS) uint64; layer 0 is empty, for padding
    bytes: np.ndarray  # (strips, layers * STRIP) uint8
    postings: np.ndarray  # int64: count << 32 | set, with room to read a whole vector at the end

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def squares_of(pooled: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", pooled, pooled).astype(np.float64)


class JoinedBins(NamedTuple):
    """The bins of several partitions, each numbered once."""

    table_starts: np.ndarray
    table: np.ndarray
    keys: np.ndarray
    numbers: list[np.ndarray]  # of each partition's bins


def join_bins(parts: Sequence[Signatures]) -> JoinedBins:
    most_bins = np.sum([np.diff(part.starts[:, 0]) for part in parts], axis=0)
    table_starts = offsets_of(most_bins * 3 // 2 + 1)
    table, keys = np.full(table_starts[-1], FREE, np.int32), np.empty(most_bins.sum(), np.uint64)
    numbers, n_bins = [np.empty(len(part.keys), np.int32) for part in parts], 0
    for part, own in zip(parts, numbers, strict=True):
        n_bins = _number_bins(part, table_starts, table, keys, n_bins, own)
    return JoinedBins(table_starts, table, keys[:n_bins], numbers)


def build_panels(parts: Sequence[Signatures]) -> Panels:
    """Join consecutive partitions' bins. This costs about as much as matching 1,000 row sets."""
    sizes = np.concatenate([part.sizes for part in parts])
    table_starts, table, keys, bins_of = join_bins(parts)
    places = aligned_zeros((len(keys), 4), np.int32)
    for part, bins in zip(parts, bins_of, strict=True):
        _tally(part, bins, places)

    n_strips = -(-len(sizes) // STRIP)
    n_postings, n_bit_layers, n_byte_layers = _choose_layers(places, n_strips)
    pooled = np.concatenate([part.pooled for part in parts], dtype=np.float32)
    panels = Panels(
        sizes,
        np.concatenate([part.totals for part in parts]),
        pooled,
        squares_of(pooled),
        table_starts,
        table,
        keys,
        places,
        aligned_zeros((n_strips, n_bit_layers * STRIP_WORDS), np.uint64),
        aligned_zeros((n_strips, n_byte_layers * STRIP), np.uint8),
        np.zeros(n_postings + POSTINGS_AT_ONCE, np.int64),
    )
    first_set = 0
    for part, bins in zip(parts, bins_of, strict=True):
        _fill(panels, part, bins, first_set)
        first_set += len(part.sizes)
    _complete_bit_layers(panels.places, panels.bits)
    return panels


@compiled
def _number_bins(
    part: Signatures,
    table_starts: np.ndarray,
    tables: np.ndarray,
    keys: np.ndarray,
    n_bins: int,
    bins: np.ndarray,
) -> int:
    for segment in range(len(table_starts) - 1):
        table = tables[table_starts[segment] : table_starts[segment + 1]]
        first, last = np.uint64(part.starts[segment, 0]), np.uint64(part.starts[segment + 1, 0])
        for index in range(first, last):
            slot = find_slot(table, keys, part.keys[index])
            if table[slot] == FREE:
                table[slot], keys[n_bins] = n_bins, part.keys[index]
                n_bins += 1
            bins[index] = table[slot]
    return n_bins


@compiled
def _tally(part: Signatures, bins: np.ndarray, tallies: np.ndarray) -> None:
    """Add to each bin's holders, features and largest count."""
    entry = np.uint64(0)
    for index in range(len(bins)):
        simd.prefetch(tallies, (bins[min(index + _LOOKAHEAD, len(bins) - 1)], 0))
        total = largest = 0
        for _ in range(part.holders[index]):
            count = count_of(part.entries[entry])
            total, largest = total + count, max(largest, count)
            entry += np.uint64(1)
        tally = tallies[np.uint32(bins[index])]
        tally[0] += part.holders[index]
        tally[1], tally[2] = min(tally[1] + total, 2**31 - 1), max(tally[2], largest)


@compiled
def _choose_layers(places: np.ndarray, n_strips: int) -> tuple[int, int, int]:
    """Turn tallies into places. The choice affects only the speed."""
    n_postings, n_bit_layers, n_byte_layers = 0, 1, 0
    enough = _HOLDERS_PER_BIT_LAYER * n_strips
    for index in range(len(places)):
        holders, total, largest = places[index, 0], places[index, 1], places[index, 2]
        first, depth, most_postings = 0, 0, holders
        is_heavy = total >= _BYTE_LAYER_COST * holders
        if is_heavy and holders >= _HOLDERS_PER_BYTE_LAYER * n_strips:
            first, depth, most_postings = n_byte_layers, -largest // BYTE_LAYER, 0
            n_byte_layers -= depth
        elif not is_heavy and holders >= enough:
            reaching = np.float64(holders)  # supposing that counts thin out geometrically
            while depth < largest and reaching >= enough / 2:
                depth, reaching = depth + 1, reaching * (1 - holders / total)
            first, most_postings = n_bit_layers, min(holders, (total - holders) // depth)
            n_bit_layers += depth
        places[index, FIRST_LAYER], places[index, DEPTH] = first, depth
        places[index, FIRST_POSTING], places[index, N_POSTINGS] = n_postings, 0
        n_postings += most_postings if depth < largest else 0
    return n_postings, n_bit_layers, n_byte_layers


@compiled
def _fill(panels: Panels, part: Signatures, bins: np.ndarray, first_set: int) -> None:
    start = 0
    for index in range(len(bins)):
        prefetch_bins(panels, bins, index)
        entries = part.entries[start : start + part.holders[index]]
        start += len(entries)
        place = panels.places[np.uint32(bins[index])]
        first, depth = np.int64(place[FIRST_LAYER]), np.int64(place[DEPTH])
        if depth < 0:
            _fill_bytes(panels.bytes, entries, first_set, first)
            continue
        posting = np.uint64(place[FIRST_POSTING] + place[N_POSTINGS])
        for entry in entries:
            column, count = np.uint64(first_set + set_of(entry)), count_of(entry)
            if depth:  # only the top layer; `_complete_bit_layers` does the rest
                strip, lane = divmod(column, np.uint64(STRIP))
                word = np.uint64((first + min(count, depth) - 1) * STRIP_WORDS) + (lane >> 6)
                panels.bits[strip, word] |= np.uint64(1) << (lane & np.uint64(63))
            if count > depth:
                panels.postings[posting] = (count - depth) << 32 | np.int64(column)
                posting += np.uint64(1)
        place[N_POSTINGS] = np.int64(posting) - place[FIRST_POSTING]


@inlined
def prefetch_bins(panels: Panels, bins: np.ndarray, index: int) -> None:
    """Fetch the place of a bin well ahead of `index`, and the postings of a nearer one."""
    far = bins[np.uint64(min(index + 2 * _LOOKAHEAD, len(bins) - 1))]
    near = bins[np.uint64(min(index + _LOOKAHEAD, len(bins) - 1))]
    simd.prefetch(panels.places, (far, 0))
    simd.prefetch(panels.postings, panels.places[np.uint32(near), FIRST_POSTING])


@inlined
def _fill_bytes(panel: np.ndarray, entries: np.ndarray, first_set: int, first: int) -> None:
    for entry in entries:
        strip, lane = divmod(first_set + set_of(entry), STRIP)
        count, layer = count_of(entry), first
        while count > 0:
            panel[strip, layer * STRIP + lane] = min(count, BYTE_LAYER)
            count, layer = count - BYTE_LAYER, layer + 1


@compiled
def _complete_bit_layers(places: np.ndarray, bits: np.ndarray) -> None:
    for index in range(len(places)):
        first, depth = places[index, FIRST_LAYER], places[index, DEPTH]
        for strip in range(len(bits) if depth > 1 else 0):
            above = simd.zeros(np.uint64, STRIP_WORDS)
            for layer in range(first + depth - 1, first - 1, -1):
                above = above | simd.load(bits, (strip, layer * STRIP_WORDS), STRIP_WORDS)
                simd.store(bits, (strip, layer * STRIP_WORDS), above)
