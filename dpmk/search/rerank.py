"""Exact kernel values of one set against a few stored records, with no panels to build."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from dpmk.pyramid.by_set import SetSignature
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.jit import compiled, inlined

_SLOTS_PER_KEY = 8  # so few probes go on to a second slot that the branch is predictable


class Reranker:
    def __init__(self, grids: Grids) -> None:
        # Scaled back up, default weights are powers of two, which sum as exactly as a tile's do.
        self._values = np.append(
            np.tile(grids.level_values[:-1], grids.n_pyramids),
            grids.level_values[-1] * grids.n_pyramids,
        )
        self._self_value = float(grids.weights[0] * grids.n_pyramids)

    def score(self, query: SetSignature, addresses: np.ndarray) -> np.ndarray:
        """The normalised kernel between a set and the records at these addresses."""
        n_slots = 1 << (len(query.keys) * _SLOTS_PER_KEY).bit_length()
        table = np.empty(n_slots, np.uint64), np.zeros(n_slots, np.uint32)
        scores = np.empty(len(addresses), np.float32)
        _enter(query.keys, query.counts, *table)
        _score(query.size, *table, addresses, self._values, self._self_value, scores)
        return scores


@intrinsic
def _item(_: Any, address: Any, dtype: Any, index: Any) -> Any:
    """One item of the array that starts at an address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.gep(builder.inttoptr(args[0], pointer), [args[2]]))

    return dtype.instance_type(types.int64, dtype, types.int64), generate


@inlined
def _slot_of(key: np.uint64, keys: np.ndarray, counts: np.ndarray) -> np.uint64:
    """The slot that holds the key, or else a free one, whose count is 0."""
    mask = np.uint64(len(keys) - 1)
    slot = key & mask
    while min(keys[slot] ^ key, np.uint64(counts[slot])):  # one branch for two conditions
        slot = (slot + np.uint64(1)) & mask
    return slot


@compiled
def _enter(keys: np.ndarray, counts: np.ndarray, slots: np.ndarray, held: np.ndarray) -> None:
    for index in range(len(keys)):
        slot = _slot_of(keys[index], slots, held)
        slots[slot], held[slot] = keys[index], counts[index]


@compiled
def _score(
    size: int,
    slots: np.ndarray,
    held: np.ndarray,
    addresses: np.ndarray,
    values: np.ndarray,
    self_value: float,
    scores: np.ndarray,
) -> None:
    for record in range(len(addresses)):
        head = np.int64(addresses[record])
        other_size, n_keys = _item(head, np.int64, 0), _item(head, np.int64, len(values))
        keys = head + 8 * (len(values) + 1)
        counts, start = keys + 8 * n_keys, 0
        total = min(size, other_size) * values[-1]
        for segment in range(len(values) - 1):
            matches, stop = np.uint64(0), _item(head, np.int64, segment + 2)
            for index in range(start, stop):
                slot = _slot_of(_item(keys, np.uint64, index), slots, held)
                matches += min(_item(counts, np.uint32, index), held[slot])
            total, start = total + matches * values[segment], stop
        scale = np.sqrt(size * self_value * (other_size * self_value))
        scores[record] = total / scale if scale else np.float64(size == other_size)
