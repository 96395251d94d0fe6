"""Scores for a query that is far smaller than a set, as a phrase is beside a page.

A kernel compares whole sets, so it would favour those of the query's own size. Against a much
larger set, the question is rather how much of the query it contains, beyond what it would contain
of anything.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.feature_set import extras_of, with_extras
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.sample import SampleSize, draw_sample
from dpmk.pyramid.matching.panels import Panels, build_panels
from dpmk.pyramid.matching.tiles import Matcher
from dpmk.pyramid.sets import Sets, as_sets
from dpmk.pyramid.signing.partitions import sign
from dpmk.pyramid.signing.signatures import SET_BITS, SET_MASK, Signatures, frozen_signatures

LARGER = 4
"""Containment counts where a set has this many times the query's features, or more."""

_LEVELS = (0, 1)
_LIGHT = 0.25  # of a query's mean mass. Lighter bins are common ones, which say little
_PROBE_FEATURES = 128
_MOSTLY = 0.6


class Sizes(NamedTuple):
    """The features of each query, of each set that they meet, and of the index's median set."""

    queries: np.ndarray
    others: np.ndarray
    usual: float


def are_short(sizes: np.ndarray, usual: float) -> np.ndarray:
    return (sizes > 0) & (LARGER * sizes <= usual)


class KeyBins(NamedTuple):
    """Some sets' weightier bins at the two finest levels, each with a mass of 1."""

    signatures: Signatures

    @classmethod
    def of(cls, grids: Grids, part: Signatures) -> "KeyBins":
        owners, masses = part.entries & SET_MASK, part.entries >> SET_BITS
        segments = np.arange(grids.n_segments).repeat(np.diff(part.starts[:, 1]))
        levels, shape = segments % (grids.n_levels - 1), (len(part.sizes), grids.n_levels - 1)
        cells = owners * shape[1] + levels
        means = np.bincount(cells, masses) / np.bincount(cells).clip(1)
        is_kept = np.isin(levels, _LEVELS) & (masses >= _LIGHT * means[cells])
        holders = np.diff(offsets_of(is_kept)[offsets_of(part.holders)]).astype(np.uint16)
        starts = [
            offsets_of(kept)[edges]
            for kept, edges in zip((holders > 0, is_kept), part.starts.T, strict=True)
        ]
        totals = np.bincount(cells[is_kept], minlength=shape[0] * shape[1]).reshape(shape)
        fields = part.keys[holders > 0], owners[is_kept] | 1 << SET_BITS, holders[holders > 0]
        return cls(
            frozen_signatures(part.sizes, np.column_stack(starts), *fields, totals, part.pooled)
        )

    def shares_in(self, grids: Grids, others: Panels | Sequence[Signatures]) -> np.ndarray:
        """(levels, these sets, others): the share of the bins that each other set holds too."""
        if isinstance(others, Panels):
            matcher = Matcher(grids, others)
            found = [matcher.intersections(self.signatures, level) for level in _LEVELS]
        else:
            matcher = Matcher(grids, build_panels([self.signatures]))
            found = [
                np.vstack([matcher.intersections(part, level) for part in others]).T
                for level in _LEVELS
            ]
        totals = self.signatures.totals[:, _LEVELS].T.clip(1)
        return np.divide(found, totals[..., None], dtype=np.float32)


def draw_probe(grids: Grids, sets: Sets) -> Signatures:
    """A set of features from all over the collection, which stands for any unrelated query."""
    seed = grids.parameters.seed
    sample = draw_sample(sets, seed, _PROBE_FEATURES, SampleSize(n_runs=32, least_sets_per_run=4))
    rng = np.random.default_rng(seed)
    if len(sample.sizes):  # as many from each set, or a large one would seem to hold everything
        small = int(np.quantile(sample.sizes, 0.25, method="lower"))
        sample = sample.thinned(min(-(-_PROBE_FEATURES // len(sample.sizes)), small), rng)
    rows = rng.permutation(len(sample.features))[:_PROBE_FEATURES]
    probe = sample.features[rows]
    if sets.is_weighted:  # it stands for any features, however heavy
        probe = with_extras(probe, **extras_of(probe) | {"weights": np.ones(len(rows))})
    return sign(grids, as_sets([probe]), range(1))


def chances_of(grids: Grids, probe: Signatures, part: Signatures) -> np.ndarray:
    """(sets, levels) float32: the share of an unrelated query that each set would contain."""
    return KeyBins.of(grids, probe).shares_in(grids, [part])[:, 0].T.copy()


def with_containment(
    grids: Grids,
    tile: np.ndarray,
    queries: Signatures,
    others: Panels | Sequence[Signatures],
    sizes: Sizes,
    chances: np.ndarray,
) -> np.ndarray:
    """Raise a tile's kernel values to the share of the query that a far larger set contains.

    The pooled part keeps its share, so that both kinds of score can stand in one ranking.
    """
    own_sizes = sizes.queries[:, None]
    if not (is_larger := (sizes.others >= LARGER * own_sizes) & (own_sizes > 0)).any():
        return tile
    contained = (KeyBins.of(grids, queries).shares_in(grids, others) - chances.T[:, None]).max(
        axis=0
    )
    # A query of ordinary size is meant as a whole, unless a set holds most of it.
    is_larger &= are_short(sizes.queries, sizes.usual)[:, None] | (contained > _MOSTLY)
    if pooling := grids.pooling:
        parts = [others] if isinstance(others, Panels) else others
        vectors = queries.pooled, np.concatenate([part.pooled for part in parts])
        own, other = (np.asarray(side, np.float32) for side in vectors)
        squares = [np.einsum("ij,ij->i", side, side).clip(1) for side in (own, other)]
        pooled = (1 + own @ other.T / np.sqrt(np.outer(*squares))) / 2
        contained += pooling.share * (pooled - contained)
    return np.where(is_larger & (contained > tile), contained, tile)
