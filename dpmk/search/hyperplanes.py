"""Random projections of the sets' vector encoding, generated from bin keys, so that none is stored.

The encoding has a coordinate for each bin and each count up to the set's own. A Gaussian draw for
each coordinate and hyperplane would cost more than a scan. So each coordinate goes, with random
signs, to two of some thousand buckets, and Hadamard transforms spread the buckets over all
hyperplanes. Stored codes depend on every detail here.
"""

from collections.abc import Sequence

import numpy as np

from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import compiled, inlined
from dpmk.pyramid.native.keys import mix, random_words
from dpmk.pyramid.signing.by_set import SetSignature, check_encodable, encoding_heights

_LANES = 16
_DEALS = 2  # with one, the bits of a set of very few features repeat each other
_FEWEST_BUCKETS = 1024
_STEP = np.uint64(0x9E3779B97F4A7C15)


class Hyperplanes:
    """Projects normalised encodings. The dot product of two results estimates their kernel."""

    def __init__(self, grids: Grids, n_bits: int, seed: int = 0) -> None:
        check_encodable(grids)
        self._grids, self.n_bits = grids, n_bits
        self._width = max(1 << (n_bits - 1).bit_length(), _FEWEST_BUCKETS)
        words = random_words(_DEALS * self._width + 1, seed)
        self._salt = words[0]
        self._signs = np.where(words[1:] >> np.uint64(63), 1, -1).astype(np.float32)
        self._signs = self._signs.reshape(_DEALS, -1)

    def project(self, sets: Sequence[SetSignature]) -> np.ndarray:
        """(sets, bits) float32."""
        result = np.empty((len(sets), self.n_bits), np.float32)
        buckets = np.empty((2, self._width), np.float32)
        gain = (self._width / _LANES) ** ((_DEALS + 1) / 2) * (self.n_bits / self._width) ** 0.5
        for row, one in zip(result, sets, strict=True):
            heights, dense = (own.astype(np.float32) for own in encoding_heights(self._grids, one))
            _fill_buckets(*one[:4], heights, dense, self._salt, buckets[0])
            _spread(buckets, self._signs, 1 / (gain * 2**0.5), row)
        return result


@compiled
def _fill_buckets(
    size: int,
    starts: np.ndarray,
    keys: np.ndarray,
    counts: np.ndarray,
    heights: np.ndarray,
    dense: np.ndarray,
    salt: np.uint64,
    buckets: np.ndarray,
) -> None:
    for bucket in range(len(buckets)):
        buckets[bucket] = 0
    for segment in range(len(starts) - 1):
        for index in range(np.uint64(starts[segment]), np.uint64(starts[segment + 1])):
            _add_bin(buckets, keys[index] ^ salt, counts[index], heights[segment])
    _add_bin(buckets, salt, size, heights[-1])
    for index in range(len(dense)):
        _add_bin(buckets, ~salt + np.uint64(index), 1, dense[index])


@inlined
def _add_bin(buckets: np.ndarray, key: np.uint64, count: int, height: np.float32) -> None:
    for _ in range(count):
        key += _STEP
        word = mix(key)
        for half in (word << np.uint64(32), word):
            sign = np.float32(np.int64(half) >> 63 | 1)
            buckets[half >> np.uint64(32) & np.uint64(len(buckets) - 1)] += sign * height


@compiled
def _spread(buckets: np.ndarray, signs: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Rotate the first row of buckets. Lanes do not mix in a round, so they are dealt anew."""
    values, n_vectors = buckets[0], buckets.shape[1] // _LANES
    _hadamard(values)
    for deal in range(len(signs)):
        source, values = values, buckets[(deal + 1) % 2]
        for start in range(0, n_vectors, _LANES):  # a square at a time, to stay in cache
            for lane in range(_LANES):
                for vector in range(start, start + _LANES):
                    place = np.uint64(lane * n_vectors + vector)
                    values[place] = source[np.uint64(vector * _LANES + lane)] * signs[deal, place]
        _hadamard(values)
    for index in range(len(out)):
        out[index] = values[index] * np.float32(scale)


@inlined
def _hadamard(values: np.ndarray) -> None:
    """The unscaled Walsh-Hadamard transform of each lane."""
    half = _LANES
    while half < len(values):
        for start in range(0, len(values), 2 * half):
            for place in range(start, start + half, _LANES):
                low, high = (
                    simd.load(values, place, _LANES),
                    simd.load(values, place + half, _LANES),
                )
                simd.store(values, place, low + high)
                simd.store(values, place + half, low - high)
        half *= 2
