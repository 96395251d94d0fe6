"""Taking sets' signatures from an earlier version of a result or an index, in place of signing."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from dpmk.errors import DamagedError
from dpmk.pyramid.signing.merging import by_owner
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.storage.files.location import Location
from dpmk.storage.signatures import Partition, edges_of, read_signatures

_LEAST_SHARE = 1 / 16  # of a partition. Fewer sets are quicker to sign again than it is to read


class KnownSets:
    def __init__(self, root: Location, hashes: np.ndarray, partitions: list[Partition]) -> None:
        self._root, self._partitions = root, partitions
        self._hashes, self._firsts = np.unique(hashes, return_index=True)
        self._edges = edges_of(partitions)

    def find(self, hashes: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each partition worth reading, its sets that are wanted, and their places. Both ascend."""
        found = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
        rows = np.where(self._hashes[found] == hashes, self._firsts[found], -1)
        for owner, chosen, places in by_owner(self._edges, rows):
            is_in_order = np.diff(np.maximum.accumulate(chosen), prepend=-1) > 0
            if is_in_order.sum() >= _LEAST_SHARE * len(self._partitions[owner].sets):
                yield owner, chosen[is_in_order], places[is_in_order]

    def signatures(self, hashes: np.ndarray) -> Iterator[tuple[Signatures, np.ndarray, np.ndarray]]:
        """Pieces for `gather`."""
        for owner, chosen, places in self.find(hashes):
            with suppress(DamagedError):  # then they are signed again
                yield read_signatures(self._root, self._partitions[owner].blob), chosen, places
