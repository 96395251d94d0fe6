"""A block of column sets, laid out so that a row set can be matched with 512 of them at once.

A count is cut into layers, and min(a, b) is the sum over layers of the smaller piece. Each bin
takes the form that is cheapest to match:

- *bits*: common, with small counts. Layer j has a bit for each set whose count exceeds j.
- *bytes*: common, with large counts. Layer j has each set's count past 255 * j, up to 255.
- *postings*: rare. A list of the sets that hold the bin, with their counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpmk.pyramid import simd
from dpmk.pyramid.jit import aligned_zeros, compiled, inlined
from dpmk.pyramid.keys import FREE, find_slot
from dpmk.pyramid.sets import offsets_of
from dpmk.pyramid.signatures import Signatures, count_of, set_of

STRIP = 512
STRIP_WORDS = STRIP // 64
BYTE_LAYER = 255
POSTINGS, BITS, BYTES = 0, 1, 2

# What each form costs, in the time of one bit layer of one strip.
_POSTING_COST, _BYTE_LAYER_COST = 3.0, 10.0
# Laying a layer out costs about as much as matching it this often, and bounds its memory.
_LAYOUT_COST = 16.0


class Panels(NamedTuple):
    sizes: np.ndarray  # (sets,)
    table_starts: np.ndarray  # (segments + 1,): each segment has a table of its own
    table: np.ndarray
    keys: np.ndarray  # (bins,)
    places: np.ndarray  # (bins, 3) uint32: form, first layer or posting, number of them
    bits: np.ndarray  # (strips, layers, STRIP_WORDS) uint64; layer 0 is empty, for padding
    bytes: np.ndarray  # (strips, layers, STRIP) uint8
    postings: np.ndarray  # (postings, 2) uint32: set, count

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def build_panels(parts: Sequence[Signatures]) -> Panels:
    """Join consecutive partitions' bins. This costs about as much as matching 1,000 row sets."""
    sizes = np.concatenate([part.sizes for part in parts])
    most_bins = sum(np.diff(part.starts[:, 0]) for part in parts)
    table_starts = offsets_of(most_bins * 3 // 2 + 1)
    table = np.full(table_starts[-1], FREE, np.int32)
    keys = np.empty(most_bins.sum(), np.uint64)
    places = np.zeros((len(keys), 3), np.uint32)
    bins_of = [np.empty(len(part.keys), np.uint32) for part in parts]
    n_bins = 0
    for part, bins in zip(parts, bins_of, strict=True):
        n_bins = _tally(part, table_starts, table, keys, places, n_bins, bins)

    n_strips = -(-len(sizes) // STRIP)
    n_postings, n_bit_layers, n_byte_layers = _choose_forms(places[:n_bins], n_strips)
    panels = Panels(
        sizes,
        table_starts,
        table,
        keys[:n_bins],
        places[:n_bins],
        aligned_zeros((n_strips, n_bit_layers, STRIP_WORDS), np.uint64),
        aligned_zeros((n_strips, n_byte_layers, STRIP), np.uint8),
        np.empty((n_postings, 2), np.uint32),
    )
    first_set = 0
    for part, bins in zip(parts, bins_of, strict=True):
        _fill(panels, part, bins, first_set)
        first_set += len(part.sizes)
    _complete_bit_layers(panels)
    return panels


@compiled
def _tally(
    part: Signatures,
    table_starts: np.ndarray,
    tables: np.ndarray,
    keys: np.ndarray,
    tallies: np.ndarray,
    n_bins: int,
    bins: np.ndarray,
) -> int:
    """Number a partition's bins, and add to each one's holders, features and largest count."""
    entry = np.uint64(0)
    for segment in range(len(table_starts) - 1):
        table = tables[table_starts[segment] : table_starts[segment + 1]]
        for index in range(
            np.uint64(part.starts[segment, 0]), np.uint64(part.starts[segment + 1, 0])
        ):
            slot = find_slot(table, keys, part.keys[index])
            if table[slot] == FREE:
                table[slot], keys[n_bins] = n_bins, part.keys[index]
                n_bins += 1
            bins[index] = found = np.uint32(table[slot])
            total = largest = np.uint32(0)
            for _ in range(part.holders[index]):
                count = np.uint32(count_of(part.entries[entry]))
                total, largest = np.uint32(total + count), max(largest, count)
                entry += np.uint64(1)
            tallies[found, 0] += part.holders[index]
            tallies[found, 1] = min(tallies[found, 1] + total, 2**32 - 1)
            tallies[found, 2] = max(tallies[found, 2], largest)
    return n_bins


@compiled
def _choose_forms(places: np.ndarray, n_strips: int) -> tuple[int, int, int]:
    """Turn tallies into places, supposing that the row sets are as many as these, and alike."""
    n_postings, n_bit_layers, n_byte_layers = 0, 1, 0
    for index in range(len(places)):
        holders, total, largest = float(places[index, 0]), places[index, 1], places[index, 2]
        byte_layers = (largest + BYTE_LAYER - 1) // BYTE_LAYER
        as_postings = _POSTING_COST * holders * holders / n_strips
        as_bits = total + _LAYOUT_COST * largest
        as_bytes = _BYTE_LAYER_COST * (holders + total / BYTE_LAYER + _LAYOUT_COST * byte_layers)
        if as_postings <= min(as_bits, as_bytes):
            form, first, extent = POSTINGS, n_postings, 0  # `_fill` counts them again
            n_postings += int(holders)
        elif as_bits <= as_bytes:
            form, first, extent = BITS, n_bit_layers, largest
            n_bit_layers += extent
        else:
            form, first, extent = BYTES, n_byte_layers, byte_layers
            n_byte_layers += extent
        places[index, 0], places[index, 1], places[index, 2] = form, first, extent
    return n_postings, n_bit_layers, n_byte_layers


@compiled
def _fill(panels: Panels, part: Signatures, bins: np.ndarray, first_set: int) -> None:
    places, start = panels.places, 0
    for index in range(len(bins)):
        entries = part.entries[start : start + part.holders[index]]
        start += len(entries)
        form, first = places[bins[index], 0], np.int64(places[bins[index], 1])
        if form == POSTINGS:
            posting = np.uint64(first + places[bins[index], 2])
            places[bins[index], 2] += len(entries)
            for entry in entries:
                panels.postings[posting, 0] = first_set + set_of(entry)
                panels.postings[posting, 1] = count_of(entry)
                posting += np.uint64(1)
        elif form == BITS:
            for entry in entries:  # only the top layer; `_complete_bit_layers` does the rest
                strip, lane = _strip_and_lane(first_set + set_of(entry))
                layer = np.uint64(first + count_of(entry) - 1)
                bit = np.uint64(1) << (lane & np.uint64(63))
                panels.bits[strip, layer, lane >> np.uint64(6)] |= bit
        else:
            for entry in entries:
                strip, lane = _strip_and_lane(first_set + set_of(entry))
                count, byte_layer = count_of(entry), first
                while count > 0:
                    panels.bytes[strip, byte_layer, lane] = min(count, BYTE_LAYER)
                    count, byte_layer = count - BYTE_LAYER, byte_layer + 1


@inlined
def _strip_and_lane(column: int) -> tuple[np.uint64, np.uint64]:
    return np.uint64(column) // np.uint64(STRIP), np.uint64(column) % np.uint64(STRIP)


@compiled
def _complete_bit_layers(panels: Panels) -> None:
    places, bits = panels.places, panels.bits
    for index in range(len(places)):
        if places[index, 0] == BITS:
            first = np.int64(places[index, 1])
            for strip in range(len(bits)):
                above = simd.zeros(np.uint64, STRIP_WORDS)
                for layer in range(first + places[index, 2] - 1, first - 1, -1):
                    above = above | simd.load(bits, (strip, layer, 0), STRIP_WORDS)
                    simd.store(bits, (strip, layer, 0), above)
