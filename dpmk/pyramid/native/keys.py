"""Bins' 64-bit names, and the hash table that numbers them. Stored signatures depend on `mix`."""

import numpy as np

from dpmk.pyramid.native.jit import inlined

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
    """Where `table` holds the key's index into `keys`, or else the free slot for it.

    Slots follow the keys' order, so sorted keys sweep the table instead of jumping about in it.
    """
    size = np.uint64(len(table))
    slot = (key >> np.uint64(32)) * size >> np.uint64(32)
    while table[slot] != FREE and keys[np.uint32(table[slot])] != key:
        slot += np.uint64(1)
        if slot == size:
            slot = np.uint64(0)
    return slot
