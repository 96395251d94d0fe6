"""Float32 tiles, from signatures alone, that rank sets much as an exact measure would.

The kernel compares whole sets. Both measures ask only whether a feature has a near one in the other
set, whatever else that holds. The weights were fitted on texts, images and bags.
"""

import numpy as np

from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.matching.coverage import HeldBins
from dpmk.pyramid.matching.pairing import Others, Pairing
from dpmk.pyramid.signing.signatures import Signatures

# With a pooled part, the two finest levels count, and the cosine stands for the coarser ones.
_LEVEL_WEIGHTS, _COSINE_WEIGHT, _KERNEL_WEIGHT = (2.0, 1.0), 1.2, 2.0


def like_maxsim(
    grids: Grids, queries: Signatures, others: Others, sizes: np.ndarray, other_sizes: np.ndarray
) -> np.ndarray:
    covered, cosines = _coverage(grids, queries, others)
    return covered + _COSINE_WEIGHT * cosines


def like_matching(
    grids: Grids, queries: Signatures, others: Others, sizes: np.ndarray, other_sizes: np.ndarray
) -> np.ndarray:
    """Only the smaller set must find partners, so a difference in size must not count."""
    covered, cosines = _coverage(grids, queries, others)
    roots = np.sqrt(sizes.clip(1)[:, None] / other_sizes.clip(1), dtype=np.float32)
    tile = covered * np.maximum(roots * np.sqrt(roots), 1) + _COSINE_WEIGHT * cosines
    if grids.parameters.normalize:  # the kernel's bins know how many features they hold
        share = grids.pooling.share if grids.pooling else 0.0
        of_bins = Pairing(grids, queries, others).values() - share * (1 + cosines) / 2
        tile += _KERNEL_WEIGHT * of_bins * np.maximum(roots, 1 / roots)
    return tile


def _coverage(grids: Grids, queries: Signatures, others: Others) -> tuple[np.ndarray, np.ndarray]:
    """The share of a query's bins that each other set holds too; and the pooled cosines."""
    weights = (_LEVEL_WEIGHTS if grids.pooling else grids.level_values)[: grids.n_levels - 1]
    shares, cosines = HeldBins(grids, queries, range(len(weights))).compare(others)
    covered = np.zeros(cosines.shape, np.float32)
    for weight, own in zip(weights, shares, strict=True):
        covered += np.float32(weight) * own
    return covered, cosines
