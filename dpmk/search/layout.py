"""Which of an index's sets came from a store, and where that store's sets go in the next version.

The sets of other stores keep their partitions. A store's sets fill the places that it had, and
any more go to the end, so growth moves no set.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dpmk.columns import COLUMNS, are_positions, as_column, as_text, register_ids
from dpmk.errors import StoreError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.signing.partitions import partition
from dpmk.storage.features.origins import (
    Origin,
    earlier_places,
    find_anywhere,
    has_most_of,
    hash_all,
    origin_of,
    origins_of,
    positions_of,
    runs_of,
)
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location
from dpmk.storage.index import Catalogue


@dataclass
class Layout:
    store: FeatureStore
    index: Catalogue | None
    held: np.ndarray
    """The positions in the index of the sets that came from the store, in its order then."""

    @classmethod
    def of(cls, store: FeatureStore, index: Catalogue | None, append: bool) -> "Layout":
        if index is None:
            return cls(store, None, np.empty(0, np.int64))
        root, origins = index.published.root, origins_of(index.published)
        places = [_place_of(root, origin) for origin in origins]
        if store.location in places:
            held = positions_of(origins[places.index(store.location)])
            # With `append`, the path may by now serve for another batch of sets.
            if not append or has_most_of(store, index.columns["hashes"][held]):
                return cls(store, index, held)
        if not origins and not append and len(held := index.likely_sets_of(store)):
            return cls(store, index, held)
        held = _first_sets(store, index, append)
        if append or len(held) == len(index):
            return cls(store, index, held)
        if places == [None] and has_most_of(store, index.columns["hashes"]):  # it has moved
            return cls(store, index, np.arange(len(index)))
        raise StoreError(
            f"The index {root} was not made from {store.location}. Add its sets with "
            "`append=True`, replace the index with `overwrite=True`, or choose another `out`."
        )

    @cached_property
    def others(self) -> np.ndarray:
        """The positions in the index of other stores' sets."""
        return np.setdiff1d(np.arange(len(self.index or ())), self.held)

    @cached_property
    def _order(self) -> np.ndarray:
        """How to sort those sets, followed by the store's, into the new version."""
        n_sets, n_known = len(self.store), len(self.index or ())
        own = np.append(self.held, n_known + np.arange(n_sets))[:n_sets]
        return np.append(self.others, own).argsort()

    @cached_property
    def places(self) -> np.ndarray:
        """In the new version, of the other stores' sets and then of this one's."""
        return self._order.argsort()

    def partitions(self, grids: Grids) -> list[range]:
        """Of the store's sets. Growth keeps the old ones, so that an open index can go on."""
        sizes, own = self.store.sizes, self.places[len(self.others) :]
        edges, kept = {0, *(np.flatnonzero(np.diff(own) != 1) + 1).tolist(), len(own)}, []
        if self.index and np.array_equal(
            self.index.columns["sizes"][self.held], grids.capped_sizes(sizes[: len(self.held)])
        ):
            owners = self.index.signatures.partition_of(self.held)
            cuts = np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
            kept = list(map(range, cuts, cuts[1:]))
            edges = {len(self.held), *(edge for edge in edges if edge >= len(self.held))}
        return kept + [
            range(start + part.start, start + part.stop)
            for start, stop in pairwise(sorted(edges))
            for part in partition(sizes[start:stop], grids)
        ]

    def joined(self, name: str, own: np.ndarray | None) -> np.ndarray | None:
        """A column of the new version, given its values for the store's sets."""
        if not self.index or not len(self.others):
            return own
        if (known := self.index.columns.get(name)) is None and own is None:
            return None
        if known is not None and own is not None and name not in COLUMNS:
            return np.append(known[self.others], own)[self._order]
        both = np.full(len(self._order), None)
        both[: len(self.others)] = None if known is None else known[self.others]
        both[len(self.others) :] = own
        return as_column(both[self._order], name)

    def earlier_places(self, hashes: np.ndarray) -> np.ndarray:
        """Where each of the store's sets is in the index, or -1."""
        if not self.index or not len(self.held):
            return np.full(len(hashes), -1)
        known = self.index.columns["hashes"][self.held], self.index.columns["ids"][self.held]
        return np.append(self.held, -1)[earlier_places(*known, hashes, self.store.ids)]

    def ids(self, earlier: np.ndarray) -> np.ndarray:
        """Beside another store's sets, those without ids are numbered as they arrive."""
        ids = self.store.ids
        if self.index and self._numbers_sets:
            known = self.index.columns["ids"].tolist()
            taken = [int(text) + 1 for text in map(as_text, known) if text.isdecimal()]
            fresh = max(len(known), *taken, 0) + np.cumsum(earlier < 0) - 1
            pairs = zip(earlier.tolist(), fresh.tolist(), strict=True)
            ids = as_column([new if place < 0 else known[place] for place, new in pairs], "ids")
        joined = self.joined("ids", ids)
        assert joined is not None
        if self.index and len(self.others):
            register_ids(
                joined.tolist(), {}, f"{self.index.published.root} and {self.store.location}"
            )
        return joined

    def origins(self, root: Location) -> list[Origin]:
        """A store whose sets, or whose path, this one has taken over is forgotten."""
        kept = []
        for origin in origins_of(self.index.published) if self.index else ():
            own, place = positions_of(origin), _place_of(root, origin)
            if np.isin(own, self.others).all() and place != self.store.location:
                runs = runs_of(self.places[self.others.searchsorted(own)])
                kept.append({**origin, "runs": runs})
        new = origin_of(self.store, root, self.places[len(self.others) :])
        return [*kept, new | {"renumbered": self._numbers_sets}]

    @property
    def _numbers_sets(self) -> bool:
        has_no_ids = are_positions(self.store.ids) or "next_id" in self.store.header
        return bool(len(self.others)) and has_no_ids


def _place_of(root: Location, origin: Origin) -> Location | None:
    return find_anywhere(root, origin.get("home"), origin["store"])


def _first_sets(store: FeatureStore, index: Catalogue, append: bool) -> np.ndarray:
    """Where the index has the store's first sets, so that appending twice adds nothing twice."""
    columns, held = index.columns, list[int]()
    sizes = index.recipe.grids.capped_sizes(store.sizes)
    for sets, _ in index.signatures.partitions:
        own = slice(len(held), len(held) + len(sets))
        is_alike = np.array_equal(columns["sizes"][sets], sizes[own])
        if is_alike and append and not are_positions(store.ids):
            is_alike = list(map(as_text, columns["ids"][sets])) == list(
                map(as_text, store.ids[own])
            )
        if is_alike and np.array_equal(columns["hashes"][sets], hash_all(store)[own]):
            held += sets
    return np.array(held, np.int64)
