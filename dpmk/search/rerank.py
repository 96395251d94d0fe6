"""Exact kernel values of one set against a few stored records, with no panels to build."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from dpmk.pyramid import simd
from dpmk.pyramid.by_set import SetSignature
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.jit import compiled, inlined

_intrinsic: Any = intrinsic  # its stubs count the typing context as an argument
_MOST_MOVES = 64
_ENTRY_BYTES, _LINE = 12, 64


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
        scores = np.empty(len(addresses), np.float32)
        _score(query.size, _tables_of(query), addresses, self._values, self._self_value, scores)
        return scores


def _tables_of(query: SetSignature) -> np.ndarray:
    """Two cuckoo hash tables, so that a look-up is two loads and no branch.

    The second is keyed with a key's halves swapped. A key's low bits choose its slot, so there they
    can make way for its count.
    """
    n_slots = 1 << max(2 * len(query.keys), int(query.counts.max(initial=1))).bit_length()
    while not _enter(query.keys, query.counts, tables := np.zeros((2, n_slots), np.uint64)):
        n_slots *= 2
    return tables


@_intrinsic
def _item(_: Any, address: Any, dtype: Any, index: Any) -> Any:
    """One item of the array that starts at an address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.gep(builder.inttoptr(args[0], pointer), [args[2]]))

    return dtype.instance_type(types.int64, dtype, types.int64), generate


@inlined
def _swapped(key: np.uint64) -> np.uint64:
    return key << np.uint64(32) | key >> np.uint64(32)


@compiled
def _enter(keys: np.ndarray, counts: np.ndarray, tables: np.ndarray) -> bool:
    mask = np.uint64(tables.shape[1] - 1)
    for index in range(len(keys)):
        key, count = keys[index], np.uint64(counts[index])
        for move in range(_MOST_MOVES):
            slot = key & mask
            evicted, tables[move % 2, slot] = tables[move % 2, slot], key & ~mask | count
            key, count = _swapped(evicted & ~mask | slot), evicted & mask
            if not count:
                break
        if count:
            return False
    return True


@inlined
def _count_of(key: np.uint64, tables: np.ndarray) -> np.uint64:
    mask, other = np.uint64(tables.shape[1] - 1), _swapped(key)
    found = min(tables[0, key & mask] ^ key & ~mask, tables[1, other & mask] ^ other & ~mask)
    return found & np.uint64(-np.int64(found <= mask))


@compiled
def _score(
    size: int,
    tables: np.ndarray,
    addresses: np.ndarray,
    values: np.ndarray,
    self_value: float,
    scores: np.ndarray,
) -> None:
    memory, anchor = values.view(np.uint8), np.int64(values.ctypes.data)
    for record in range(len(addresses)):
        head = np.int64(addresses[record])
        other_size, n_keys = _item(head, np.int64, 0), _item(head, np.int64, len(values))
        keys = head + 8 * (len(values) + 1)
        counts, start = keys + 8 * n_keys, 0
        ahead = np.int64(addresses[min(record + 1, len(addresses) - 1)]) - anchor
        total = min(size, other_size) * values[-1]
        for segment in range(len(values) - 1):
            matches, stop = np.uint64(0), _item(head, np.int64, segment + 2)
            for byte in range(_ENTRY_BYTES * start, _ENTRY_BYTES * stop, _LINE):
                simd.prefetch(memory, ahead + byte)  # as much of the next record as is read here
            for index in range(start, stop):
                held = _count_of(_item(keys, np.uint64, index), tables)
                matches += min(_item(counts, np.uint32, index), held)
            total, start = total + matches * values[segment], stop
        scale = np.sqrt(size * self_value * (other_size * self_value))
        scores[record] = total / scale if scale else np.float64(size == other_size)
