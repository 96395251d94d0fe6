"""Signatures: which bins each set of a partition holds, and how many features in each."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.preparation import rows_under_cap
from dpmk.pyramid.native.jit import compiled, inlined, read_only
from dpmk.pyramid.native.keys import FREE, find_slot, mix
from dpmk.pyramid.sets import Sets, name_row, read_finite

SET_BITS = 9
MAX_PARTITION_SETS = 1 << SET_BITS
SET_MASK = MAX_PARTITION_SETS - 1
PARTITION_BYTES = 128 * 2**20
_VALUES_PREPARED_AT_ONCE = 2**18


class Signatures(NamedTuple):
    """The signatures of up to 512 sets, filed by bin so that each key is stored only once.

    A *segment* is one level of one pyramid: number `pyramid * (levels - 1) + level`. The top level
    needs none. Within a segment the keys ascend, and within a bin the sets do.
    """

    sizes: np.ndarray  # (sets,) int64, after any cap
    starts: np.ndarray  # (segments + 1, 2) int64: each segment's first bin and first entry
    keys: np.ndarray  # (bins,) uint64, well mixed, and different in each segment
    entries: np.ndarray  # uint32: count << SET_BITS | set, bin after bin
    holders: np.ndarray  # (bins,) uint16: how many entries each bin has

    def __reduce__(self) -> tuple[Any, ...]:
        return frozen_signatures, tuple(self)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def frozen_signatures(*arrays: np.ndarray) -> Signatures:
    return Signatures(*map(read_only, arrays))


@inlined
def set_of(entry: np.uint32) -> np.int64:
    return np.int64(entry) & SET_MASK


@inlined
def count_of(entry: np.uint32) -> np.int64:
    return np.int64(entry) >> SET_BITS


def working_bytes_per_feature(grids: Grids) -> int:
    """Reading a feature, and its keys. Stored partitions depend on this."""
    return 4 * grids.dimension + 8 * grids.n_segments + 64


def partition(sizes: np.ndarray, grids: Grids, most_sets: int = MAX_PARTITION_SETS) -> list[range]:
    """Cut sets into runs with similar numbers of features. None crosses a multiple of `most_sets`.

    So appending sets changes only the last few partitions.
    """
    most_features = max(PARTITION_BYTES // working_bytes_per_feature(grids), 1)
    edges = [0]
    for start in range(0, len(sizes), most_sets):
        ends = np.cumsum(sizes[start : start + most_sets])
        n_parts = -(-ends[-1] // most_features)
        cuts = np.searchsorted(ends, np.arange(1, n_parts) * ends[-1] // max(n_parts, 1), "right")
        edges += [*(start + np.unique(cuts[cuts > 0])).tolist(), start + len(ends)]
    return [range(start, stop) for start, stop in pairwise(edges)]


def sign(grids: Grids, sets: Sets, part: range, features: np.ndarray | None = None) -> Signatures:
    """The signatures of one partition. Pass its `features` if they have been read already."""
    if features is None:
        features = read_finite(sets, part.start, part.stop)
    sizes, kept = sets.sizes[part.start : part.stop], None
    features = features.reshape(len(features), grids.dimension)
    if (cap := grids.parameters.max_features) and sizes.max() > cap:
        kept = rows_under_cap(features, sizes, cap, grids.parameters.seed)
        features, sizes = features[kept], grids.capped_sizes(sizes)
    keys, bad_row = _prepared_keys(grids, features)
    if bad_row >= 0:
        raise InputError(
            f"{name_row(sets, part.start, bad_row if kept is None else kept[bad_row])} holds a "
            "value too large to bin. Check it, or give a larger `finest_side`."
        )
    return count_bins(keys, sizes)


def _prepared_keys(grids: Grids, features: np.ndarray) -> tuple[np.ndarray, int]:
    if not grids.preparation.changes_values:
        return grids.bin_keys(features)
    keys = np.empty((grids.n_pyramids, grids.n_levels - 1, len(features)), np.uint64)
    step = max(_VALUES_PREPARED_AT_ONCE // grids.dimension, 64)
    for start in range(0, len(features), step):
        prepared = grids.preparation.apply(features[start : start + step])
        found, bad_row = grids.bin_keys(prepared)
        if bad_row >= 0:
            return keys, start + bad_row
        keys[..., start : start + step] = found[..., : len(prepared)]
    return keys, -1


def count_bins(keys: np.ndarray, sizes: np.ndarray) -> Signatures:
    """Signatures from the nested keys (pyramids, levels, features) of sets laid end to end."""
    n_features, n_segments = int(sizes.sum()), keys.shape[0] * keys.shape[1]
    most = n_features * n_segments  # pages that are never touched cost nothing
    result = Signatures(
        sizes.astype(np.int64),
        np.zeros((n_segments + 1, 2), np.int64),
        *(np.empty(most, dtype) for dtype in (np.uint64, np.uint32, np.uint16)),
    )
    singles = np.repeat(np.arange(len(sizes), dtype=np.uint32) | 1 << SET_BITS, sizes)
    table = np.empty(2 * n_features + 1, np.int32)
    scratch = np.empty((7, n_features + 1), np.uint32)
    _count_pyramids(keys, singles, table, np.empty(n_features, np.uint64), scratch, result)
    n_bins, n_entries = result.starts[-1]
    for array, length in zip(result[2:], (n_bins, n_entries, n_bins), strict=True):
        array.resize(length, refcheck=False)
    return frozen_signatures(*result)


@compiled
def _count_pyramids(
    keys: np.ndarray,
    singles: np.ndarray,
    table: np.ndarray,
    bin_keys: np.ndarray,
    scratch: np.ndarray,
    result: Signatures,
) -> None:
    """Each level is counted from the one below, which has far fewer entries than features."""
    members, parents, entry_bins, entries = scratch[0], scratch[1], scratch[2], scratch[3]
    latest, holders, order = scratch[4], scratch[5], scratch[6]
    segment = 0
    for pyramid in range(len(keys)):
        n_bins = n_entries = len(singles)  # below the finest level, each feature is its own bin
        for feature in range(n_bins):
            members[feature] = entry_bins[feature] = feature
            entries[feature] = singles[feature]
        for level in range(keys.shape[1]):
            slots = table[: 2 * n_bins + 1]
            salt = mix(np.uint64(segment + 1))
            n_bins = _number_bins(
                keys[pyramid, level], salt, members[:n_bins], slots, bin_keys, parents
            )
            for place in range(n_bins):
                latest[place] = holders[place] = 0
            n_entries = _merge_entries(entry_bins, entries[:n_entries], parents, latest, holders)
            _sort_bins(slots, bin_keys, order)
            _file(
                result, segment, order[:n_bins], bin_keys, holders, entry_bins, entries[:n_entries]
            )
            segment += 1


@inlined
def _number_bins(
    keys: np.ndarray,
    salt: np.uint64,
    members: np.ndarray,
    table: np.ndarray,
    bin_keys: np.ndarray,
    parents: np.ndarray,
) -> int:
    """Find the parent of each finer bin by one member feature, and keep a member of each parent."""
    for slot in range(len(table)):
        table[slot] = FREE
    n_bins = 0
    for child in range(len(members)):
        member = members[child]
        key = mix(keys[member] + salt)
        slot = find_slot(table, bin_keys, key)
        if table[slot] == FREE:
            table[slot], bin_keys[n_bins], members[n_bins] = n_bins, key, member
            n_bins += 1
        parents[child] = table[slot]
    return n_bins


@inlined
def _merge_entries(
    entry_bins: np.ndarray,
    entries: np.ndarray,
    parents: np.ndarray,
    latest: np.ndarray,
    holders: np.ndarray,
) -> int:
    """Move entries to their parent bins in place, adding up those of one set that meet there.

    Whether two meet is too erratic to predict, so this selects values and does not branch.
    """
    n_merged = set_start = np.uint64(0)
    current_set, one = 0, np.uint64(1)
    for index in range(len(entries)):
        entry, parent = entries[index], parents[entry_bins[index]]
        set_start = n_merged if set_of(entry) != current_set else set_start
        current_set = set_of(entry)
        is_new = latest[parent] <= set_start  # `latest` holds one more than an entry's index
        target = n_merged if is_new else np.uint64(latest[parent] - one)
        earlier = entries[target] & ~SET_MASK & (is_new - 1)
        entries[target], entry_bins[target], latest[parent] = entry + earlier, parent, target + one
        holders[parent] += is_new
        n_merged += np.uint64(is_new)
    return int(np.int64(n_merged))


@inlined
def _sort_bins(table: np.ndarray, bin_keys: np.ndarray, order: np.ndarray) -> None:
    """The table is nearly in order of key, so an insertion sort has little left to do."""
    n_bins = 0
    for slot in range(len(table)):
        order[np.uint64(n_bins)] = table[slot]
        n_bins += table[slot] != FREE
    for index in range(1, n_bins):
        moving, place = order[index], index
        while place and bin_keys[order[place - 1]] > bin_keys[moving]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = moving


@inlined
def _file(
    result: Signatures,
    segment: int,
    order: np.ndarray,
    bin_keys: np.ndarray,
    holders: np.ndarray,
    entry_bins: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Append a segment, turning `holders` into each bin's next free entry on the way."""
    first_bin, first_entry = result.starts[segment, 0], result.starts[segment, 1]
    keys_out, holders_out = result.keys[first_bin:], result.holders[first_bin:]
    entries_out, cursor = result.entries[first_entry:], 0
    for index in range(len(order)):
        chosen = order[index]
        keys_out[index], holders_out[index] = bin_keys[chosen], holders[chosen]
        holders[chosen], cursor = cursor, cursor + holders[chosen]
    for index in range(len(entries)):
        entries_out[holders[entry_bins[index]]] = entries[index]
        holders[entry_bins[index]] += 1
    result.starts[segment + 1, 0] = first_bin + len(order)
    result.starts[segment + 1, 1] = first_entry + len(entries)
