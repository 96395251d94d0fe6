"""Matching rows with the common bins of a block: listing each row's layers, then adding them up."""

from typing import Any, NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.matching.panels import BYTE_LAYER, STRIP, STRIP_WORDS
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import compiled, inlined
from dpmk.pyramid.signing.signatures import count_of, set_of

_BATCH = 16  # bit layers added at once
_COUNTING = np.arange(_BATCH, dtype=np.uint32)
_LISTED_AT_ONCE = 8
_DIGITS = 12
_MOST_BIT_LAYERS = 2**_DIGITS - _BATCH
_MOST_BYTE_LAYERS = 256  # so many bytes cannot overflow 16 bits
_BYTE_LANES = STRIP if simd.REGISTER_BYTES == 64 else 4 * simd.REGISTER_BYTES  # to fit registers
_AHEAD = 64  # layers prefetched


class Walks(NamedTuple):
    """For one level, the layers that each row must visit.

    A row has no more of them than features, so one stretch of `layers` holds both its bit layers,
    from the front, and its byte layers (as layer << 8 | count), from the back.
    """

    starts: np.ndarray  # (rows + 1,)
    ends: np.ndarray  # (2, rows): where the bit layers end, and where the byte layers begin
    layers: np.ndarray

    @classmethod
    def allocate(cls, n_features: np.ndarray) -> "Walks":
        starts = offsets_of(n_features + _BATCH + _AHEAD)
        return cls(
            starts, np.empty((2, len(n_features)), np.int64), np.empty(starts[-1], np.uint32)
        )

    def clear(self) -> None:
        self.ends[0], self.ends[1] = self.starts[:-1], self.starts[1:]


@inlined
def list_bit_layers(entries: np.ndarray, first: int, depth: int, walks: Walks) -> None:
    # Writing a whole batch and keeping part of it spares a loop whose length cannot be predicted.
    batch = simd.load(_COUNTING, 0, _LISTED_AT_ONCE) + first
    for entry in entries:
        row, count = set_of(entry), min(count_of(entry), depth)
        end = walks.ends[0, row]
        simd.store(walks.layers, end, batch)
        simd.prefetch(walks.layers, end + 24)
        done = _LISTED_AT_ONCE
        while done < count:
            simd.store(walks.layers, end + done, batch + done)
            done += _LISTED_AT_ONCE
        walks.ends[0, row] = end + count


@inlined
def list_byte_layers(entries: np.ndarray, first: int, depth: int, walks: Walks) -> None:
    for entry in entries:
        row, count, layer = set_of(entry), min(count_of(entry), depth * BYTE_LAYER), first
        while count > 0:
            walks.ends[1, row] -= 1
            walks.layers[np.uint64(walks.ends[1, row])] = layer << 8 | min(count, BYTE_LAYER)
            count, layer = count - BYTE_LAYER, layer + 1


@compiled
def walk(
    walks: Walks,
    bits: np.ndarray,
    bytes_: np.ndarray,
    shift: int,
    digits: np.ndarray,
    matches: np.ndarray,
) -> None:
    """Add the rows' matches, times 2**shift. Strips go outside, so that each stays in cache."""
    layers = walks.layers
    for row in range(len(matches)):
        simd.store(layers, walks.ends[0, row], simd.zeros(np.uint32, _BATCH))
    for strip in range(len(bits)):
        for row in range(len(matches)):
            found = matches[row, strip * STRIP :]
            for lane in range(0, STRIP, 16):
                simd.prefetch(found, lane)
            stop = walks.starts[row + 1]
            for start in range(walks.ends[1, row], stop, _MOST_BYTE_LAYERS):
                some = layers[start : min(start + _MOST_BYTE_LAYERS, stop)]
                _add_bytes(some, bytes_[strip], shift, found)
            stop = walks.ends[0, row]
            for start in range(walks.starts[row], stop, _MOST_BIT_LAYERS):
                _count_bits(layers, start, min(start + _MOST_BIT_LAYERS, stop), bits[strip], digits)
                _add_digits(digits, shift, found)


