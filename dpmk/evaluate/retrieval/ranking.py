"""The best neighbours of one set or of all, from any stored result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpmk.checks import whole_number
from dpmk.columns import is_missing
from dpmk.errors import InputError
from dpmk.evaluate.retrieval.candidates import Candidates
from dpmk.evaluate.retrieval.expansion import among_columns, blocks_of, expanded_blocks, n_joining
from dpmk.evaluate.similarities import ResultLike, Similarities
from dpmk.evaluate.spreadsheet import check_destination, write_csv
from dpmk.ingest.listing import Listing
from dpmk.labels.joining import Labels, labels_of_both
from dpmk.progress import Progress, silent
from dpmk.pyramid.matching.neighbours import BestNeighbours
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.publishing.header import read_header
from dpmk.storage.results.result import Result

HEADER = ("query", "rank", "id", "score", "label", "query_label")
MOST_NEIGHBOURS = 10**8


@dataclass(frozen=True)
class Ranking:
    """The columns (`positions`, `scores`) nearest to some `rows` of a result, best first."""

    result: Result
    rows: np.ndarray
    positions: np.ndarray
    scores: np.ndarray
    row_labels: np.ndarray | None
    column_labels: np.ndarray | None

    @property
    def query_ids(self) -> np.ndarray:
        return self.result.ids[self.rows]

    @property
    def ids(self) -> np.ndarray:
        """The neighbours' ids (queries, k)."""
        return self.result.column_ids[self.positions]

    @property
    def queries(self) -> Listing:
        return replace(Listing.of(self.result), labels=self.row_labels).take(self.rows)

    @property
    def columns(self) -> Listing:
        result, against = self.result, self.result.header.get("against")
        header = (read_header(Location.of(against)) or {}) if against else result.header
        facts = self.column_labels, result.column_groups, header.get("extraction")
        return Listing(result.column_ids, *facts, result.location)

    def records(self) -> Iterator[tuple[Any, ...]]:
        """A tuple of `HEADER`'s fields for each query and neighbour."""
        plan = self.result.plan
        queries, ids = self.result.ids.tolist(), self.result.column_ids.tolist()
        of_rows = _listed(self.row_labels, plan.n_rows)
        of_columns = _listed(self.column_labels, plan.n_columns)
        for row, positions, scores in zip(self.rows, self.positions, self.scores, strict=True):
            for rank, (column, score) in enumerate(zip(positions, scores, strict=True), 1):
                yield queries[row], rank, ids[column], score, of_columns[column], of_rows[row]

    def to_csv(self, path: "PathLike | None" = None) -> None:
        """Write the records to a file, or to standard output."""
        check_destination(path, self.result)
        write_csv(path, HEADER, self.records())


def _listed(labels: np.ndarray | None, length: int) -> list[Any]:
    if labels is None:
        return [None] * length
    return [None if is_missing(label) else label for label in labels.tolist()]


def rank_neighbours(
    gram: ResultLike,
    query: Any = None,
    k: int = 10,
    *,
    labels: Labels = None,
    metric: Any = None,
    expand: bool | int = False,
    other_groups: bool = True,
    progress: Progress = silent,
) -> Ranking:
    """The `k` best neighbours of the set with the id `query`, or of every set, itself left out.

    Of equal scores, the earlier set comes first. The lists include a query's own group.
    `expand` lets its best neighbours join it, and `other_groups` takes those from other groups.
    """
    similarities = Similarities(gram, metric)
    stored, values = similarities.stored, similarities.values
    n_others = len(stored.column_ids) - stored.is_square
    k = min(whole_number(k, "The number of neighbours", 1), n_others)
    rows = np.arange(len(stored))
    if query is not None:
        rows = rows[[Listing.of(stored).position_of(query)]]
    sides = labels_of_both(stored, labels)
    named = [side.labels for side in sides]
    if n_neighbours := n_joining(expand):
        among, candidates = (
            among_columns(similarities, metric),
            Candidates(stored, sides, other_groups),
        )
        blocks = expanded_blocks(values, among, rows, candidates, n_neighbours)
    elif similarities.is_top_k:
        return Ranking(stored, rows, values.positions[rows, :k], values.scores[rows, :k], *named)
    else:
        blocks = values.row_blocks() if query is None else blocks_of(values, rows, values.shape[1])
    if len(rows) * k > MOST_NEIGHBOURS:
        raise InputError(f"That is over {MOST_NEIGHBOURS:,} neighbours in all. Lower `k`.")
    best, n_done = BestNeighbours(len(rows), max(k, 1)), 0
    for block_rows, block in blocks:
        if stored.is_square:
            block[np.arange(len(block)), block_rows] = np.nan
        best.offer_tile(block, n_done, 0)
        n_done += len(block)
        if query is None:
            progress("neighbours", n_done, len(rows))
    positions, scores = best.ranked()
    return Ranking(stored, rows, positions[:, :k], scores[:, :k], *named)
