"""What workers do. Each task writes whole files, and writes the same ones if it runs twice."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpmk.cluster.cache import SharedCache
from dpmk.cluster.gram.patchwork import Source, patch_together
from dpmk.cluster.gram.tiling import Tile
from dpmk.cluster.known import KnownSets
from dpmk.cluster.pieces import Piece
from dpmk.errors import DamagedError
from dpmk.exact.reranking import MEASURES
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.matching.neighbours import BestNeighbours, Candidates
from dpmk.pyramid.matching.panels import Panels, build_panels
from dpmk.pyramid.matching.tiles import Matcher, transpose_into
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.entries import Entry, find_blob, write_blob
from dpmk.storage.publishing.lock import overtaken
from dpmk.storage.publishing.published import Published
from dpmk.storage.results.chunks import GramChunks
from dpmk.storage.results.journal import Journal, Plan
from dpmk.storage.signatures import (
    Partition,
    SignatureStore,
    overlapping,
    read_signatures,
)

_CACHED_SIGNATURE_BYTES = 96 * 2**20


class Signed(NamedTuple):
    """What a partition's worker wrote or found in the result, and its sets' fingerprints."""

    signatures: Entry
    n_signed: int
    means: Entry
    fingerprints: np.ndarray


def sign_piece(root: Location, grids: Grids, known: KnownSets | None, piece: Piece) -> Signed:
    signing, summaries = piece.sign_into(root, grids, known), piece.summarise()
    path = f"means/{digest_of(piece.hashes)}"
    means = find_blob(root, path) or write_blob(root, path, summaries.means)
    return Signed(signing.blob, signing.n_signed, means, summaries.fingerprints)


@dataclass(frozen=True)
class Side:
    """The sets of the rows, or of the columns."""

    root: Location
    partitions: list[Partition]
    sizes: np.ndarray  # their features; roughly, unless they are to be reranked
    store: SignatureStore | None = None  # if they are another run's

    def read(self, part: Partition) -> Signatures:
        return self.store.read(part) if self.store else read_signatures(self.root, part.blob)


@dataclass
class Workspace:
    """What the tiles of a job share, and what each worker builds up around it."""

    grids: Grids
    plan: Plan
    journal: Journal
    rows: Side
    columns: Side
    sources: list[Source] | None = None  # from which a matrix is copied, in place of matching
    ranks_columns: bool = False  # as well as the rows, though they are other sets

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._signatures = SharedCache(_CACHED_SIGNATURE_BYTES, lambda found: found.nbytes)
        self._panels = SharedCache(1, lambda _: 1)

    @property
    def chunks(self) -> GramChunks:
        return GramChunks(self.journal.root / "gram", self.plan)

    @property
    def list_length(self) -> int:
        return (self.plan.top_k if self.ranks_columns else self.plan.n_ranked) or 1

    def signatures(self, part: Partition) -> Signatures:
        return self._signatures.get(part.sets, lambda: self.rows.read(part))

    def panels(self, parts: list[Partition]) -> Panels:
        """A worker keeps one block of columns; threads at work on an older one hold on to it."""
        load = self.signatures if self.columns is self.rows else self.columns.read
        key = parts[0].sets, parts[-1].sets
        return self._panels.get(key, lambda: build_panels(list(map(load, parts))), expected_size=1)


def _bands(workspace: Workspace, tile: Tile) -> Iterator[tuple[range, np.ndarray]]:
    """The tile's values, a chunk's height at a time. Those on the diagonal stop there."""
    if workspace.sources:
        buffer = np.empty((workspace.plan.chunk, len(tile.columns)), np.float32)
        with suppress(DamagedError):  # then the sets are matched after all
            yield from patch_together(workspace.sources, _spans(workspace.plan, tile), buffer)
            return
    yield from _matched_bands(workspace, tile)


def _spans(plan: Plan, tile: Tile) -> Iterator[tuple[range, range]]:
    for start in range(0, len(tile.rows), plan.chunk):
        rows = tile.rows[start : start + plan.chunk]
        is_on_diagonal = plan.is_mirrored and rows.start in tile.columns
        yield rows, range(tile.columns.start, rows.stop) if is_on_diagonal else tile.columns


def _matched_bands(workspace: Workspace, tile: Tile) -> Iterator[tuple[range, np.ndarray]]:
    plan, grids = workspace.plan, workspace.grids
    # The columns' partitions may overhang a rectangular matrix's tile.
    parts = overlapping(workspace.columns.partitions, tile.columns)
    panels, first = workspace.panels(parts), parts[0].sets.start
    matcher, overhang = Matcher(grids, panels), tile.columns.start - first
    buffer = np.empty((plan.chunk, overhang + len(tile.columns)), np.float32)
    for rows, columns in _spans(plan, tile):
        band = buffer[: len(rows), : overhang + len(columns)]
        for part in overlapping(workspace.rows.partitions, rows):
            out = band[part.sets.start - rows.start : part.sets.stop - rows.start]
            if plan.rerank:
                own = workspace.rows.sizes[part.sets.start : part.sets.stop]
                others = workspace.columns.sizes[first:][: len(panels.sizes)]
                sides = workspace.signatures(part), panels, own, others
                out[...] = MEASURES[plan.rerank].promise(grids, *sides)[:, : out.shape[1]]
            else:
                matcher.match(workspace.signatures(part), out)
        yield rows, band[:, overhang:]


def write_tile(workspace: Workspace, tile: Tile) -> None:
    plan, journal, (rows, columns, _) = workspace.plan, workspace.journal, tile
    for sets, band in _bands(workspace, tile):
        journal.check_current(plan)
        written = _write_band(workspace.chunks, sets.start, columns.start, band)
        if not journal.is_current(plan):
            # Another run took over as these were written, and they may have replaced its own.
            now = Journal.of(journal.root, Published.find(journal.root)).latest_plan()
            if now not in (None, plan):
                for row, column in written:
                    journal.note("damaged", f"{row}.{column}").write(b"")
            raise overtaken(journal.root)
    journal.note("done", f"{rows.start}-{rows.stop}-{columns.start}-{columns.stop}").write(b"")


def check_chunks(workspace: Workspace, places: list[list[int]]) -> None:
    """Mark those that an earlier run wrote and that are no longer whole."""
    for row, column in places:
        try:
            workspace.chunks.read(row, column)
        except DamagedError:
            workspace.journal.note("damaged", f"{row}.{column}").write(b"")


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
    plan, first_row, first_column = workspace.plan, tile.rows.start, tile.columns.start
    k = min(workspace.list_length, max(len(tile.rows), len(tile.columns)))
    of_rows, of_columns = (BestNeighbours.above(floors, k) for floors in tile.floors)
    for rows, band in _bands(workspace, tile):
        if plan.is_square and rows.start in tile.columns:  # no set meets itself
            np.fill_diagonal(band[:, rows.start - first_column :], np.nan)
            if plan.is_mirrored:  # and each pair comes once
                band[:, -len(rows) :][np.triu_indices(len(rows))] = np.nan
        of_rows.offer_tile(band, rows.start - first_row, first_column)
        if len(tile.floors[1]):
            of_columns.offer_mirrored(band, rows.start)
    first_list = first_column + workspace.ranks_columns * plan.n_rows
    return [of_rows.candidates(first_row), of_columns.candidates(first_list)]
