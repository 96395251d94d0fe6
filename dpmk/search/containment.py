"""Scores for a query that is far smaller than a set, as a phrase is beside a page.

A kernel compares whole sets, so it would favour those of the query's own size. Against a much
larger set, the question is rather how much of the query it contains, beyond what it would contain
of anything.
"""

from typing import NamedTuple

import numpy as np

from dpmk.pyramid.feature_set import extras_of, with_extras
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.sample import SampleSize, draw_sample
from dpmk.pyramid.matching.coverage import HeldBins
from dpmk.pyramid.matching.pairing import Others
from dpmk.pyramid.sets import Sets, as_sets
from dpmk.pyramid.signing.partitions import sign
from dpmk.pyramid.signing.signatures import Signatures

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
    return HeldBins(grids, probe, _LEVELS, _LIGHT).compare([part])[0][:, 0].T.copy()


def with_containment(
    grids: Grids,
    tile: np.ndarray,
    queries: Signatures,
    others: Others,
    sizes: Sizes,
    chances: np.ndarray,
) -> np.ndarray:
    """Raise a tile's kernel values to the share of the query that a far larger set contains.

    The pooled part keeps its share, so that both kinds of score can stand in one ranking.
    """
    own_sizes = sizes.queries[:, None]
    if not (is_larger := (sizes.others >= LARGER * own_sizes) & (own_sizes > 0)).any():
        return tile
    shares, cosines = HeldBins(grids, queries, _LEVELS, _LIGHT).compare(others)
    contained = (shares - chances.T[:, None]).max(axis=0)
    # A query of ordinary size is meant as a whole, unless a set holds most of it.
    is_larger &= are_short(sizes.queries, sizes.usual)[:, None] | (contained > _MOSTLY)
    if pooling := grids.pooling:
        contained += pooling.share * ((1 + cosines) / 2 - contained)
    return np.where(is_larger & (contained > tile), contained, tile)
