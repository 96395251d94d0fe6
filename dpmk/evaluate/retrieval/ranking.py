"""The best neighbours of one set or of all, from any stored result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpmk.checks import whole_number
from dpmk.errors import InputError
from dpmk.evaluate.retrieval.candidates import Candidates
from dpmk.evaluate.retrieval.expansion import among_columns, blocks_of, expanded_blocks, n_joining
from dpmk.evaluate.similarities import ResultLike, Similarities, open_scores
from dpmk.ingest.listing import Listing
from dpmk.labels.joining import Labels, labels_of_both
from dpmk.progress import ProgressLike, as_progress
from dpmk.pyramid.matching.neighbours import BestNeighbours
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.header import read_header
from dpmk.storage.results.result import Result
from dpmk.storage.spreadsheet import Exportable
from dpmk.tables import Table, describe_neighbours, neighbour_table

MOST_NEIGHBOURS = 10**8


@dataclass(frozen=True, repr=False)
class Ranking(Exportable):
    """The best neighbours of some sets of a result: `ids`, `positions` and `scores`, best first."""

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

    def __repr__(self) -> str:
        return describe_neighbours("Ranking", self)

    def table(self) -> Table:
        columns = Listing(self.result.column_ids, self.column_labels)
        return neighbour_table(self.queries, columns, self.positions, self.scores)

    def _inputs(self) -> list[Any]:
        return [self.result]


def rank_neighbours(
    gram: ResultLike,
    query: Any = None,
    k: int = 10,
    *,
    labels: Labels = None,
    metric: Any = None,
    expand: bool | int = False,
    other_groups: bool = True,
    progress: ProgressLike = True,
) -> Ranking:
    """List the best neighbours of one set or of every set, as a `Ranking`.

    A set is not its own neighbour, but its group may be. Of equal scores, the earlier set is first.

    Parameters
    ----------
    gram
        A Gram or a top-k result, or its path; a square matrix; or sets, which the auto kernel
        then compares.
    query
        The id of one set. By default every set is a query.
    k
        How many neighbours to list.
    labels
        To show beside the neighbours. By default the stored ones.
    metric
        A learned `Metric`, or its path.
    expand
        Search with each query and its best neighbours together: five if True, or else this
        many.
    other_groups
        Take those joining neighbours only from other groups.
    progress
        Whether to show progress bars, or a function to report to.
    """
    progress, whole = as_progress(progress), expand or metric is not None
    k = whole_number(k, "The number of neighbours", 1)
    similarities = Similarities(open_scores(gram, progress, None if whole else k), metric)
    stored, values = similarities.stored, similarities.values
    n_others = len(stored.column_ids) - stored.is_square
    k = min(k, n_others)
    rows = np.arange(len(stored))
    if query is not None:
        rows = rows[[Listing.of(stored).position_of(query)]]
    sides = labels_of_both(stored, labels)
    named = [side.labels for side in sides]
    if n_neighbours := n_joining(expand):
        among = among_columns(similarities, metric)
        candidates = Candidates(stored, sides, other_groups)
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
