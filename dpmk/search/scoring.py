"""A search's scores: the kernel's values, as a metric or containment changes them."""

from typing import NamedTuple

import numpy as np

from dpmk.exact.reranking import Measure
from dpmk.metric.applying import Metric
from dpmk.pyramid.matching.pairing import Others, Pairing
from dpmk.pyramid.signing.by_set import SetSignature, regroup
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.search.containment import Sizes, with_containment
from dpmk.storage.index import Catalogue

_MOST_BYTES_KEPT = 2**28


class Queries(NamedTuple):
    """One partition of query sets, and under a metric their embeddings."""

    signatures: Signatures
    embeddings: np.ndarray | None
    seen: np.ndarray  # which of them the metric learned from
    sizes: np.ndarray | None  # their features, unless each is to be compared as a whole
    measure: Measure | None = None  # if the scores are only to pick candidates for it

    @classmethod
    def of(
        cls, signatures: Signatures, metric: Metric | None, sizes: np.ndarray | None = None
    ) -> "Queries":
        if metric is None:
            return cls(signatures, None, np.zeros(len(signatures.sizes), bool), sizes)
        return cls(signatures, *metric.embed([signatures]), sizes)

    @property
    def n_sets(self) -> int:
        return len(self.signatures.sizes)

    def one(self, row: int, signature: SetSignature) -> "Queries":
        if self.n_sets == 1:
            return self
        own = (None if values is None else values[row : row + 1] for values in self[1:-1])
        return Queries(*regroup([signature]), *own, self.measure)  # type: ignore


class Scorer:
    def __init__(self, catalogue: Catalogue, metric: Metric | None) -> None:
        self._catalogue, self._grids, self._metric = catalogue, catalogue.recipe.grids, metric
        # Growth draws another probe, and an index that is open must not need the old one's blobs.
        self._tables = {"chances": catalogue.chances} if catalogue.recipe.probe else {}

    def scores(self, queries: Queries, others: Others, positions: slice | np.ndarray) -> np.ndarray:
        """The queries against the indexed sets at these positions."""
        if queries.measure and queries.sizes is not None:
            both = queries.sizes, self._catalogue.columns["sizes"][positions]
            return queries.measure.promise(self._grids, queries.signatures, others, *both)
        tile = Pairing(self._grids, queries.signatures, others).values()
        if self._metric and queries.embeddings is not None:
            embeddings = self._rows("embeddings", positions)
            return self._metric.map.scores(tile, queries.embeddings, embeddings)
        if self._catalogue.recipe.probe and queries.sizes is not None:
            catalogue, chances = self._catalogue, self._rows("chances", positions)
            sizes = Sizes(
                queries.sizes, catalogue.columns["sizes"][positions], catalogue.usual_size
            )
            return with_containment(self._grids, tile, queries.signatures, others, sizes, chances)
        return tile

    def _rows(self, name: str, positions: slice | np.ndarray) -> np.ndarray:
        """A scan reads a very large table as it goes."""
        catalogue, published = self._catalogue, self._catalogue.published
        if name not in self._tables:
            n_bytes = sum(published.manifest[blob]["bytes"] for blob in published.names(name))
            if isinstance(positions, slice) and n_bytes > _MOST_BYTES_KEPT:
                ends = catalogue.signatures.partition_of(
                    np.array([positions.start, positions.stop])
                )
                return catalogue.table(name, slice(*ends))
            self._tables[name] = catalogue.table(name)
        return self._tables[name][positions]
