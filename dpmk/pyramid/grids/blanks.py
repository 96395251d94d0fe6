"""Finding the blank features of a sample: those of empty tiles, silent frames and the like.

They differ from each other only by faint noise. Bins that were fitted to tell them apart would
be far too small for the other features.
"""

import numpy as np

from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.native.jit import compiled

N_PROBES = 256
_NEIGHBOUR = N_PROBES // 20
_LEAST_SHARE = 0.08
_CROWDED = 5  # times as near to its neighbours as a feature in the open is
_GAP = 3
_MOST_SHARE = 0.6
_FEATURES_COMPARED = 1024
_CLEARLY = 4  # standard deviations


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
    # Skewed data is dense in places too, but thins out by degrees.
    if np.quantile(reaches[reaches >= radius], 0.2) < _GAP * np.quantile(reaches[is_crowded], 0.8):
        return sample
    is_blank = _distances(np.asarray(sample.features), probes[is_crowded]).min(axis=1) < radius
    rest, blanks = sample.only(~is_blank), sample.only(is_blank)
    # A crowd that holds most features may be the data, and the rest wild values.
    if is_crowded.mean() > _MOST_SHARE and (_tells_sets(blanks, rng) or not _tells_sets(rest, rng)):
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


def _tells_sets(sample: Sample, rng: np.random.Generator) -> bool:
    """Whether a feature's nearest is in its own set clearly more often than by chance."""
    rows = rng.permutation(len(sample.features))[:_FEATURES_COMPARED]
    if len(rows) < 2:
        return False
    features, owners = np.asarray(sample.features)[rows], sample.owners[rows]
    distances = _distances(features, features.astype(np.float64))
    np.fill_diagonal(distances, np.inf)
    expected = (np.bincount(owners)[owners] - 1).sum() / (len(rows) - 1)
    found = np.count_nonzero(owners[distances.argmin(axis=1)] == owners)
    return bool(found > expected + _CLEARLY * np.sqrt(2 * expected))  # pairs may count twice
