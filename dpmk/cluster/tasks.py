"""What workers do. Each task writes whole files, and writes the same ones if it runs twice."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpmk.cluster.cache import SharedCache
from dpmk.errors import DamagedError, StoreError
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.neighbours import BestNeighbours, Candidates
from dpmk.pyramid.panels import Panels, build_panels
from dpmk.pyramid.sets import read_finite
from dpmk.pyramid.signatures import Signatures, sign
from dpmk.pyramid.tiles import Matcher, transpose_into
from dpmk.storage.chunks import GramChunks
from dpmk.storage.features import FeatureStore, open_store
from dpmk.storage.journal import Journal, Part, Plan, fingerprint, hash_sets
from dpmk.storage.location import Location
from dpmk.storage.neighbours import n_neighbours
from dpmk.storage.signatures import read_signatures, stored_bytes, write_signatures

_CACHED_SIGNATURE_BYTES = 96 * 2**20


@dataclass
class Workspace:
    """The broadcast part of a job, and what each worker builds up around it."""

    grids: Grids
    source: Location
    sizes: np.ndarray
    journal: Journal
    reference: Journal | None  # holds the columns' signatures, where they are not the rows
    damaged: frozenset[str] = frozenset()

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._stores = SharedCache(1, lambda _: 1)
        self._signatures = SharedCache(_CACHED_SIGNATURE_BYTES, lambda found: found.nbytes)
        self._panels = SharedCache(1, lambda _: 1)

    @property
    def store(self) -> FeatureStore:
        return self._stores.get(None, self._open_store)

    def _open_store(self) -> FeatureStore:
        store = open_store(self.source)
        if not np.array_equal(store.sizes[: len(self.sizes)], self.sizes):
            raise self._changed()
        return store

    def _changed(self) -> StoreError:
        return StoreError(f"{self.source} changed while the job ran. Run it again.")

    def read(self, sets: range) -> tuple[np.ndarray, np.ndarray]:
        """A partition's features, and each set's hash."""
        features = read_finite(self.store, sets.start, sets.stop)
        return features, hash_sets(features, self.sizes[sets.start : sets.stop])

    def make_signatures(self, part: Part, features: np.ndarray) -> Signatures:
        signatures = self._sign_and_write(part, features)
        return self._signatures.get(part.name, lambda: signatures)

    def signatures(self, part: Part) -> Signatures:
        return self._signatures.get(part.name, lambda: self._load_or_mend(part))

    def _load_or_mend(self, part: Part) -> Signatures:
        try:
            return read_signatures(self.journal.signatures(part.name))
        except DamagedError:
            features, hashes = self.read(part.sets)
        if fingerprint(self.grids.digest, hashes) != part.name:
            raise self._changed()
        return self._sign_and_write(part, features)

    def _sign_and_write(self, part: Part, features: np.ndarray) -> Signatures:
        signatures = sign(self.grids, self.store, part.sets, features)
        write_signatures(self.journal.signatures(part.name), signatures)
        return signatures

    def panels(self, parts: tuple[Part, ...]) -> Panels:
        """A worker keeps one block of columns; threads at work on an older one hold on to it."""

        def build() -> Panels:
            load = self.reference.finished_signatures if self.reference else self.signatures
            return build_panels([load(part) for part in parts])

        return self._panels.get(parts, build, expected_size=1)


class Batch(NamedTuple):
    """Consecutive partitions, and the hashes that an earlier run found for their first sets."""

    partitions: list[range]
    known_hashes: np.ndarray


class Signed(NamedTuple):
    hashes: np.ndarray
    n_bytes: int
    is_new: bool


def hash_batch(workspace: Workspace, batch: Batch) -> list[Signed]:
    return [Signed(workspace.read(sets)[1], 0, False) for sets in batch.partitions]


def sign_batch(workspace: Workspace, batch: Batch) -> list[Signed]:
    """Hash each set, and write the signatures that are missing. Stops at a set that changed."""
    results: list[Signed] = []
    for sets in batch.partitions:
        features, hashes = workspace.read(sets)
        known = batch.known_hashes[sets.start - batch.partitions[0].start :][: len(sets)]
        if not np.array_equal(hashes[: len(known)], known):
            return [*results, Signed(hashes, 0, False)]
        part = Part(sets, fingerprint(workspace.grids.digest, hashes))
        n_bytes = None
        if part.name not in workspace.damaged:
            n_bytes = stored_bytes(workspace.journal.signatures(part.name))
        size = workspace.make_signatures(part, features).nbytes if n_bytes is None else n_bytes
        results.append(Signed(hashes, size, is_new=n_bytes is None))
    return results


class Tile(NamedTuple):
    plan: Plan
    rows: range
    columns: range
    row_parts: tuple[Part, ...]
    column_parts: tuple[Part, ...]  # they may overhang the columns of a rectangular matrix
    floors: tuple[np.ndarray, ...] = ()  # top-k: the scores to reach, for rows and for columns


def _bands(workspace: Workspace, tile: Tile) -> Iterator[tuple[range, np.ndarray]]:
    """The tile's values, a chunk's height at a time. Those on the diagonal stop there."""
    plan, columns = tile.plan, tile.columns
    matcher = Matcher(workspace.grids, workspace.panels(tile.column_parts))
    overhang = columns.start - tile.column_parts[0].sets.start
    buffer = np.empty((plan.chunk, overhang + len(columns)), np.float32)
    for start in range(tile.rows.start, tile.rows.stop, plan.chunk):
        rows = range(start, min(start + plan.chunk, tile.rows.stop))
        on_diagonal = plan.is_square and start in columns
        band = buffer[: len(rows), : rows.stop - columns.start if on_diagonal else None]
        for part in tile.row_parts:
            if part.sets.start in rows:
                out = band[part.sets.start - start : part.sets.stop - start]
                matcher.match(workspace.signatures(part), out)
        yield rows, band[:, overhang:]


def write_tile(workspace: Workspace, tile: Tile) -> None:
    plan, journal = tile.plan, workspace.journal
    chunks = GramChunks(journal, plan)
    for rows, band in _bands(workspace, tile):
        journal.check_current(plan)
        written = _write_band(chunks, rows.start, tile.columns.start, band)
        if not journal.is_current(plan):
            # Another run took over as these were written, and they may have replaced its own.
            for row, column in written if journal.latest_plan() else ():
                chunks.report_damage(row, column)
            journal.check_current(plan)
    chunks.record_tile(tile.rows, tile.columns)


def _write_band(chunks: GramChunks, top: int, left: int, band: np.ndarray) -> list[tuple[int, int]]:
    side, written = chunks.plan.chunk, []
    square, mirrored = np.empty((2, side, side), np.float32)
    for start in range(0, band.shape[1], side):
        values, row, column = band[:, start : start + side], top // side, (left + start) // side
        if values.shape != square.shape:
            square[...] = np.nan
        square[: len(values), : values.shape[1]] = values
        chunks.write(row, column, square)
        written.append((row, column))
        if chunks.plan.is_square and row != column:
            transpose_into(square, mirrored)
            chunks.write(column, row, mirrored)
            written.append((column, row))
    return written


def rank_tile(workspace: Workspace, tile: Tile) -> list[Candidates]:
    """The tile's pairs that may be among the best of their row or, mirrored, of their column."""
    plan, first_row, first_column = tile.plan, tile.rows.start, tile.columns.start
    k = max(min(n_neighbours(plan), max(len(tile.rows), len(tile.columns))), 1)
    of_rows, of_columns = (BestNeighbours.above(floors, k) for floors in tile.floors)
    for rows, band in _bands(workspace, tile):
        if plan.is_square and rows.start in tile.columns:  # each pair once, and no set with itself
            band[:, -len(rows) :][np.triu_indices(len(rows))] = np.nan
        of_rows.offer_tile(band, rows.start - first_row, first_column)
        if plan.is_square:
            of_columns.offer_mirrored(band, rows.start)
    return [of_rows.candidates(first_row), of_columns.candidates(first_column)]
