"""What a worker does with a partition of sets to be indexed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpmk.cluster.pieces import Piece
from dpmk.metric.applying import Metric
from dpmk.pyramid.signing.by_set import split
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.search.codes import Projector, codes_of
from dpmk.search.containment import chances_of
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location
from dpmk.storage.index import Recipe
from dpmk.storage.publishing.entries import Entry, find_blob, write_blob
from dpmk.storage.signatures import read_signatures


@dataclass
class Indexer:
    """Writes the partition's signatures and tables, unless a killed run left them whole."""

    root: Location
    recipe: Recipe

    def __call__(self, piece: Piece) -> dict[str, Entry]:
        blob, signatures = piece.sign_into(self.root, self.recipe.grids)
        blobs, tables = {"signatures": blob}, None
        for name in self.recipe.tables:
            path = f"parts/{digest_of(self.recipe.digest, piece.hashes)}-{name}"
            if not (found := find_blob(self.root, path)):
                tables = tables or self._tables(signatures or read_signatures(self.root, blob))
                found = write_blob(self.root, path, tables[name])
            blobs[name] = {**found, "sets": len(piece.sets)}
        return blobs

    @cached_property
    def _metric(self) -> Metric | None:
        return Metric(self.recipe.metric, self.root) if self.recipe.metric else None

    @cached_property
    def _projector(self) -> Projector:
        return Projector(self.recipe.grids, self.recipe.n_bits, self._metric)

    def _tables(self, signatures: Signatures) -> dict[str, np.ndarray]:
        tables: dict[str, np.ndarray] = {}
        if metric := self._metric:
            tables["embeddings"], tables["seen"] = metric.embed([signatures])
        if self.recipe.probe:
            tables["chances"] = chances_of(self.recipe.grids, self.recipe.probe, signatures)
        if self.recipe.n_bits:
            projections = self._projector.project(split(signatures), tables.get("embeddings"))
            tables |= codes_of(projections, self.recipe.centre)
        return tables
