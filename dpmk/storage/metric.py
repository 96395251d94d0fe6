"""A learned metric in a Zarr group: plain arrays, and the signatures of its basis."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xxhash

from dpmk.errors import DamagedError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.storage.publishing.publication import Publication
from dpmk.storage.publishing.published import Published
from dpmk.storage.signatures import (
    SignatureStore,
    publish_signatures,
)

KIND = "metric"


@dataclass(frozen=True)
class MetricRecord:
    grids: Grids
    basis: list[Signatures]
    values: dict[str, np.ndarray]
    facts: dict[str, Any]

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128(self.grids.digest.encode())
        for _, values in sorted(self.values.items()):
            digest.update(repr(values.tolist()).encode() if values.ndim == 1 else values.tobytes())
        return digest.hexdigest()

    def add_to(self, publication: Publication) -> None:
        """All but the `facts`, which belong in the header as `metric`."""
        publication.write_grids(self.grids)
        publish_signatures(publication, "basis", self.basis)
        publication.write_group("metric", self.values)

    @classmethod
    def read(cls, published: Published) -> Self:
        """From a metric's own store, or from an index that has one."""
        basis, values = list(SignatureStore(published, "basis")), published.read_group("metric")
        record = cls(published.read("grids"), basis, values, published.header["metric"])
        if published.header.get("metric_digest") not in (None, record.digest):  # format 1's check
            raise DamagedError(f"The metric in {published.root} fails its checksum.")
        return record
