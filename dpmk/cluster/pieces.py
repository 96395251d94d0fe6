"""Reading partitions of sets and working on each, here or on a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.sets import Sets, hash_sets, read_finite
from dpmk.pyramid.signing.partitions import Counted, bin_features, sign
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.pyramid.summaries import Summaries, summarise_sets
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.entries import Entry
from dpmk.storage.signatures import find_signatures, write_signatures


@dataclass(frozen=True)
class Piece:
    """A partition as a worker has read it, with a hash of each set's values."""

    store: Sets
    sets: range
    features: np.ndarray
    hashes: np.ndarray

    def sign(self, grids: Grids) -> Signatures:
        return sign(grids, self.store, self.sets, self.features)

    def count(self, grids: Grids, only: np.ndarray) -> Counted:
        return bin_features(grids, self.store, self.sets, self.features, only).counted(grids)

    def summarise(self) -> Summaries:
        sizes = self.store.sizes[self.sets.start : self.sets.stop]
        return summarise_sets(self.features, sizes, self.hashes)

    def sign_into(self, root: Location, grids: Grids) -> tuple[Entry, Signatures | None]:
        """Add its signatures to a store, and give them too, unless it has them whole already."""
        name = digest_of(grids.digest, self.hashes)
        if blob := find_signatures(root, name, len(self.sets)):
            return blob, None
        signatures = self.sign(grids)
        return write_signatures(root, name, signatures), signatures


def read_partitions(shared: tuple[Sets, Callable | None], batch: list[range]) -> list[Any]:
    (store, work), results = shared, []
    for sets in batch:
        features = read_finite(store, sets.start, sets.stop)
        hashes = hash_sets(features, store.sizes[sets.start : sets.stop])
        results.append((sets, hashes, work and work(Piece(store, sets, features, hashes))))
    return results
