"""What a search returns."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from dpmk.ingest.listing import Listing
from dpmk.storage.spreadsheet import Exportable
from dpmk.tables import Table, describe_neighbours, neighbour_table


class Found(tuple[np.ndarray, np.ndarray], Exportable):
    """Unpacks as `positions, scores`, each (queries, k), best first; and says how they were found.

    `method` is "exact" or "hash", and `rerank` is the measure that gave the scores, if the kernel
    did not. `candidates` is the number of sets scored for each query, and `recall` what the index
    measured for that number, if it could. `seen` marks the queries whose labels the index's metric
    saw; leave those out of any measure of accuracy.
    """

    positions = property(lambda self: self[0])
    scores = property(lambda self: self[1])
    ids = property(lambda self: self.columns.ids[self[0]], doc="The neighbours' ids.")
    method: str
    rerank: str | None = None
    candidates: int
    recall: float | None
    seen: np.ndarray
    queries: Listing
    columns: Listing

    def __repr__(self) -> str:
        return describe_neighbours("Found", self)

    def table(self) -> Table:
        return neighbour_table(replace(self.queries, labels=None), self.columns, *self)

    def _inputs(self) -> list[Any]:
        return [self.queries, self.columns]

    def described(self, **facts: Any) -> Self:
        vars(self).update(facts)
        return self