@inlined
def _add_bytes(layers: np.ndarray, panel: np.ndarray, shift: int, found: np.ndarray) -> None:
    for lane in range(0, STRIP, _BYTE_LANES):
        sums, recent = simd.zeros(np.uint16, _BYTE_LANES), simd.zeros(np.uint8, _BYTE_LANES)
        room = BYTE_LAYER  # no match exceeds the row's count, so bytes can hold several
        for layer in layers:
            count = int(layer) & 255
            if count > room:
                sums, room = sums + simd.convert(recent, np.uint16), BYTE_LAYER
                recent = simd.zeros(np.uint8, _BYTE_LANES)
            counts = simd.load(panel, np.int64(layer >> 8) * STRIP + lane, _BYTE_LANES)
            recent, room = recent + simd.unsigned_min(counts, count), room - count
        gain = simd.convert(sums + simd.convert(recent, np.uint16), np.int32) << shift
        simd.store(found, lane, simd.load(found, lane, _BYTE_LANES) + gain)


@inlined
def _count_bits(
    layers: np.ndarray, start: int, stop: int, panel: np.ndarray, digits: np.ndarray
) -> None:
    """Count each column's bits in binary: row p of `digits` gets digit p of all 512 counts.

    This is a Harley-Seal adder tree. The last batch runs on into the padding's empty layers.
    """
    zero = simd.zeros(np.uint64, STRIP_WORDS)
    low = zero, zero, zero
    d3 = d4 = d5 = d6 = d7 = d8 = d9 = d10 = d11 = zero
    for index in range(start, stop, _BATCH):
        low, first = _add_eight(low, layers, index, panel)
        low, second = _add_eight(low, layers, index + 8, panel)
        d3, carry = _add_three(d3, first, second)
        d4, carry = d4 ^ carry, d4 & carry
        d5, carry = d5 ^ carry, d5 & carry
        d6, carry = d6 ^ carry, d6 & carry
        d7, carry = d7 ^ carry, d7 & carry
        d8, carry = d8 ^ carry, d8 & carry
        d9, carry = d9 ^ carry, d9 & carry
        d10, d11 = d10 ^ carry, d11 | d10 & carry
    every = low[0], low[1], low[2], d3, d4, d5, d6, d7, d8, d9, d10, d11
    for place in range(_DIGITS):
        simd.store(digits, place * STRIP_WORDS, every[place])


@inlined
def _add_digits(digits: np.ndarray, shift: int, found: np.ndarray) -> None:
    for word in range(STRIP_WORDS):
        low = high = simd.zeros(np.uint8, 64)
        for place in range(8):
            low = simd.add_where(low, digits[place * STRIP_WORDS + word], 1 << place)
        for place in range(8, _DIGITS):
            high = simd.add_where(high, digits[place * STRIP_WORDS + word], 1 << place - 8)
        counts = simd.convert(low, np.int32) | simd.convert(high, np.int32) << 8
        simd.store(found, word * 64, simd.load(found, word * 64, 64) + (counts << shift))


@inlined
def _add_eight(low: tuple, layers: np.ndarray, index: int, panel: np.ndarray) -> tuple:
    ones, twos, fours = low
    ones, first = _add_two(ones, layers, index, panel)
    ones, second = _add_two(ones, layers, index + 2, panel)
    twos, early = _add_three(twos, first, second)
    ones, first = _add_two(ones, layers, index + 4, panel)
    ones, second = _add_two(ones, layers, index + 6, panel)
    twos, late = _add_three(twos, first, second)
    fours, carry = _add_three(fours, early, late)
    return (ones, twos, fours), carry


@inlined
def _add_two(ones: Any, layers: np.ndarray, index: int, panel: np.ndarray) -> tuple:
    return _add_three(ones, _layer(layers, index, panel), _layer(layers, index + 1, panel))


@inlined
def _layer(layers: np.ndarray, index: int, panel: np.ndarray) -> Any:
    simd.prefetch(panel, simd.scalar(layers, index + _AHEAD) * STRIP_WORDS)
    return simd.load(panel, simd.scalar(layers, index) * STRIP_WORDS, STRIP_WORDS)


@inlined
def _add_three(a: Any, b: Any, c: Any) -> tuple:
    """A full adder on each bit: the sum and the carry."""
    differ = b ^ c
    return a ^ differ, b ^ (a ^ b) & differ
