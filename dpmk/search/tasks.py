"""What workers do to build an index. Each task writes one part, and the same one if run twice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpmk.errors import StoreError
from dpmk.pyramid.by_set import split
from dpmk.pyramid.sets import read_finite
from dpmk.pyramid.signatures import Signatures, capped_sizes, sign
from dpmk.search import codes
from dpmk.search.metric import Metric
from dpmk.storage import index
from dpmk.storage.features import FeatureStore, open_store
from dpmk.storage.journal import fingerprint, hash_sets
from dpmk.storage.location import Location
from dpmk.storage.records import pack_records
from dpmk.storage.signatures import stored_bytes


@dataclass
class Workspace:
    """The broadcast part of a build."""

    recipe: index.Recipe
    source: Location
    sizes: np.ndarray
    root: Location

    @cached_property
    def store(self) -> FeatureStore:
        store = open_store(self.source)
        if not np.array_equal(store.sizes[: len(self.sizes)], self.sizes):
            raise StoreError(f"{self.source} changed while the job ran. Run it again.")
        return store

    @cached_property
    def metric(self) -> Metric | None:
        return Metric(self.recipe.metric, self.root) if self.recipe.metric else None

    @cached_property
    def projector(self) -> codes.Projector:
        return codes.Projector(self.recipe.grids, self.recipe.n_bits, self.metric)

    def read(self, sets: range) -> tuple[np.ndarray, np.ndarray]:
        features = read_finite(self.store, sets.start, sets.stop)
        return features, hash_sets(features, self.sizes[sets.start : sets.stop])


def hash_part(workspace: Workspace, sets: range) -> np.ndarray:
    return workspace.read(sets)[1]


def index_part(workspace: Workspace, sets: range) -> dict[str, np.ndarray]:
    """Write a part, unless a killed run left it whole. Gives its columns of the catalogue."""
    features, hashes = workspace.read(sets)
    folder = workspace.root / f"parts/{fingerprint(workspace.recipe.digest, hashes)}"
    if not index.is_whole_part(folder):
        signatures = sign(workspace.recipe.grids, workspace.store, sets, features)
        index.write_part(folder, signatures, _tables(workspace, signatures))
    seen = np.zeros(len(sets), bool)
    if workspace.metric:
        seen = index.read_bytes(folder / "seen").view(bool)
    n_bytes = (stored_bytes(folder / "signatures") or 0) // len(sets)
    sizes = capped_sizes(workspace.sizes[sets], workspace.recipe.grids)
    return {"hashes": hashes, "seen": seen, "sizes": sizes, "bytes": np.full(len(sets), n_bytes)}


def _tables(workspace: Workspace, signatures: Signatures) -> dict[str, np.ndarray]:
    tables: dict[str, np.ndarray] = {}
    if workspace.metric:
        tables["embeddings"], tables["seen"] = workspace.metric.embed([signatures])
    if workspace.recipe.n_bits:
        sets = split(signatures)
        projections = workspace.projector.project(sets, tables.get("embeddings"))
        tables |= codes.encode(projections, workspace.recipe.centre) | pack_records(sets)
    return tables
