"""The result of a top-k job, and its checkpoint."""

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from dpmk.errors import DamagedError, InputError
from dpmk.storage.files.arrays import read_chunk, write_chunk
from dpmk.storage.files.location import PathLike
from dpmk.storage.publishing.published import Published, open_published
from dpmk.storage.results.chunks import GramChunks
from dpmk.storage.results.journal import Journal, Plan
from dpmk.storage.results.result import Result
from dpmk.storage.spreadsheet import Exportable
from dpmk.tables import Table, neighbour_table

NEIGHBOURS = "neighbours", "scores"
CANDIDATES = "candidates/positions", "candidates/scores"
"""What the tiles found, where an exact measure then chose the neighbours among them."""


SPARES = "spares/positions", "spares/scores"
"""The next best of those, which move up when sets are removed. -1 marks a place that is empty."""


class Neighbours(Result, Exportable):
    """Each set's best neighbours: `positions` and `scores` (n, k), best first, itself left out.

    The scores are the kernel's or, if `rerank` names one, that exact measure's.
    """

    def __init__(self, published: Published) -> None:
        super().__init__(published)
        self.positions, self.scores = map(published.read, NEIGHBOURS)
        self.rerank = self.plan.rerank

    def table(self) -> Table:
        columns = SimpleNamespace(ids=self.column_ids, labels=self.column_labels)
        return neighbour_table(self, columns, self.positions, self.scores)

    def _inputs(self) -> list[Any]:
        return [self]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise InputError(
            f"{self.location} holds only neighbours. Use its .positions, .scores or .to_graph()."
        )

    def to_graph(self) -> Any:
        """The sparse distances sqrt(2 - 2K), for estimators with `metric="precomputed"`.

        Zeros are kept. As scikit-learn expects, a set that is also a column is its own neighbour.
        After reranking by matching, they are the matchings' mean distances.
        """
        from scipy.sparse import csr_matrix

        if self.rerank == "maxsim":
            raise InputError(f"{self.location} holds MaxSim's scores, which have no distances.")
        columns, scores = self.positions, self.scores.astype(np.float64)
        distances = 0 - scores if self.rerank else self._as_distances(scores)
        if self.is_square:
            columns = np.column_stack([np.arange(len(self)), columns])
            distances = np.column_stack([np.zeros(len(self)), distances])
        starts = np.arange(len(self) + 1) * columns.shape[1]
        shape = (len(self), self.plan.n_columns)
        return csr_matrix((distances.ravel(), columns.flatten(), starts), shape=shape)


def open_neighbours(path: "PathLike | Neighbours") -> Neighbours:
    """Open a finished top-k result. An unfinished or damaged one is refused; a stale one warns."""
    if not isinstance(path, Neighbours):
        (path := open_published(path, Neighbours, "neighbours")).note_if_stale()
    return path


def write_checkpoint(
    journal: Journal, plan: Plan, positions: np.ndarray, scores: np.ndarray, done: np.ndarray
) -> None:
    """The neighbours so far and the chunks that they cover, in one file so that they agree."""
    write_chunk(journal.note("done", plan.digest), positions, scores, done)


def read_checkpoint(
    journal: Journal, plan: Plan, n_lists: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    content = read_chunk(journal.note("done", plan.digest))[0]
    n_bytes = (len(content) - np.prod(plan.chunk_grid)) // 2
    positions, scores, done = np.split(content.copy(), [n_bytes, 2 * n_bytes])
    shape = n_lists, -1
    return (
        positions.view(np.int32).reshape(shape),
        scores.view(np.float32).reshape(shape),
        done.view(bool).reshape(plan.chunk_grid),
    )


def chunks_done(journal: Journal, plan: Plan) -> np.ndarray:
    """Which chunks of a matrix, or of the pairs behind a top-k result, need no more work."""
    if not plan.top_k:
        return GramChunks(journal.root / "gram", plan).done(journal)
    with suppress(DamagedError):
        return read_checkpoint(journal, plan, plan.n_rows)[2]
    return journal.done_before(plan)
