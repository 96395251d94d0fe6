"""An index: a signature store, tables of each partition's codes, and a catalogue of the sets."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dpmk.errors import DpmkError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.origins import Origin, hash_all, origins_of, runs_of
from dpmk.storage.features.staleness import Known, check_origin
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.metric import MetricRecord
from dpmk.storage.publishing.publication import Publication
from dpmk.storage.publishing.published import Published
from dpmk.storage.signatures import SignatureStore, publish_signatures

KIND = "index"
TABLES = {
    **{"codes": np.uint8, "terms": np.float32},
    **{"embeddings": np.float32, "seen": np.bool_},
    "chances": np.float32,
}
"""Blobs with a row for each set of a partition: for hashing, for a metric, and for containment."""


@dataclass(frozen=True)
class Recipe:
    """All that decides what is stored for a set. Appended sets get the same."""

    grids: Grids
    centre: np.ndarray  # the mean projection on each hyperplane; empty if there is no hashing
    metric: MetricRecord | None
    probe: Signatures | None = None  # an unrelated query, if small queries are scored as parts

    @property
    def n_bits(self) -> int:
        return len(self.centre)

    @property
    def tables(self) -> list[str]:
        hashing, learned = ["codes", "terms"] * bool(self.n_bits), ["embeddings", "seen"]
        return hashing + learned * bool(self.metric) + ["chances"] * bool(self.probe)

    def digest_of(self, table: str) -> str:
        """Of what decides a set's row in one of the tables."""
        kernel = self.metric.digest if self.metric else self.grids.digest
        return digest_of(kernel, *(self.probe or () if table == "chances" else [self.centre]))


class Catalogue:
    """One version of an index. `columns` has the lists of each set, and the codes' filing."""

    def __init__(
        self, published: Published, recipe: Recipe, columns: dict[str, np.ndarray]
    ) -> None:
        self.published, self.recipe, self.columns = published, recipe, columns
        self.signatures = SignatureStore(published)
        self.extraction = published.header.get("extraction")

    def __len__(self) -> int:
        return self.signatures.partitions[-1].sets.stop

    @cached_property
    def usual_size(self) -> float:
        return float(np.median(self.columns["sizes"]))

    @cached_property
    def chances(self) -> np.ndarray:
        return self.table("chances")

    @classmethod
    def read(cls, published: Published) -> Self:
        columns = published.read_group("catalogue")
        metric = MetricRecord.read(published) if published.header["metric"] else None
        probe = next(iter(SignatureStore(published, "probe")), None)
        recipe = Recipe(published.read("grids"), columns.pop("centre"), metric, probe)
        return cls(published, recipe, columns)

    def check_up_to_date(self) -> None:
        root, known = self.published.root, Known._make(map(self.columns.get, Known._fields))
        for origin in origins_of(self.published) or self._guess_origins():
            check_origin(root, origin, known, "build_index", {"out": str(root)})

    def likely_sets_of(self, store: FeatureStore) -> np.ndarray:
        """Format 1 does not record an index's stores, but no partition mixes two."""
        hashes, parts = self.columns["hashes"], [part.sets for part in self.signatures.partitions]
        is_there = np.isin(hashes, hash_all(store))
        return np.array([row for sets in parts if is_there[sets].mean() > 0.5 for row in sets], int)

    def _guess_origins(self) -> list[Origin]:
        """The store whose default index this would be."""
        address = self.published.root.address
        with suppress(DpmkError):
            if address.endswith(".index.zarr") and self.published.root.path:
                store = open_store(address.removesuffix(".index.zarr") + ".zarr")
                if runs := runs_of(self.likely_sets_of(store)):
                    is_whole = runs == [[0, len(self)]]
                    return [
                        {"store": str(store.location), "runs": runs, "renumbered": not is_whole}
                    ]
        return []

    def table(self, name: str, partitions: slice = slice(None)) -> np.ndarray:
        names = self.published.names(name)[partitions]
        n_sets = sum(self.published.manifest[name]["sets"] for name in names)
        content = np.concatenate([self.published.read(name) for name in names])
        return content.view(TABLES[name]).reshape(n_sets, -1)

    def add_to(self, publication: Publication) -> None:
        """What the partitions' blobs leave to be written."""
        publication.write_grids(self.recipe.grids)
        publication.write_group("catalogue", {**self.columns, "centre": self.recipe.centre})
        if self.recipe.metric:
            self.recipe.metric.add_to(publication)
        if self.recipe.probe:
            publish_signatures(publication, "probe", [self.recipe.probe])
