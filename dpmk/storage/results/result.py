"""What a finished Gram matrix and a finished table of neighbours have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpmk.columns import COLUMNS
from dpmk.errors import InputError, StoreError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.signing.by_set import split
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.publishing.published import Published, open_published
from dpmk.storage.results.journal import RESULT_KINDS, Plan
from dpmk.storage.signatures import SignatureStore


@dataclass(frozen=True)
class RunReport:
    """What the run that returned a result did. `seconds` has signatures, tiles and total."""

    tiles_computed: int
    tiles_reused: int
    signatures_computed: int
    seconds: dict[str, float]


class Result:
    """`ids`, `labels` and `groups` describe the rows, and `column_ids` and so on the columns."""

    report: RunReport | None = None

    def __init__(self, published: Published) -> None:
        self.published, self.location, self.header = published, published.root, published.header
        self.plan = Plan.from_record(self.header["plan"], self.location)
        self.is_square, self.extraction = self.plan.is_square, self.header["extraction"]
        self.hashes = published.read("sets/hashes")
        """Of each row's values."""
        of_rows = list(map(published.get, COLUMNS))
        of_columns = of_rows if self.is_square else [published.get(f"column_{n}") for n in COLUMNS]
        self.ids, self.labels, self.groups = of_rows
        self.column_ids, self.column_labels, self.column_groups = of_columns

    @cached_property
    def grids(self) -> Grids:
        return self.published.read("grids")

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """Of each row, to tell copies by.

        Format 1 has none, so there sets with equal signatures all get the first one's hash.
        """
        if (found := self.published.latest().get("sets/fingerprints")) is not None:
            return found[: len(self)]
        names = [
            digest_of(one.keys, one.counts) for part in self.signatures() for one in split(part)
        ]
        _, firsts, kinds = np.unique(names[: len(self)], return_index=True, return_inverse=True)
        return self.hashes[firsts[kinds], None]

    def means(self) -> np.ndarray | None:
        """Each row's mean feature. A result of format 1 has none until its job is run again."""
        published = self.published.latest()
        if not (names := published.names("means")):
            return None
        content = np.concatenate([published.read(name) for name in names])
        return content.view(np.float64).reshape(-1, self.grids.dimension)[: len(self)]

    def signatures(self) -> SignatureStore:
        """Those of the rows. If the result has grown since it was opened, further ones follow."""
        return SignatureStore(self.published.latest())

    def reference(self) -> "Result":
        """The run whose first sets are a rectangular result's columns. It may have grown since."""
        reference = open_published(self.header["against"], Result, *RESULT_KINDS)
        if digest_of(self.plan.grids, reference.hashes[: self.plan.n_columns]) != self.plan.against:
            raise StoreError(
                f"{reference.location} has changed since {self.location} was computed against it. "
                "Compute that again with `overwrite=True`."
            )
        return reference

    def __len__(self) -> int:
        return self.plan.n_rows

    def __repr__(self) -> str:
        shape = f"{self.plan.n_rows} x {self.plan.n_columns}"
        return f"<{type(self).__name__} {self.location}: {shape} sets>"

    def _as_distances(self, scores: np.ndarray) -> np.ndarray:
        if not self.plan.parameters["normalize"]:
            raise InputError(f"{self.location} is not normalised, so it has no distances.")
        scores *= -2
        scores += 2
        return np.sqrt(np.maximum(scores, 0, out=scores), out=scores)
