"""Finding the blank features of a sample: those of empty tiles, silent frames and the like.

They differ from each other only by faint noise. Bins that were fitted to tell them apart would
be far too small for the other features.
"""

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.native.jit import compiled

N_PROBES = 256
_NEIGHBOUR = N_PROBES // 20
_LEAST_SHARE = 0.08
_CROWDED = 5  # times as near to its neighbours as a feature in the open is
_N_PAIRS = 8192
_CLEARLY = 0.01


def without_blanks(sample: Sample) -> Sample:
    """The sample itself, unless a good share of it is crowded into tiny spots."""
    if len(sample.features) < 2 * _NEIGHBOUR:
        return sample
    rng = np.random.default_rng(0)
    probes = sample.draw(N_PROBES, rng)
    distances = _distances(probes, probes)
    reaches = np.partition(distances, _NEIGHBOUR, axis=1)[:, _NEIGHBOUR]
    radius = np.quantile(reaches, 1 - _LEAST_SHARE, method="lower") / _CROWDED
    is_crowded = (reaches < radius) & (reaches > 0)  # exact repeats mislead nothing
    if is_crowded.mean() < _LEAST_SHARE or not np.isfinite(radius):
        return sample
    is_blank = _distances(np.asarray(sample.features), probes[is_crowded]).min(axis=1) < radius
    rest, blanks = sample.only(~is_blank), sample.only(is_blank)
    # A crowd that holds most features, and tells sets apart, is the data. The rest are wild.
    if is_crowded.mean() > 0.6 and _kinship(blanks, rng) > _kinship(rest, rng) + _CLEARLY:
        return sample
    return rest if len(rest.features) else sample


def _distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """L1 distances, summed from the first column to the last."""
    distances = np.empty((len(some), len(others)))
    _add_differences(np.ascontiguousarray(some, np.float64), others.T.copy(), distances)
    return distances


@compiled
def _add_differences(some: np.ndarray, by_column: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(some)):
        found = out[row]
        for other in range(len(found)):
            found[other] = 0
        for column in range(len(by_column)):
            value, others = some[row, column], by_column[column]
            for other in range(len(found)):
                found[other] += abs(value - others[other])


def _kinship(sample: Sample, rng: np.random.Generator) -> float:
    """How often a feature lies nearer to another of its own set than to one of any set."""
    if not len(sample.features):
        return 0.0
    rows, strangers = sample.rows(_N_PAIRS, rng), sample.rows(_N_PAIRS, rng)
    owners = sample.owners[rows]
    mates = offsets_of(sample.sizes)[owners] + rng.integers(sample.sizes[owners])
    features = np.asarray(sample.features, np.float64)
    near, far = (
        abs(features[rows] / 2.0 - features[others] / 2.0).mean(axis=1)
        for others in (mates, strangers)
    )
    is_pair = (mates != rows) & (strangers != rows) & (near != far)
    return float(np.mean((near < far)[is_pair])) if is_pair.any() else 0.5
