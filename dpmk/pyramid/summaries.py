"""What one pass over sets' values gives: their means, and fingerprints that reveal copies."""

from typing import Any, NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros, as_readable, compiled, inlined, read_only
from dpmk.pyramid.native.keys import mix, random_words
from dpmk.pyramid.sets import hash_sets

_LANES = 8
_EXPONENT_BITS = 0x7FF << 52


class Summaries(NamedTuple):
    """A set's fingerprint is four hashes, or zeros if it is empty. Stored ones depend on these.

    The first is of its features' bytes, which is all that stores of format 1 know. The others
    ignore order and dtype, and are of the values as they are, rounded to float32, and to float16.
    """

    fingerprints: np.ndarray  # (sets, 4) uint64
    means: np.ndarray  # (sets, d) float64; by the features' weights, if they have any


def summarise_sets(features: np.ndarray, sizes: np.ndarray, hashes: np.ndarray) -> Summaries:
    """`hashes` are what `hash_sets` gives."""
    extras, offsets, d = extras_of(features), offsets_of(sizes), features.shape[1]
    weights = extras.get("weights", np.ones(len(features)))
    row_words = np.zeros(len(features), np.uint64)
    for seed, values in enumerate(extras.values(), 1):  # a copy may have these in any dtype too
        for column in np.atleast_2d(values.astype(np.float32).T):
            row_words = mix.py_func(row_words + (column + 0).view(np.uint32) + np.uint64(seed))
    width = -(-d // _LANES) * _LANES
    sums, words = aligned_zeros((len(sizes), width), np.float64), np.zeros((len(sizes), 3), "u8")
    # Values that float16 or float32 holds exactly need no rounding to it.
    n_forms = 1 + sum(not np.can_cast(features.dtype, dtype) for dtype in (np.float16, np.float32))
    rows = as_readable(features), read_only(weights), row_words
    multipliers = random_words(width, seed=0).view(np.int64) | 1
    _summarise(*rows, offsets, multipliers, n_forms, aligned_zeros((width,), "f8"), sums, words)
    totals = sizes
    if "weights" in extras:
        totals = np.bincount(np.arange(len(sizes)).repeat(sizes), weights, len(sizes))
    means = sums[:, :d] / np.where(totals > 0, totals, 1)[:, None]
    hashes = hash_sets(np.asarray(features), sizes) if extras else hashes
    return Summaries(np.column_stack([hashes, words]), means)


@compiled
def _summarise(
    features: np.ndarray,
    weights: np.ndarray,
    row_words: np.ndarray,
    offsets: np.ndarray,
    multipliers: np.ndarray,
    n_forms: int,
    values: np.ndarray,
    sums: np.ndarray,
    words: np.ndarray,
) -> None:
    whole = features.shape[1] // _LANES * _LANES
    for owner in range(len(sums)):
        for row in range(offsets[owner], offsets[owner + 1]):
            for column in range(whole, features.shape[1]):
                simd.store(values, column, simd.load_real(features, (row, column), 1))
            exact = single = half = simd.zeros(np.int64, _LANES)
            for column in range(0, len(values), _LANES):
                if column < whole:
                    some = simd.load_real(features, (row, column), _LANES) + 0.0  # not -0.0
                else:
                    some = simd.load(values, column, _LANES) + 0.0
                so_far = simd.load(sums, (owner, column), _LANES)
                simd.store(sums, (owner, column), so_far + some * weights[row])
                factors = simd.load(multipliers, column, _LANES)
                exact = exact + _scrambled(some, factors)
                if n_forms > 1:
                    half = half + _scrambled(_rounded(some, 11, -14), factors)
                if n_forms > 2:
                    single = single + _scrambled(_rounded(some, 24, -126), factors)
            forms = exact, single if n_forms > 2 else exact, half if n_forms > 1 else exact
            for form in range(3):
                words[owner, form] += mix(np.uint64(simd.total(forms[form])) + ~row_words[row])


@inlined
def _scrambled(values: Any, factors: Any) -> Any:
    bits = simd.reinterpret(values, np.int64)
    return (bits ^ bits >> 32) * factors


@inlined
def _rounded(values: Any, n_digits: int, least_exponent: int) -> Any:
    """As a narrower float would hold them: adding a larger number pushes the other digits out."""
    exponents = simd.reinterpret(values, np.int64) & _EXPONENT_BITS
    exponents = simd.unsigned_max(exponents, 1023 + least_exponent << 52)
    larger = simd.reinterpret(exponents + ((53 - n_digits << 52) + (1 << 51)), np.float64)
    return values + larger - larger
