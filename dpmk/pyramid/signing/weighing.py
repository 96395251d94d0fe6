"""From counts to the masses that a kernel matches, as whole numbers."""

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids.base import MAX_SET_SIZE, Grids
from dpmk.pyramid.grids.masses import COUNT, PRESENCE, ROOT
from dpmk.pyramid.native.jit import compiled, inlined
from dpmk.pyramid.signing.counting import cut_to_size
from dpmk.pyramid.signing.signatures import (
    SET_BITS,
    Signatures,
    count_of,
    frozen_signatures,
    level_totals,
    no_columns,
    set_of,
)


def weigh(grids: Grids, counted: Signatures, moments: np.ndarray) -> Signatures:
    """The counts and moments may come from any grids with the same bins and the same scaling."""
    n_sets, masses, mass = len(counted.sizes), grids.masses, grids.parameters.mass
    pooled = grids.pooling.vectors(moments) if grids.pooling else no_columns(n_sets)[1]
    if masses is None:
        return frozen_signatures(*counted._replace(pooled=pooled))
    scale = masses.scale * ((grids.weight_step or 1.0) if mass == COUNT else 1.0)
    tops = counted.sizes * scale if mass == COUNT else (counted.sizes > 0) * scale
    result = Signatures(
        np.ceil(tops).astype(np.int64),
        np.zeros_like(counted.starts),
        np.empty_like(counted.keys),
        np.empty_like(counted.entries),
        np.empty_like(counted.holders),
        np.zeros((n_sets, grids.n_levels - 1), np.int64),
        pooled,
    )
    power = {PRESENCE: 0.0, ROOT: 0.5}.get(mass, 1.0)
    weights, factors = masses.weights_of(counted.keys), np.empty(n_sets)
    _weigh(counted, weights, power, scale, masses.has_one_total, factors, result)
    if level_totals(grids, result.sizes, result.totals).max() > grids.most_mass * grids.n_pyramids:
        raise InputError("A set is too large for these masses. Sample it with `max_features`.")
    return cut_to_size(result)


@compiled
def _weigh(
    counted: Signatures,
    weights: np.ndarray,
    power: float,
    scale: float,
    has_one_total: bool,
    factors: np.ndarray,
    result: Signatures,
) -> None:
    """A set's bins are summed in the order of their keys, whichever sets share its partition."""
    n_bins = n_entries = 0
    for segment in range(len(counted.starts) - 1):
        bins = range(counted.starts[segment, 0], counted.starts[segment + 1, 0])
        for owner in range(len(factors)):
            factors[owner] = 0.0 if has_one_total else scale
        if has_one_total:
            start = counted.starts[segment, 1]
            for index in bins:
                for entry in counted.entries[start : start + counted.holders[index]]:
                    factors[set_of(entry)] += _raised(entry, power) * weights[index]
                start += counted.holders[index]
            for owner in range(len(factors)):
                factors[owner] = scale / factors[owner]
        start, level = counted.starts[segment, 1], segment % result.totals.shape[1]
        for index in bins:
            if weights[index] > 0:
                result.keys[n_bins] = counted.keys[index]
                result.holders[n_bins] = counted.holders[index]
                n_bins += 1
                for entry in counted.entries[start : start + counted.holders[index]]:
                    exact = _raised(entry, power) * weights[index] * factors[set_of(entry)]
                    whole = np.int64(min(max(np.rint(exact), 1), MAX_SET_SIZE))
                    result.entries[n_entries] = whole << SET_BITS | set_of(entry)
                    result.totals[set_of(entry), level] += whole
                    n_entries += 1
            start += counted.holders[index]
        result.starts[segment + 1, 0], result.starts[segment + 1, 1] = n_bins, n_entries


@inlined
def _raised(entry: np.uint32, power: float) -> float:
    """Unlike `**`, a root gives the same bits on every CPU."""
    count = np.float64(count_of(entry))
    return count if power == 1 else np.sqrt(count) if power else 1.0
