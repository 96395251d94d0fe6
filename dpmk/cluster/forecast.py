"""What a job will take, from a trial on a few of its sets; and refusing one that cannot fit."""

import shutil
import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from distributed.system import MEMORY_LIMIT

from dpmk.cluster import planning
from dpmk.cluster.connect import Cluster
from dpmk.cluster.request import Request
from dpmk.errors import ClusterError, StoreError
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.panels import build_panels
from dpmk.pyramid.signatures import Signatures, capped_sizes, sign, working_bytes_per_feature
from dpmk.pyramid.tiles import Matcher
from dpmk.storage.journal import Journal, Plan
from dpmk.storage.neighbours import n_neighbours
from dpmk.storage.signatures import stored_bytes
from dpmk.units import byte_size

_MOST_BYTES_PER_ENTRY = 14  # with a key of its own
_CLIENT_BYTES_PER_NEIGHBOUR = 40  # while they are sorted and written
_TRIAL_PARTITIONS = 4


@dataclass(frozen=True)
class Estimate:
    """What is left of a job. Times come from a trial on this machine, and suppose a fast disk."""

    out: str
    n_sets: int
    n_threads: int
    tile_size: int
    tiles: int
    tiles_to_compute: int
    memory_per_thread_bytes: int
    disk_bytes: int
    seconds: dict[str, float]


@dataclass
class Forecast:
    """`plan` lacks only the sets' fingerprint. `done` marks the chunks that can be reused."""

    request: Request
    cluster: Cluster
    grids: Grids
    plan: Plan
    partitions: list[range]
    n_signed: int
    done: np.ndarray

    def refuse_if_too_large(self) -> None:
        """The trial is needed only where the worst case does not fit."""
        needed = self.plan.n_rows * n_neighbours(self.plan) * _CLIENT_BYTES_PER_NEIGHBOUR
        if needed > MEMORY_LIMIT:
            raise ClusterError(
                f"{self.plan.top_k} neighbours for each set need {byte_size(needed)} on this "
                "machine. Lower --top-k, or store the whole matrix."
            )
        segments = self.grids.n_pyramids * (self.grids.n_levels - 1)
        try:
            self._check(_MOST_BYTES_PER_ENTRY * segments)
        except (ClusterError, StoreError):
            self._check(self._trial_bytes_per_feature)

    def estimate(self) -> Estimate:
        per_feature, n_threads = self._trial_bytes_per_feature, sum(self.cluster.threads().values())
        tiling = self._tiling(per_feature)
        tiles = [tile for chain in tiling.pending(self.done) for tile in chain]
        memory = planning.tile_memory(self._column_bytes(per_feature), tiling.side, self.plan.chunk)
        per_signed, per_pair = self._trial_seconds()
        signing = (
            per_signed * self._sizes[self.n_signed :].sum() / min(n_threads, len(self.partitions))
        )
        pairs = (
            np.mean(~self.done) * self.plan.n_rows * self.plan.n_columns / (1 + self.plan.is_square)
        )
        matching = per_pair * pairs / max(min(n_threads, len(tiles)), 1)
        return Estimate(
            out=str(self.request.out),
            n_sets=self.plan.n_rows,
            n_threads=n_threads,
            tile_size=tiling.side,
            tiles=tiling.n_tiles,
            tiles_to_compute=len(tiles),
            memory_per_thread_bytes=max(memory, self._signing_memory(per_feature)),
            disk_bytes=self._disk_bytes(per_feature),
            seconds={"signatures": signing, "tiles": matching, "total": signing + matching},
        )

    def _check(self, per_feature: float) -> None:
        memory = self.cluster.memory_per_thread()
        planning.check_memory(self._signing_memory(per_feature), memory, "The largest partition")
        self._tiling(per_feature)
        if path := self.request.out.path:
            free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
            if (needed := self._disk_bytes(per_feature)) > free:
                raise StoreError(
                    f"The job needs {byte_size(needed)} at {path}, but {byte_size(free)} is free. "
                    "Make room, choose another --out, or keep only neighbours with --top-k."
                )

    def _tiling(self, per_feature: float) -> planning.Tiling:
        column_bytes = self._column_bytes(per_feature)
        return planning.choose_tiling(self.plan, column_bytes, self.request.tile_size, self.cluster)

    def _signing_memory(self, per_feature: float) -> int:
        store = self.request.store
        feature_bytes = store.dimension * store.dtype.itemsize
        working = working_bytes_per_feature(self.grids) - 4 * store.dimension + per_feature
        starts = [sets.start for sets in self.partitions]
        read = np.add.reduceat(store.sizes, starts) * feature_bytes
        largest = (read + np.add.reduceat(self._sizes, starts) * working).max()
        return int(largest + min(store.chunk_features, store.sizes.sum()) * feature_bytes)

    def _disk_bytes(self, per_feature: float) -> int:
        result = np.count_nonzero(~self.done) * 4 * self.plan.chunk**2
        if self.plan.top_k:
            result = 16 * self.plan.n_rows * n_neighbours(self.plan)  # and their checkpoint
        return int(result + self._sizes[self.n_signed :].sum() * per_feature)

    def _column_bytes(self, per_feature: float) -> np.ndarray:
        against = self.request.against
        return (
            reference_bytes(against.journal, against.plan) if against else self._sizes * per_feature
        )

    @cached_property
    def _sizes(self) -> np.ndarray:
        return capped_sizes(self.request.store.sizes, self.grids)

    @cached_property
    def _trial(self) -> list[tuple[range, Signatures]]:
        step = -(-len(self.partitions) // _TRIAL_PARTITIONS)
        return [
            (sets, sign(self.grids, self.request.store, sets)) for sets in self.partitions[::step]
        ]

    @cached_property
    def _trial_bytes_per_feature(self) -> float:
        n_features = sum(signatures.sizes.sum() for _, signatures in self._trial)
        return sum(signatures.nbytes for _, signatures in self._trial) / max(n_features, 1)

    def _trial_seconds(self) -> tuple[float, float]:
        """For signing a feature and for matching a pair, with the code compiled and loaded."""
        sets, rows = self._trial[0]
        panels = build_panels([signatures for _, signatures in self._trial])
        matcher = Matcher(self.grids, panels)
        tile = np.empty((len(sets), len(panels.sizes)), np.float32)
        matcher.match(rows, tile)
        started = time.perf_counter()
        sign(self.grids, self.request.store, sets)
        signed = time.perf_counter()
        matcher.match(rows, tile)
        matched = time.perf_counter()
        return (signed - started) / max(rows.sizes.sum(), 1), (matched - signed) / tile.size


def reference_bytes(journal: Journal, plan: Plan) -> np.ndarray:
    """Each set's share of a finished job's stored signatures."""
    parts = journal.parts(plan)
    sizes = [stored_bytes(journal.signatures(part.name)) or 0 for part in parts]
    return planning.bytes_per_set([part.sets for part in parts], sizes)
