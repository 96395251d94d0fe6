"""What a job will take, from a trial on a few of its sets; and refusing one that cannot fit."""

import math
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dpmk.cluster.connect import Cluster
from dpmk.cluster.dask_internals import MEMORY_LIMIT
from dpmk.cluster.gram.changes import Changes
from dpmk.cluster.gram.job import Job
from dpmk.cluster.gram.tiling import Tiling, check_memory, choose_tiling, tile_memory
from dpmk.errors import ClusterError, StoreError
from dpmk.exact.reranking import MEASURES
from dpmk.exact.vectors import as_real
from dpmk.pyramid.matching.panels import build_panels
from dpmk.pyramid.matching.tiles import Matcher
from dpmk.pyramid.signing.partitions import most_binned_at_once, sign, working_bytes_per_feature
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.storage.publishing.header import DRAFTS
from dpmk.storage.results.neighbours import chunks_done
from dpmk.storage.signatures import bytes_per_set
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


class Forecast:
    """Without the sets' `hashes`, it supposes that an earlier result only has to grow."""

    def __init__(self, job: Job, hashes: np.ndarray | None = None) -> None:
        self.job, self.plan, self.grids, self.partitions = job, job.plan, job.grids, job.partitions
        self._sizes = self.grids.capped_sizes(job.store.sizes)
        self._is_in_place = job.earlier if hashes is None else job.only_extends(hashes)
        self._changes = None if hashes is None or self._is_in_place else Changes.of(job, hashes)
        n_signed = job.earlier.n_rows if job.earlier and self._is_in_place else 0
        is_new = self._changes.rows < 0 if self._changes else slice(n_signed, None)
        self._n_features_left = self._sizes[is_new].sum()

    def check_room_for_another_version(self) -> None:
        """Once the sets are signed."""
        self._is_in_place, self._n_features_left = False, 0
        self._check_disk(0)

    def check_disk_and_client(self) -> None:
        needed = self.plan.n_rows * self.plan.n_ranked * _CLIENT_BYTES_PER_NEIGHBOUR
        if needed > MEMORY_LIMIT:
            raise ClusterError(
                f"{self.plan.n_kept:,} neighbours for each set need {byte_size(needed)} on this "
                "machine. Keep fewer, or store the whole matrix."
            )
        self._require(self._check_disk)

    def check_workers(self, cluster: Cluster) -> None:
        self._require(partial(self._check_memory, cluster))

    def estimate(self, cluster: Cluster) -> Estimate:
        per_feature, n_threads = self._trial_bytes_per_feature, sum(cluster.threads().values())
        tiling = self._tiling(cluster, per_feature)
        n_tiles = sum(map(len, tiling.pending(self._done)))
        if self._changes:
            n_tiles = math.ceil(n_tiles * self._share_left)
        memory = tile_memory(self._column_bytes(per_feature), tiling.side, self.plan)
        return Estimate(
            out=str(self.job.out),
            n_sets=self.plan.n_rows,
            n_threads=n_threads,
            tile_size=tiling.side,
            tiles=tiling.n_tiles,
            tiles_to_compute=n_tiles,
            memory_per_thread_bytes=max(memory, self._signing_memory(per_feature)),
            disk_bytes=self._disk_bytes(per_feature),
            seconds=self._seconds(max(n_threads, 1), n_tiles),
        )

    def _seconds(self, n_threads: int, n_tiles: int) -> dict[str, float]:
        per_feature, per_pair = self._trial_seconds()
        plan, features = self.plan, self._n_features_left
        pairs = self._share_left * plan.n_pairs
        signing = float(per_feature * features / min(n_threads, len(self.partitions)))
        matching = float(per_pair * pairs / max(min(n_threads, n_tiles), 1))
        seconds = {"signatures": signing, "tiles": matching}
        if plan.rerank:
            n_rows = plan.n_rows * self._share_left
            seconds["reranking"] = float(self._seconds_to_rerank_a_row() * n_rows / n_threads)
        return seconds | {"total": sum(seconds.values())}

    @property
    def _share_left(self) -> float:
        if self._changes and self._changes.can_be_patched:
            return self._changes.n_pairs / self.plan.n_pairs
        return float(np.mean(~self._done))

    def _seconds_to_rerank_a_row(self) -> float:
        """From the time that two sets of the median size take for a ceiling and for a score."""
        store, measure = self.job.store, MEASURES[str(self.plan.rerank)]
        filled = np.flatnonzero(store.sizes)
        if not len(filled):
            return 0.0
        middle = filled[store.sizes[filled].argsort()][len(filled) // 2 :][:2]
        query, other = as_real(store[middle[0]]), store[middle[-1]]
        if columns := self.job.columns:
            usual = columns.sizes.argsort()[len(columns.sizes) // 2 :][:1]
            other = max(columns.read(usual)[usual.item()], other[:1], key=len)
        measure.best(query[:1], {0: other[:1]}, 1)  # which loads the code
        started = time.perf_counter()
        measure.ceilings(query, [other], 1)
        bounded = time.perf_counter()
        measure.score(query, as_real(other))
        scoring = (time.perf_counter() - bounded) * self.plan.n_neighbours
        return (bounded - started) * self.plan.n_kept + scoring

    def _require(self, check: Callable[[float], None]) -> None:
        """`check` takes a feature's bytes in a signature. Try a few sets if the worst won't fit."""
        with suppress(ClusterError, StoreError):
            return check(_MOST_BYTES_PER_ENTRY * self.grids.n_segments)
        check(self._trial_bytes_per_feature)

    def _check_memory(self, cluster: Cluster, per_feature: float) -> None:
        memory = cluster.memory_per_thread()
        check_memory(self._signing_memory(per_feature), memory, "The largest partition")
        self._tiling(cluster, per_feature)

    def _check_disk(self, per_feature: float) -> None:
        if not (path := self.job.out.path):
            return
        with self.job.out.explaining("reach"):
            free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
        if self.job.published and not self._is_in_place:  # an earlier attempt's files serve again
            attempt = self.job.out / DRAFTS if self.job.published.is_finished else self.job.out
            free += sum(size for size, _ in attempt.stamps().values())
        if (needed := self._disk_bytes(per_feature)) > free:
            other = "" if self.plan.top_k else ", or keep only neighbours with `compute_neighbours`"
            raise StoreError(
                f"The job needs {byte_size(needed)} at {path}, but {byte_size(free)} is free. "
                f"Make room or choose another `out`{other}."
            )

    def _tiling(self, cluster: Cluster, per_feature: float) -> Tiling:
        column_bytes = self._column_bytes(per_feature)
        return choose_tiling(self.plan, column_bytes, self.job.tile_size, cluster)

    @cached_property
    def _done(self) -> np.ndarray:
        """The chunks that can be reused."""
        if not self._is_in_place:
            return np.zeros(self.plan.chunk_grid, bool)
        return chunks_done(self.job.journal, self.plan)

    def _signing_memory(self, per_feature: float) -> int:
        store = self.job.store
        feature_bytes = store.dimension * store.dtype.itemsize
        working = working_bytes_per_feature(self.grids) - 4 * store.dimension
        starts = [sets.start for sets in self.partitions]
        read = np.add.reduceat(store.sizes, starts) * feature_bytes
        sizes = np.add.reduceat(self._sizes, starts)
        binned = np.minimum(sizes, most_binned_at_once(self.grids)) * working
        largest = (read + binned + sizes * per_feature).max()
        return int(largest + min(store.chunk_features, store.sizes.sum()) * feature_bytes)

    def _disk_bytes(self, per_feature: float) -> int:
        if self.plan.top_k:
            result = 16 * self.plan.n_rows * self.plan.n_ranked  # and their checkpoint
        else:
            result = int(np.count_nonzero(~self._done)) * 4 * self.plan.chunk**2
        return int(result + self._n_features_left * per_feature)

    def _column_bytes(self, per_feature: float) -> np.ndarray:
        if against := self.job.against:
            return bytes_per_set(against.signatures().partitions)
        return self._sizes * per_feature

    @cached_property
    def _trial(self) -> list[tuple[range, Signatures]]:
        step = -(-len(self.partitions) // _TRIAL_PARTITIONS)
        return [(sets, sign(self.grids, self.job.store, sets)) for sets in self.partitions[::step]]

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
        sign(self.grids, self.job.store, sets)
        signed = time.perf_counter()
        matcher.match(rows, tile)
        matched = time.perf_counter()
        return (signed - started) / max(rows.sizes.sum(), 1), (matched - signed) / tile.size
