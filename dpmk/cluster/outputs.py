"""The two things that tiles can become: a stored matrix, or each set's best neighbours."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from dpmk.cluster.tasks import Tile, Workspace, rank_tile, write_tile
from dpmk.errors import DamagedError
from dpmk.pyramid.neighbours import BestNeighbours, Candidates
from dpmk.storage import neighbours
from dpmk.storage.arrays import require_header
from dpmk.storage.chunks import GramChunks, mark_done
from dpmk.storage.journal import Journal, Plan

_WORK_PER_CHECKPOINT = 20
"""Checkpoints come as often as they can while taking only about a twentieth of the time."""


class Output(Protocol):
    task: Callable[[Workspace, Tile], Any]

    def done(self) -> np.ndarray:
        """Which chunks need no more work."""

    def prepare(self, tile: Tile) -> Tile: ...

    def accept(self, tile: Tile, result: Any) -> None: ...

    def close(self) -> dict[str, Any]:
        """Write what remains, and give any fields for the header."""


class MatrixOutput:
    """Workers write the chunks themselves, so the client only keeps count."""

    def __init__(self, journal: Journal, plan: Plan) -> None:
        self.task: Callable[[Workspace, Tile], Any] = write_tile
        self._chunks = GramChunks(journal, plan)

    def done(self) -> np.ndarray:
        return self._chunks.done()

    def prepare(self, tile: Tile) -> Tile:
        return tile

    def accept(self, tile: Tile, result: Any) -> None:
        pass

    def close(self) -> dict[str, Any]:
        self._chunks.write_metadata()
        return {}


class NeighboursOutput:
    """The client holds n x k values. Workers send only pairs that would improve on them."""

    def __init__(self, journal: Journal, plan: Plan) -> None:
        self.task: Callable[[Workspace, Tile], Any] = rank_tile
        self._journal, self._plan = journal, plan
        self._best = BestNeighbours(plan.n_rows, max(neighbours.n_neighbours(plan), 1))
        self._done = np.zeros(plan.chunk_grid, bool)
        self._next_checkpoint = 0.0
        try:
            checkpoint = neighbours.read_checkpoint(journal, plan)
            self._best.positions, self._best.scores, self._done = checkpoint
        except DamagedError:  # there is none, or it is of no use
            with suppress(DamagedError):
                self._start_from_finished()

    def _start_from_finished(self) -> None:
        if finished := self._journal.finished_plan():
            header = require_header(self._journal.root, "neighbours")
            positions, scores = neighbours.read_neighbours(self._journal, header)
            # Worst first is a valid heap; any spare places, being worse still, go before.
            width = positions.shape[1]
            spare = self._best.positions.shape[1] - width
            self._best.positions[: len(positions), spare:] = positions[:, ::-1]
            self._best.scores[: len(positions), spare:] = scores[:, ::-1]
            mark_done(self._done, self._plan, range(finished.n_rows), range(finished.n_columns))

    def done(self) -> np.ndarray:
        return self._done

    def prepare(self, tile: Tile) -> Tile:
        mirrored = tile.columns if self._plan.is_square else range(0)
        return tile._replace(floors=(self._best.floors(tile.rows), self._best.floors(mirrored)))

    def accept(self, tile: Tile, result: list[Candidates]) -> None:
        for candidates in result:
            self._best.offer(candidates)
        mark_done(self._done, self._plan, tile.rows, tile.columns)
        if (started := time.monotonic()) >= self._next_checkpoint or self._done.all():
            self._journal.check_current(self._plan)
            state = self._best.positions, self._best.scores, self._done
            neighbours.write_checkpoint(self._journal, self._plan, *state)
            now = time.monotonic()
            self._next_checkpoint = now + (now - started) * _WORK_PER_CHECKPOINT

    def close(self) -> dict[str, Any]:
        k = neighbours.n_neighbours(self._plan)
        positions, scores = self._best.ranked()
        return neighbours.write_neighbours(self._journal, positions[:, :k], scores[:, :k])


def open_output(journal: Journal, plan: Plan) -> Output:
    return NeighboursOutput(journal, plan) if plan.top_k else MatrixOutput(journal, plan)
