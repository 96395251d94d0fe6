"""Each set's kernel values against a few fixed sets, times a matrix, a partition at a time.

That is both a model's prediction and the landmark feature map.
"""

import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from dpmk.progress import Progress
from dpmk.pyramid.matching.matrix import Columns, map_sets
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.signatures import Signatures, partition, sign
from dpmk.storage.features.store import FeatureStore

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike
    from dpmk.cluster.partitions import Piece

_building_panels = threading.Lock()


@dataclass(frozen=True)
class Projection:
    columns: Columns
    matrix: np.ndarray  # (columns, outputs), whose dtype the results take

    def of_signatures(self, rows: Signatures) -> np.ndarray:
        with _building_panels:  # or each thread would build its own
            _ = self.columns.blocks
        # Rounded as in a stored Gram, so that both give the same answers.
        return self.columns.match([rows], np.float32) @ self.matrix

    def of_piece(self, piece: "Piece") -> np.ndarray:
        return self.of_signatures(piece.sign(self.columns.grids))

    def in_memory(self, sets: Sets, n_threads: int) -> np.ndarray:
        """The outputs, on threads."""
        grids, outputs = self.columns.grids, self._empty(len(sets))

        def fill(part: range) -> None:
            outputs[part.start : part.stop] = self.of_signatures(sign(grids, sets, part))

        map_sets(fill, grids, sets, n_threads)
        return outputs

    def on_cluster(
        self, store: FeatureStore, rows: np.ndarray, client: "ClientLike", progress: Progress
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outputs of some ascending rows, and a hash of each one's values."""
        from dpmk.cluster.connect import connect
        from dpmk.cluster.partitions import map_partitions

        def places(part: range) -> slice:
            return slice(*rows.searchsorted([part.start, part.stop]))

        self.columns.grids.check_sets(store)
        parts = [
            part for part in partition(store.sizes, self.columns.grids) if len(rows[places(part)])
        ]
        outputs, hashes = self._empty(len(rows)), np.empty(len(rows), np.uint64)
        # A local cluster's threads fill the cores already.
        with connect(client) as cluster, threadpool_limits(1 if cluster.is_local else None):
            for part, *found in map_partitions(
                cluster, store, parts, self.of_piece, "sets", progress
            ):
                wanted = rows[places(part)] - part.start
                hashes[places(part)], outputs[places(part)] = (array[wanted] for array in found)
        return outputs, hashes

    def _empty(self, n_sets: int) -> np.ndarray:
        return np.empty((n_sets, self.matrix.shape[1]), self.matrix.dtype)
