"""Sharing out a weighted sum of a set's kernel values among the set's features.

The sum has a term for each of the set's bins, which goes to the features in that bin. The pooled
part is shared by how far each feature moves the set's means and deviations from the usual ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.pooling import Pooling
from dpmk.pyramid.native.jit import compiled, read_only
from dpmk.pyramid.native.keys import FREE, find_keys, table_of
from dpmk.pyramid.signing.counting import stored_keys
from dpmk.pyramid.signing.partitions import Binned
from dpmk.pyramid.signing.signatures import Signatures, count_of, self_matches, set_of

_VALUES_AT_ONCE = 2**17
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(32)


class _ByBin(NamedTuple):
    """A partition of the other sets."""

    first_set: int
    signatures: Signatures
    table: np.ndarray  # of its keys
    offsets: np.ndarray  # of each bin's entries


class Sharer:
    """For sums of kernel values against these other sets."""

    def __init__(self, grids: Grids, others: Sequence[Signatures]) -> None:
        self._grids, firsts = grids, offsets_of([len(part.sizes) for part in others])
        self._parts = [
            _ByBin(first, part, table_of(part.keys), offsets_of(part.holders))
            for part, first in zip(others, firsts, strict=False)
        ]
        self._sizes = np.concatenate([part.sizes for part in others])
        self._selves = np.concatenate([self_matches(grids, p.sizes, p.totals) for p in others])
        self._directions = _unit_rows(np.concatenate([part.pooled for part in others]))

    def shares(
        self, binned: Binned, moments: np.ndarray, own: Signatures, weights: np.ndarray
    ) -> np.ndarray:
        """(features, sums), for one set that is not empty. `weights` is (other sets, sums)."""
        pooling, counts = self._grids.pooling, binned.every_count
        pooled_share = pooling.share if pooling else 0.0
        shares = self._of_bins(binned, own, weights * (1 - pooled_share))
        if pooling and pooled_share:
            slopes = _mean_slopes(pooling, moments[0], self._directions, weights * pooled_share)
            pooled = _pulls(self._grids, binned.features, moments[0], slopes)

            values = _link(self._directions @ _unit_rows(own.pooled)[0], pooling.sharpness)
            total = (values * self._directions.any(axis=1)) @ weights * pooled_share
            # Each gets an even share of the total, and what it pulls more than the others do.
            shares += (total + pooled - counts @ pooled / counts.sum()) / counts.sum()
        return shares * counts[:, None]

    def _of_bins(self, binned: Binned, own: Signatures, weights: np.ndarray) -> np.ndarray:
        """What each feature gets for each time that it counts."""
        grids, counts = self._grids, binned.every_count
        scales = np.full(len(weights), grids.n_pyramids / grids.mass_unit)
        tops = np.minimum(own.sizes, self._sizes) * grids.n_pyramids * grids.level_values[-1]
        if grids.parameters.normalize:
            scales = np.sqrt((itself := self_matches(grids, own.sizes, own.totals)) * self._selves)
            tops = np.where(scales > 0, tops, itself == self._selves)  # as the tiles have it
        weights = weights / np.where(scales > 0, scales, 1)[:, None]
        shares = np.tile(tops @ weights / counts.sum(), (len(counts), 1))
        terms, weights = np.zeros((len(own.keys), weights.shape[1])), read_only(weights)
        for part in self._parts:
            places = find_keys(part.table, part.signatures.keys, own.keys)
            _add_terms(own.entries, places, part, weights, terms)
        names = stored_keys(binned.keys[..., : len(counts)])
        places = find_keys(table_of(own.keys), own.keys, names.ravel()).reshape(names.shape)
        _share_out(places, counts, grids.level_values, terms, np.zeros(len(terms)), shares)
        return shares


@compiled
def _add_terms(
    entries: np.ndarray, places: np.ndarray, others: _ByBin, weights: np.ndarray, terms: np.ndarray
) -> None:
    """For each of one set's bins, the weighted sums of what it matches."""
    for index in range(len(entries)):
        if places[index] == FREE:
            continue
        start, stop = others.offsets[places[index]], others.offsets[places[index] + 1]
        for output in range(terms.shape[1]):
            total = 0.0
            for entry in others.signatures.entries[start:stop]:
                matched = min(count_of(entry), count_of(entries[index]))
                total += matched * weights[np.uint64(others.first_set + set_of(entry)), output]
            terms[index, output] += total


@compiled
def _share_out(
    places: np.ndarray,
    counts: np.ndarray,
    level_values: np.ndarray,
    terms: np.ndarray,
    fills: np.ndarray,
    shares: np.ndarray,
) -> None:
    """`places` has each feature's bins among the set's. A bin without a weight is not listed."""
    for pyramid in range(places.shape[0]):
        for level in range(places.shape[1]):
            bins = places[pyramid, level]
            for row in range(len(bins)):
                if bins[row] != FREE:
                    fills[bins[row]] += counts[row]
            for row in range(len(bins)):
                for output in range(terms.shape[1] if bins[row] != FREE else 0):
                    term = terms[bins[row], output] * level_values[level]
                    shares[row, output] += term / fills[bins[row]]


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)


def _link(cosines: np.ndarray, sharpness: float) -> np.ndarray:
    return (1 + sharpness * (1 - cosines)) ** -4 if sharpness else (1 + cosines) / 2


def _mean_slopes(
    pooling: Pooling, moments: np.ndarray, directions: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(2 * d, sums): the sums' mean slope in each moment, on the way from the usual to these.

    These are the integrated gradients of Sundararajan, Taly and Yan. On that way the set's vector
    turns in one plane, so the integral is taken over its angle, in which all is smooth.
    """
    vector, sharpness = (moments - pooling.usual) * pooling.gains, pooling.sharpness
    length = np.linalg.norm(vector) or 1.0
    way, turn = vector / length, np.arctan(length)
    angles, spans = (_NODES + 1) * turn / 2, _NODE_WEIGHTS * turn / 2 / length
    along, last = directions[:, :-1] @ way, directions[:, -1]
    cosines = np.outer(along, np.sin(angles)) + np.outer(last, np.cos(angles))
    rises = 4 * sharpness * _link(cosines, sharpness) ** 1.25 if sharpness else 0.5 + 0 * cosines
    towards, back = rises @ (spans / np.cos(angles)), (rises * cosines) @ (spans * np.tan(angles))
    slopes = directions[:, :-1].T @ (weights * towards[:, None]) - np.outer(way, back @ weights)
    return slopes * pooling.gains[:, None]


def _pulls(
    grids: Grids, features: np.ndarray, moments: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """(features, sums). A deviation is the mean of the squared gaps, each divided by it."""
    assert grids.pooling
    (means, deviations), (of_means, of_deviations) = np.split(moments, 2), np.split(slopes, 2)
    of_squares = of_deviations / np.where(deviations > 0, deviations, np.inf)[:, None]
    pulls, step = np.empty((len(features), slopes.shape[1])), _VALUES_AT_ONCE // len(means) + 1
    for start in range(0, len(features), step):
        gaps = grids.pooling.scaled(grids.preparation.apply(features[start : start + step])) - means
        pulls[start : start + step] = gaps @ of_means + np.square(gaps) @ of_squares
    return pulls
