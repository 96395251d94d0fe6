"""What a worker does with a partition of sets to be indexed."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpmk.cluster.known import KnownSets
from dpmk.cluster.pieces import Piece
from dpmk.errors import DamagedError
from dpmk.metric.applying import Metric
from dpmk.pyramid.signing.by_set import split
from dpmk.pyramid.signing.merging import select
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.search.codes import Projector, codes_of
from dpmk.search.containment import chances_of
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location
from dpmk.storage.index import TABLES, Catalogue, Recipe
from dpmk.storage.publishing.entries import Entry, find_blob, read_blob, write_blob
from dpmk.storage.signatures import read_signatures


@dataclass
class Indexer:
    """Writes the partition's signatures and tables, unless a killed run left them whole."""

    root: Location
    recipe: Recipe
    known: KnownSets | None
    known_tables: dict[str, list[Entry]]

    @classmethod
    def of(cls, root: Location, recipe: Recipe, earlier: Catalogue | None) -> "Indexer":
        if not earlier:
            return cls(root, recipe, None, {})
        published, partitions = earlier.published, earlier.signatures.partitions
        tables = {
            n: [published.manifest[blob] for blob in published.names(n)] for n in recipe.tables
        }
        return cls(root, recipe, KnownSets(root, earlier.columns["hashes"], partitions), tables)

    def __call__(self, piece: Piece) -> dict[str, Entry]:
        blob, signatures, _ = piece.sign_into(self.root, self.recipe.grids, self.known)
        blobs, tables = {"signatures": blob}, None
        for name in self.recipe.tables:
            path = f"parts/{digest_of(self.recipe.digest_of(name), piece.hashes)}-{name}"
            if not (found := find_blob(self.root, path)):
                signatures = signatures or read_signatures(self.root, blob)
                tables = tables or self._tables(signatures, piece.hashes)
                found = write_blob(self.root, path, tables[name])
            blobs[name] = {**found, "sets": len(piece.sets)}
        return blobs

    def _tables(self, signatures: Signatures, hashes: np.ndarray) -> dict[str, np.ndarray]:
        """Known sets keep their rows. The chances are quick to find, and depend on the probe."""
        names = [name for name in self.recipe.tables if name != "chances"]
        pieces, places = [], [np.empty(0, np.int64)]
        for owner, chosen, own in self.known.find(hashes) if self.known else ():
            with suppress(DamagedError):
                pieces.append({name: self._known_rows(name, owner)[chosen] for name in names})
                places.append(own)
        if len(new := np.setdiff1d(np.arange(len(hashes)), np.concatenate(places))):
            pieces.append(self._new_rows(select([signatures], new)[0]))
        order = np.concatenate([*places, new]).argsort()
        tables = {name: np.concatenate([own[name] for own in pieces])[order] for name in names}
        if self.recipe.probe:
            tables["chances"] = chances_of(self.recipe.grids, self.recipe.probe, signatures)
        return tables

    def _known_rows(self, name: str, partition: int) -> np.ndarray:
        blob = self.known_tables[name][partition]
        return read_blob(self.root, blob).view(TABLES[name]).reshape(blob["sets"], -1)

    @cached_property
    def _metric(self) -> Metric | None:
        return Metric(self.recipe.metric, self.root) if self.recipe.metric else None

    @cached_property
    def _projector(self) -> Projector:
        return Projector(self.recipe.grids, self.recipe.n_bits, self._metric)

    def _new_rows(self, signatures: Signatures) -> dict[str, np.ndarray]:
        tables: dict[str, np.ndarray] = {}
        if metric := self._metric:
            tables["embeddings"], seen = metric.embed([signatures])
            tables["seen"] = seen[:, None]
        if self.recipe.n_bits:
            projections = self._projector.project(split(signatures), tables.get("embeddings"))
            tables |= codes_of(projections, self.recipe.centre)
        return tables
