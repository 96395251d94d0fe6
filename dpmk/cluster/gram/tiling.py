"""Cutting a matrix into chunks and tiles that suit the sets and the workers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpmk.cluster.connect import Cluster
from dpmk.errors import ClusterError, InputError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.signing.signatures import MAX_PARTITION_SETS
from dpmk.storage.results.journal import Plan
from dpmk.units import byte_size

MAX_CHUNKS_A_SIDE = 8192
LARGEST_TILE = 4096
SMALLEST_CHUNK = 8
_MOST_ENTRIES_PER_CHUNK = 2**25

# What a thread holds for a column set: its signatures and panels, and a stripe of each buffer.
_PANEL_BYTES_PER_SIGNATURE_BYTE = 4
_BUFFER_BYTES_PER_PAIR = 20
_BYTES_PER_CANDIDATE = 36
USABLE_MEMORY = 0.5
"""Dask pauses a worker at 80% of its limit, and Python and its libraries take their share."""


class Tile(NamedTuple):
    rows: range
    columns: range
    floors: tuple[np.ndarray, ...] = ()  # top-k: the scores to reach, for rows and for columns


@dataclass(frozen=True)
class Tiling:
    """Square tiles of `side` sets over a plan's chunks: one triangle, if that is mirrored."""

    plan: Plan
    side: int

    @property
    def n_tiles(self) -> int:
        down, across = -(-self.plan.n_rows // self.side), -(-self.plan.n_columns // self.side)
        return down * (down + 1) // 2 if self.plan.is_mirrored else down * across

    def n_pairs(self, tile: Tile) -> int:
        n_rows, n_pairs = len(tile.rows), len(tile.rows) * len(tile.columns)
        is_on_diagonal = self.plan.is_mirrored and tile.rows.start in tile.columns
        n_above = n_rows * (2 * (tile.columns.stop - tile.rows.start) - n_rows - 1) // 2
        return n_pairs - n_above * is_on_diagonal

    def pending(self, done: np.ndarray) -> list[list[Tile]]:
        """Each tile that lacks a chunk, grouped by their columns."""
        missing = ~done
        if self.plan.is_mirrored:
            missing = np.tril(missing | missing.T)
        chains = defaultdict(list)
        for rows, columns in self._trimmed_tiles(missing):
            # Columns cost more to prepare than rows, so a thin tile is computed as its mirror.
            if self.plan.is_mirrored and rows.start >= columns.stop and len(rows) < len(columns):
                rows, columns = columns, rows
            chains[columns].append(Tile(rows, columns))
        return sorted(chains.values(), key=len, reverse=True)

    def _trimmed_tiles(self, missing: np.ndarray) -> Iterator[tuple[range, range]]:
        plan, step = self.plan, self.side // self.plan.chunk
        for left in range(0, missing.shape[1], step):
            columns = range(left * plan.chunk, min((left + step) * plan.chunk, plan.n_columns))
            lacking = np.flatnonzero(missing[:, left : left + step].any(axis=1))
            for run in np.split(lacking, np.flatnonzero(np.diff(lacking // step)) + 1):
                if len(run):
                    stop = min((int(run[-1]) + 1) * plan.chunk, plan.n_rows)
                    yield range(int(run[0]) * plan.chunk, stop), columns


def choose_chunk(sizes: np.ndarray, grids: Grids, tile_size: int | None) -> int:
    """The side of a stored chunk. Large sets get small ones, so that a tile fits in memory."""
    if tile_size:
        return tile_size // -(-tile_size // MAX_PARTITION_SETS)
    entries = grids.capped_sizes(sizes) * grids.n_segments
    # A few large sets among many small ones must not cut the matrix into countless files.
    most_a_side = np.clip(4 * entries.sum() / _MOST_ENTRIES_PER_CHUNK, 16, MAX_CHUNKS_A_SIDE / 4)
    chunk, smallest = MAX_PARTITION_SETS, max(SMALLEST_CHUNK, 2 * len(sizes) / most_a_side)
    while chunk > smallest and _largest_block(entries, chunk) > _MOST_ENTRIES_PER_CHUNK:
        chunk //= 2
    return chunk


def check_chunk_count(n_sets: int, chunk: int) -> None:
    if n_sets > chunk * MAX_CHUNKS_A_SIDE:
        raise InputError(
            f"Chunks of {chunk} sets allow {chunk * MAX_CHUNKS_A_SIDE:,} sets, not {n_sets:,}. "
            "Compute afresh with a larger `tile_size`, or use `build_index`."
        )


def tile_memory(column_bytes: np.ndarray, side: int, plan: Plan) -> int:
    """The bytes that a thread needs for a tile, given each column set's signature size."""
    panels = _largest_block(column_bytes, side) * _PANEL_BYTES_PER_SIGNATURE_BYTE
    buffers = min(side, plan.n_columns) * plan.chunk * _BUFFER_BYTES_PER_PAIR
    ranked = (min(side, plan.n_rows) + min(side, plan.n_columns)) * min(plan.n_ranked, side)
    return int(panels + buffers + ranked * _BYTES_PER_CANDIDATE)


def choose_tiling(
    plan: Plan, column_bytes: np.ndarray, tile_size: int | None, cluster: Cluster
) -> Tiling:
    """The largest tiles that fit a thread's memory and leave no thread idle."""
    chunk, memory = plan.chunk, cluster.memory_per_thread()
    n_threads = sum(cluster.threads().values())
    side = max((tile_size or LARGEST_TILE) // chunk, 1) * chunk
    while not tile_size and side > chunk:
        fits = tile_memory(column_bytes, side, plan) <= memory * USABLE_MEMORY
        if fits and Tiling(plan, side).n_tiles >= 3 * (n_threads - 1):
            break
        side = side // chunk * 3 // 4 * chunk
    check_memory(tile_memory(column_bytes, side, plan), memory, f"A tile of {side} sets")
    return Tiling(plan, side)


def check_memory(needed: float, memory: int, what: str) -> None:
    if needed > memory * USABLE_MEMORY:
        raise ClusterError(
            f"{what} needs {byte_size(needed / USABLE_MEMORY)} for each thread, but workers have "
            f"{byte_size(memory)}. Give them more memory or fewer threads, or compute afresh with "
            "a smaller `tile_size` or with `max_features`."
        )


def _largest_block(per_set: np.ndarray, side: int) -> float:
    return np.add.reduceat(per_set, np.arange(0, len(per_set), side)).max()
