"""The result of a top-k job, and its checkpoint."""

from typing import Any

import numpy as np
import xxhash

from dpmk.errors import DamagedError
from dpmk.storage.arrays import read_array, read_chunk, write_array, write_chunk
from dpmk.storage.journal import Journal, Plan
from dpmk.storage.location import PathLike
from dpmk.storage.result import Result


class Neighbours(Result):
    """Each set's best neighbours: `positions` and `scores` (n, k), best first, itself left out."""

    KIND = "neighbours"

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self.positions, self.scores = read_neighbours(self.journal, self.header)

    def to_graph(self) -> Any:
        """The sparse distances sqrt(2 - 2K), for estimators with `metric="precomputed"`.

        Zeros are kept. As scikit-learn expects, a set that is also a column is its own neighbour.
        """
        from scipy.sparse import csr_matrix

        columns, distances = self.positions, self._as_distances(self.scores.astype(np.float64))
        if self.is_square:
            columns = np.column_stack([np.arange(len(self)), columns])
            distances = np.column_stack([np.zeros(len(self)), distances])
        starts = np.arange(len(self) + 1) * columns.shape[1]
        shape = (len(self), self.plan.n_columns)
        return csr_matrix((distances.ravel(), columns.flatten(), starts), shape=shape)


def open_neighbours(path: "PathLike | Neighbours") -> Neighbours:
    """Open a finished top-k result. An unfinished or damaged one is refused."""
    return path if isinstance(path, Neighbours) else Neighbours(path)


def n_neighbours(plan: Plan) -> int:
    return min(plan.top_k or 0, plan.n_columns - plan.is_square)


def write_neighbours(journal: Journal, positions: np.ndarray, scores: np.ndarray) -> dict[str, str]:
    """Write both arrays, and give the header field that ties them together."""
    write_array(journal.root / "neighbours", positions, ("row", "rank"))
    write_array(journal.root / "scores", scores, ("row", "rank"))
    return {"checksum": _checksum(positions, scores)}


def read_neighbours(journal: Journal, header: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    positions, scores = (read_array(journal.root / name) for name in ("neighbours", "scores"))
    if _checksum(positions, scores) != header.get("checksum"):
        raise DamagedError(f"{journal.root} was cut off or changed. Run its job again to mend it.")
    return positions, scores


def _checksum(positions: np.ndarray, scores: np.ndarray) -> str:
    return xxhash.xxh3_64_hexdigest(positions.tobytes() + scores.tobytes())


def write_checkpoint(
    journal: Journal, plan: Plan, positions: np.ndarray, scores: np.ndarray, done: np.ndarray
) -> None:
    """The neighbours so far and the chunks that they cover, in one file so that they agree."""
    write_chunk(journal.note("done", plan.digest), positions, scores, done)


def read_checkpoint(journal: Journal, plan: Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    content = read_chunk(journal.note("done", plan.digest), np.uint8)
    shape = plan.n_rows, max(n_neighbours(plan), 1)
    positions, scores, done = np.split(content.copy(), 4 * shape[0] * shape[1] * np.array([1, 2]))
    return (
        positions.view(np.int32).reshape(shape),
        scores.view(np.float32).reshape(shape),
        done.view(bool).reshape(plan.chunk_grid),
    )
