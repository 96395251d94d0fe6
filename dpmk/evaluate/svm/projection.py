"""Each set's kernel values against a few fixed sets, times a matrix, a partition at a time.

That is both a model's prediction and the landmark feature map.
"""

import threading
from dataclasses import dataclass

import numpy as np

from dpmk.cluster.pieces import Piece
from dpmk.evaluate.svm.reading import Reader
from dpmk.progress import Progress
from dpmk.pyramid.matching.matrix import Columns, map_sets
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.partitions import sign
from dpmk.pyramid.signing.signatures import Signatures

_building_panels = threading.Lock()


@dataclass(frozen=True)
class Projection:
    columns: Columns
    matrix: np.ndarray | None = None  # (columns, outputs), whose dtype the results take

    def values(self, rows: Signatures, dtype: type) -> np.ndarray:
        with _building_panels:  # or each thread would build its own
            _ = self.columns.blocks
        return self.columns.match([rows], dtype)

    def of_signatures(self, rows: Signatures) -> np.ndarray:
        # Rounded as in a stored Gram, so that both give the same answers.
        values = self.values(rows, np.float32)
        return values if self.matrix is None else values @ self.matrix

    def of_piece(self, piece: Piece) -> np.ndarray:
        return self.of_signatures(piece.sign(self.columns.grids))

    def in_memory(self, sets: Sets, n_threads: int, progress: Progress) -> np.ndarray:
        """The outputs, on threads."""
        grids, outputs = self.columns.grids, self._empty(len(sets))

        def fill(part: range) -> None:
            outputs[part.start : part.stop] = self.of_signatures(sign(grids, sets, part))

        map_sets(fill, grids, sets, n_threads, progress)
        return outputs

    def of_rows(self, reader: Reader, rows: np.ndarray) -> np.ndarray:
        """The outputs of some ascending rows."""
        outputs, grids = self._empty(len(rows)), self.columns.grids
        for places, own, found in reader.each_partition(grids, rows, self.of_piece, "landmarks"):
            outputs[places] = found[own]
        return outputs

    def _empty(self, n_sets: int) -> np.ndarray:
        if self.matrix is None:
            return np.empty((n_sets, len(self.columns)), np.float32)
        return np.empty((n_sets, self.matrix.shape[1]), self.matrix.dtype)
