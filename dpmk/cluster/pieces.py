"""Reading partitions of sets and working on each, here or on a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpmk.cluster.known import KnownSets
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.sets import Sets, hash_sets, read_finite
from dpmk.pyramid.signing.merging import gather
from dpmk.pyramid.signing.partitions import Counted, bin_features, sign
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.pyramid.signing.weighing import weigh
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
        return bin_features(grids, self.store, self.sets, self.features, only).counted()

    def summarise(self) -> Summaries:
        sizes = self.store.sizes[self.sets.start : self.sets.stop]
        return summarise_sets(self.features, sizes, self.hashes)

    def sign_into(self, root: Location, grids: Grids, known: KnownSets | None) -> "Signing":
        """Add its signatures to a store, unless that has them whole already."""
        name = digest_of(grids.digest, self.hashes)
        if blob := find_signatures(root, name, len(self.sets)):
            return Signing(blob, None, 0)
        pieces = list(known.signatures(self.hashes)) if known else []
        is_new = np.ones(len(self.sets), bool)
        for _, _, places in pieces:
            is_new[places] = False
        if n_new := int(is_new.sum()):
            signatures = weigh(grids, *self.count(grids, is_new))
            pieces.append((signatures, np.arange(n_new), np.flatnonzero(is_new)))
        if n_new < len(is_new):
            signatures = gather(pieces)
        return Signing(write_signatures(root, name, signatures), signatures, n_new)


class Signing(NamedTuple):
    blob: Entry
    signatures: Signatures | None  # if they were made just now
    n_signed: int


def read_partitions(shared: tuple[Sets, Callable | None], batch: list[range]) -> list[Any]:
    (store, work), results = shared, []
    for sets in batch:
        features = read_finite(store, sets.start, sets.stop)
        hashes = hash_sets(features, store.sizes[sets.start : sets.stop])
        results.append((sets, hashes, work and work(Piece(store, sets, features, hashes))))
    return results
