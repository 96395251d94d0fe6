"""Bins' 64-bit names, and the hash table that numbers them. Stored signatures depend on `mix`."""

import numpy as np

from dpmk.pyramid.native.jit import compiled, inlined, read_only

FREE = -1


@inlined
def mix(key: np.uint64) -> np.uint64:
    """SplitMix64's one-to-one scramble: each bit of the key sways every bit of the result."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


def random_words(count: int, seed: int) -> np.ndarray:
    """Seeded 64-bit words that, unlike NumPy's streams, will never change."""
    steps = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return mix.py_func(steps + mix.py_func(np.array([seed], np.uint64)))


@inlined
def find_slot(table: np.ndarray, keys: np.ndarray, key: np.uint64) -> np.uint64:
    """Where `table` holds the key's index into `keys`, or else the free slot for it."""
    slot = first_slot(table, key)
    while table[slot] != FREE and keys[np.uint32(table[slot])] != key:
        slot = next_slot(table, slot)
    return slot


@inlined
def first_slot(table: np.ndarray, key: np.uint64) -> np.uint64:
    """Slots follow the keys' order, so sorted keys sweep the table instead of jumping about."""
    return (key >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32)


@inlined
def next_slot(table: np.ndarray, slot: np.uint64) -> np.uint64:
    return slot + np.uint64(1) if slot + np.uint64(1) < np.uint64(len(table)) else np.uint64(0)


def table_of(keys: np.ndarray) -> np.ndarray:
    """A table of some distinct keys, so empty that most searches end at their first slot."""
    table = np.full(4 * len(keys) + 1, FREE, np.int32)
    _fill_table(table, keys)
    return table


def find_keys(table: np.ndarray, keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index into `keys` of each wanted one, or else FREE."""
    places = np.empty(len(wanted), np.int32)
    _find_keys(table, keys, read_only(wanted), places)
    return places


@compiled
def _fill_table(table: np.ndarray, keys: np.ndarray) -> None:
    for index in range(len(keys)):
        table[find_slot(table, keys, keys[index])] = index


@compiled
def _find_keys(table: np.ndarray, keys: np.ndarray, wanted: np.ndarray, places: np.ndarray) -> None:
    for index in range(len(wanted)):
        places[index] = table[find_slot(table, keys, wanted[index])]
