"""Counting the features that each set has in each bin."""

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.native.jit import compiled, inlined
from dpmk.pyramid.native.keys import FREE, first_slot, mix, next_slot
from dpmk.pyramid.signing.signatures import (
    SET_BITS,
    SET_MASK,
    Signatures,
    frozen_signatures,
    no_columns,
    set_of,
)


def count_bins(keys: np.ndarray, sizes: np.ndarray, counts: np.ndarray | None = None) -> Signatures:
    """Signatures from the nested keys (pyramids, levels, features) of sets laid end to end.

    Each feature counts once, or as many times as `counts` says.
    """
    n_features, n_segments = int(sizes.sum()), keys.shape[0] * keys.shape[1]
    most = n_features * n_segments  # pages that are never touched cost nothing
    result = Signatures(
        sizes.astype(np.int64)
        if counts is None
        else np.diff(offsets_of(counts)[offsets_of(sizes)]),
        np.zeros((n_segments + 1, 2), np.int64),
        np.empty(most, np.uint64),
        np.empty(most, np.uint32),
        np.empty(most, np.uint16),
        *no_columns(len(sizes)),
    )
    singles = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)
    singles |= 1 << SET_BITS if counts is None else counts.astype(np.uint32) << SET_BITS
    table = np.empty(2 * n_features + 1, np.int32)
    scratch = np.empty((7, n_features + 1), np.uint32)
    _count_pyramids(keys, singles, table, np.empty(n_features, np.uint64), scratch, result)
    return cut_to_size(result)


def stored_keys(keys: np.ndarray) -> np.ndarray:
    """What a signature calls the bins that `Grids.bin_keys` gave."""
    numbers = np.arange(1, keys.shape[0] * keys.shape[1] + 1, dtype=np.uint64)
    return mix.py_func(keys + mix.py_func(numbers).reshape(*keys.shape[:2], 1))


def cut_to_size(result: Signatures) -> Signatures:
    """Give back the room that the last segment left, and freeze the rest."""
    n_bins, n_entries = result.starts[-1]
    for array, length in zip(result[2:5], (n_bins, n_entries, n_bins), strict=True):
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
    n_bins = np.uint64(0)
    for child in range(len(members)):
        member = members[child]
        key = mix(keys[member] + salt)
        # A free slot leads to the key itself, so that no branch depends on whether it is new.
        bin_keys[n_bins], members[n_bins], slot = key, member, first_slot(table, key)
        found = min(np.uint64(np.uint32(table[slot])), n_bins)
        while bin_keys[found] != key:
            slot = next_slot(table, slot)
            found = min(np.uint64(np.uint32(table[slot])), n_bins)
        table[slot] = parents[child] = found
        n_bins += np.uint64(found == n_bins)
    return int(np.int64(n_bins))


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
