"""From counts to the masses that a kernel matches, as whole numbers."""

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.errors import InputError
from dpmk.pyramid.grids.base import MAX_SET_SIZE, Grids
from dpmk.pyramid.grids.masses import COUNT, PRESENCE, ROOT
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import compiled, inlined
from dpmk.pyramid.signing.signatures import (
    SET_BITS,
    Signatures,
    count_of,
    frozen_signatures,
    level_totals,
    no_columns,
    set_of,
)

_LANES = 8


def weigh(grids: Grids, counted: Signatures, moments: np.ndarray) -> Signatures:
    """The counts and moments may come from any grids with the same bins and the same scaling."""
    n_sets, masses, mass = len(counted.sizes), grids.masses, grids.parameters.mass
    pooled = grids.pooling.vectors(moments) if grids.pooling else no_columns(n_sets)[1]
    if masses is None:
        return frozen_signatures(*counted._replace(pooled=pooled))
    scale = masses.scale * ((grids.weight_step or 1.0) if mass == COUNT else 1.0)
    tops = counted.sizes * scale if mass == COUNT else (counted.sizes > 0) * scale
    weights = masses.weights_of(counted.keys)
    if not weights.all():
        counted, weights = only_bins(counted, weights > 0), weights[weights > 0]
    entries, totals = np.empty_like(counted.entries), np.zeros((grids.n_levels - 1, n_sets), "i8")
    power = {PRESENCE: 0.0, ROOT: 0.5}.get(mass, 1.0)
    room = np.empty(np.diff(counted.starts[:, 1]).max(initial=0) + _LANES), np.empty(n_sets)
    _weigh(counted, weights, power, scale, masses.has_one_total, room, entries, totals)
    sizes = np.ceil(tops).astype(np.int64)
    if level_totals(grids, sizes, totals.T).max() > grids.most_mass * grids.n_pyramids:
        raise InputError("A set is too large for these masses. Sample it with `max_features`.")
    weighed = counted._replace(sizes=sizes, entries=entries, totals=totals.T, pooled=pooled)
    return frozen_signatures(*weighed)


def only_bins(part: Signatures, is_kept: np.ndarray) -> Signatures:
    """The same sets without the other bins."""
    kept = np.flatnonzero(is_kept)
    holders, first_bins = part.holders[kept], kept.searchsorted(part.starts[:, 0])
    offsets = offsets_of(holders)
    entries = np.empty(offsets[-1], np.uint32)
    _copy_entries(part, is_kept, entries)
    starts = np.column_stack([first_bins, offsets[first_bins]])
    fewer = part._replace(starts=starts, keys=part.keys[kept], entries=entries, holders=holders)
    return frozen_signatures(*fewer)


@compiled
def _copy_entries(part: Signatures, is_kept: np.ndarray, entries: np.ndarray) -> None:
    source = target = np.uint64(0)
    for index in range(len(is_kept)):
        if is_kept[index]:
            for step in range(part.holders[index]):
                entries[target + np.uint64(step)] = part.entries[source + np.uint64(step)]
            target += part.holders[index]
        source += part.holders[index]


@compiled
def _weigh(
    counted: Signatures,
    weights: np.ndarray,
    power: float,
    scale: float,
    has_one_total: bool,
    room: tuple,
    entries: np.ndarray,
    totals: np.ndarray,
) -> None:
    """A set's bins are summed in the order of their keys, whichever sets share its partition.

    The loops run over all of a segment's entries, as the length of a bin cannot be predicted.
    """
    values, factors = room
    for segment in range(len(counted.starts) - 1):
        first_bin, last_bin = counted.starts[segment, 0], counted.starts[segment + 1, 0]
        span = slice(counted.starts[segment, 1], counted.starts[segment + 1, 1])
        own, out, level_total = counted.entries[span], entries[span], totals[segment % len(totals)]
        _repeat(weights[first_bin:last_bin], counted.holders[first_bin:last_bin], values)
        for index in range(len(own)):
            values[index] *= _raised(own[index], power)
        for owner in range(len(factors)):
            factors[owner] = 0.0 if has_one_total else scale
        if has_one_total:
            for index in range(len(own)):
                factors[np.uint64(set_of(own[index]))] += values[index]
            for owner in range(len(factors)):
                factors[owner] = scale / factors[owner]
        for index in range(len(own)):
            holder = np.uint64(set_of(own[index]))
            whole = np.int64(max(np.rint(min(values[index] * factors[holder], MAX_SET_SIZE)), 1))
            out[index] = whole << SET_BITS | set_of(own[index])
            level_total[holder] += whole


@inlined
def _repeat(weights: np.ndarray, holders: np.ndarray, out: np.ndarray) -> None:
    """Each store may overrun its bin, and the next overwrites that."""
    start = 0
    for index in range(len(weights)):
        repeated = simd.zeros(np.float64, _LANES) + weights[index]
        simd.store(out, start, repeated)
        for done in range(_LANES, holders[index], _LANES):
            simd.store(out, start + done, repeated)
        start += holders[index]


@inlined
def _raised(entry: np.uint32, power: float) -> float:
    """Unlike `**`, a root gives the same bits on every CPU."""
    count = np.float64(count_of(entry))
    return count if power == 1 else np.sqrt(count) if power else 1.0
