"""The two things that tiles can become: a stored matrix, or each set's best neighbours."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from distributed import Future

from dpmk.cluster.connect import Cluster
from dpmk.cluster.gram.changes import Survivors
from dpmk.cluster.gram.tasks import Workspace, check_chunks, rank_tile, write_tile
from dpmk.cluster.gram.tiling import Tile
from dpmk.cluster.window import run_tasks
from dpmk.errors import DamagedError
from dpmk.progress import Progress
from dpmk.pyramid.matching.neighbours import BestNeighbours, Candidates
from dpmk.storage.files.arrays import METADATA
from dpmk.storage.publishing.publication import Publication
from dpmk.storage.results.neighbours import (
    CANDIDATES,
    NEIGHBOURS,
    SPARES,
    read_checkpoint,
    write_checkpoint,
)

_CHUNKS_CHECKED_PER_TASK = 64
_WORK_PER_CHECKPOINT = 20
"""Checkpoints come as often as they can while taking only about a twentieth of the time."""


class Output(ABC):
    task: Callable[[Workspace, Tile], Any]

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self._journal, self._plan = workspace, workspace.journal, workspace.plan

    @abstractmethod
    def resume(self, cluster: Cluster, shared: Future, progress: Progress) -> None:
        """Take over what earlier runs did, as far as it is still whole."""

    @abstractmethod
    def done(self) -> np.ndarray:
        """Which chunks need no more work."""

    def prepare(self, tile: Tile) -> Tile:
        return tile

    def accept(self, tile: Tile, result: Any) -> None:  # noqa: B027
        """Take what a task returned."""

    @abstractmethod
    def add_to(self, publication: Publication) -> None: ...


class MatrixOutput(Output):
    """Workers write the chunks themselves, so the client only keeps count."""

    task = staticmethod(write_tile)

    def resume(self, cluster: Cluster, shared: Future, progress: Progress) -> None:
        chunks, doubtful = self.workspace.chunks, self.done()
        if not (chunks.array / METADATA).exists():
            chunks.write_metadata()
        is_growing = self._journal.finished not in (None, self._plan)
        if is_growing:  # which must not cost a read of the whole matrix
            doubtful &= ~(self._journal.done_before(self._plan) & chunks.of_full_size())
        places, step = np.argwhere(doubtful).tolist(), _CHUNKS_CHECKED_PER_TASK
        tasks = [places[start : start + step] for start in range(0, len(places), step)]
        for n_done, _ in enumerate(run_tasks(cluster, check_chunks, shared, tasks), 1):
            progress("checking", min(n_done * step, len(places)), len(places))

    def done(self) -> np.ndarray:
        return self.workspace.chunks.done(self._journal)

    def add_to(self, publication: Publication) -> None:
        publication.manifest["gram"] = self.workspace.chunks.write_metadata()


class NeighboursOutput(Output):
    """The client holds n x k values. Workers send only pairs that would improve on them."""

    task = staticmethod(rank_tile)

    def __init__(self, workspace: Workspace, survivors: Survivors | None = None) -> None:
        super().__init__(workspace)
        # The columns' lists, if they have their own, follow those of the rows.
        n_lists = self._plan.n_rows + workspace.ranks_columns * self._plan.n_columns
        self.best = BestNeighbours(n_lists, workspace.list_length)
        self._survivors, self._next_checkpoint = survivors, 0.0
        if survivors:
            survivors.offer_to(self.best)

    def resume(self, cluster: Cluster, shared: Future, progress: Progress) -> None:
        self._done = np.zeros(self._plan.chunk_grid, bool)
        if self._survivors and not self._survivors.is_short[: self._n_before].any():
            self._done = self._journal.done_before(self._plan)
        if self._done.any() or not self._n_before:  # or its spare neighbours may not be sure
            with suppress(DamagedError):  # there is none, or it is of no use
                checkpoint = read_checkpoint(self._journal, self._plan, len(self.best.scores))
                self.best.positions, self.best.scores, self._done = checkpoint

    @property
    def _n_before(self) -> int:
        return self._journal.finished.n_rows if self._journal.finished else 0

    def done(self) -> np.ndarray:
        return self._done

    def prepare(self, tile: Tile) -> Tile:
        mirrored = tile.columns if self._plan.is_mirrored else range(0)
        if self.workspace.ranks_columns:
            mirrored = range(self._plan.n_rows, len(self.best.scores))[
                tile.columns.start : tile.columns.stop
            ]
        return tile._replace(floors=(self.best.floors(tile.rows), self.best.floors(mirrored)))

    def accept(self, tile: Tile, result: list[Candidates]) -> None:
        for candidates in result:
            self.best.offer(candidates)
        self._plan.mark_done(self._done, tile.rows, tile.columns)
        if (started := time.monotonic()) >= self._next_checkpoint or self._done.all():
            self._journal.check_current(self._plan)
            state = self.best.positions, self.best.scores, self._done
            write_checkpoint(self._journal, self._plan, *state)
            now = time.monotonic()
            self._next_checkpoint = now + (now - started) * _WORK_PER_CHECKPOINT

    def add_to(self, publication: Publication) -> None:
        ranked, n_kept = self.best.ranked(), self._plan.n_kept
        ranked = self._survivors.sure_ones(*ranked) if self._survivors else ranked
        names = CANDIDATES if self._plan.rerank else NEIGHBOURS
        for name, spare, values in zip(names, SPARES, ranked, strict=True):
            publication.write(name, values[:, :n_kept], ("row", "rank"))
            publication.write(spare, values[:, n_kept:])
        self.positions = ranked[0][:, :n_kept]
