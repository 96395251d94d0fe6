"""The raw features of the sets that an index or a result was made from, and just as they were."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.errors import ChangedError, StoreError
from dpmk.pyramid.sets import hash_sets
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.origins import (
    find_anywhere,
    hash_all,
    is_as_it_was,
    origins_of,
    positions_of,
)
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.publishing.published import Published

Stores: TypeAlias = "PathLike | FeatureStore | Iterable[PathLike | FeatureStore] | None"


class Originals:
    """Each set is checked against its hash as it is read. All are kept if they fit in `memory`."""

    def __init__(
        self, stores: list[FeatureStore], places: np.ndarray, hashes: np.ndarray, memory: float = 0
    ) -> None:
        """`places` says where each set is, among all the stores' sets end to end."""
        self.stores, self._places, self._hashes, self.memory = stores, places, hashes, memory
        self._edges = offsets_of(list(map(len, stores)))
        self.sizes = np.concatenate([store.sizes for store in stores])[places]
        self.n_bytes = np.concatenate([store.n_bytes for store in stores])[places]
        self._kept: dict[int, np.ndarray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Originals, (self.stores, self._places, self._hashes, self.memory)

    @classmethod
    def find(
        cls, made: Published, hashes: np.ndarray, ids: np.ndarray, given: Stores
    ) -> "Originals":
        """In the stores that the header records, or else in the `given` ones."""
        found = list(_recorded(made, hashes) if given is None else _given(given))
        stores, every = [store for store, _ in found], np.concatenate([own for _, own in found])
        order = every.argsort(kind="stable")
        places = order[every.searchsorted(hashes, sorter=order).clip(max=len(every) - 1)]
        if len(lost := np.flatnonzero(every[places] != hashes)):
            raise StoreError(
                f"The features of {len(lost):,} set(s) of {made.root}, such as "
                f"{ids.item(lost[0])!r}, have changed or are no longer in "
                f"{' or '.join(str(store.location) for store in stores)}. Run its job again, or "
                "name the stores that still hold them with `features`."
            )
        return cls(stores, places, hashes)

    def read(self, positions: np.ndarray) -> dict[int, np.ndarray]:
        """The features of at least these sets."""
        for store in self.stores:
            store.check_not_replaced()
        keeps = self.n_bytes.sum() <= self.memory
        found = self._kept if keeps else {}
        wanted = np.array([one for one in positions.tolist() if one not in found], int)
        if keeps and len(wanted):  # a chunk takes as long to decode for one set as for all
            wanted = np.flatnonzero(np.isin(self._chunks, self._chunks[wanted]))
        for position in wanted[self._places[wanted].argsort()].tolist():
            found[position] = self._read_one(position)
        return found

    @cached_property
    def _chunks(self) -> np.ndarray:
        """A number for the chunk in which each set starts."""
        firsts = [
            offsets_of(store.sizes)[:-1] // (store.chunk_features or 1) for store in self.stores
        ]
        steps = np.concatenate([np.diff(own, prepend=-1) > 0 for own in firsts])
        return steps.cumsum()[self._places]

    def _read_one(self, position: int) -> np.ndarray:
        number = self._edges.searchsorted(self._places[position], "right") - 1
        store = self.stores[number]
        features = store[self._places[position] - self._edges[number]]
        if hash_sets(features, np.array([len(features)]))[0] != self._hashes[position]:
            raise ChangedError.of(store.location)
        return np.asarray(features)


def _recorded(made: Published, hashes: np.ndarray) -> Iterator[tuple[FeatureStore, np.ndarray]]:
    if not (origins := origins_of(made)):
        raise _no_features(made.root, "and it does not say where they are")
    for origin in origins:
        if not (place := find_anywhere(made.root, origin.get("home"), origin["store"])):
            raise _no_features(made.root, f"which are no longer at {origin['store']}")
        store, own = open_store(place), hashes[positions_of(origin)]
        # Sets that it has gained since are of no interest, and get a hash that nothing looks for.
        gained = np.full(max(len(store) - len(own), 0), ~np.uint64(0))
        yield store, np.append(own, gained) if is_as_it_was(store, origin) else hash_all(store)


def _given(given: Any) -> Iterator[tuple[FeatureStore, np.ndarray]]:
    is_one = isinstance(given, str | os.PathLike | Location | FeatureStore)
    for store in map(open_store, [given] if is_one else given):
        yield store, hash_all(store)


def _no_features(root: Location, where: str) -> StoreError:
    return StoreError(
        f"Reranking needs the features that {root} was made from, {where}. Name their store with "
        "`features`."
    )
