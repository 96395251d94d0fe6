"""Gathering a table's rows into sets, wherever the rows stand, in bounded memory.

Each block of rows is sorted by set and put aside in a temporary file. Sets are numbered as they
first appear, so a run of sets then takes one slice from each block that has any of their rows.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from dpmk.blocks import group_into_blocks
from dpmk.columns import as_text
from dpmk.errors import InputError, StoreError
from dpmk.ingest.arrays.cutting import split_rows, strip_set
from dpmk.ingest.findings import (
    BATCH_BYTES,
    BytesRead,
    Finding,
    FoundSet,
    Note,
    check_set_bytes,
    folder_of,
)
from dpmk.ingest.options import Options
from dpmk.ingest.sources import SourceFile
from dpmk.ingest.tables.columns import Columns, no_feature

_ROWS_TO_SUSPECT = 5
_SETS_TO_SUSPECT = 4


@dataclass
class Block:
    """Rows of a table: their features, and an Arrow array for each column that has a role."""

    features: np.ndarray
    roles: dict[str, Any]
    n_bytes: int
    extras: dict[str, np.ndarray]
    """The columns of the positions and of the weights, each side by side."""


def as_extra(name: str, columns: np.ndarray) -> np.ndarray:
    """Weights are one column, and so lose that axis."""
    return columns[:, 0] if name == "weights" and columns.shape[1] == 1 else columns


def table_sets(
    blocks: Iterable[Block], columns: Columns, file: SourceFile, options: Options
) -> Iterator[Finding]:
    is_matrix = file.suffix.removesuffix(".gz") in (".txt", ".dat", ".xyz")
    if options.is_only_file and "id_column" not in columns.roles and not is_matrix:
        raise InputError(
            "say which column names each row's set, with `id_column`. If the whole table is one "
            "set, give it with the other sets, or with `like` or `append=True`."
        )
    if options.transpose and columns.extras:
        raise InputError(
            "with `transpose=True` its columns are features, not positions or weights."
        )
    yield from columns.notes
    names = _SetNames(file, options.reused)
    may_hide_ids = not (options.feature_columns or options.transpose) and len(columns.features) > 1
    ends = _EndColumns(columns) if may_hide_ids else None
    with ExitStack() as stack:
        extras = {
            name: _RowSpool(stack.enter_context(tempfile.SpooledTemporaryFile(4 * BATCH_BYTES)))
            for name in ("features", *columns.extras)
        }
        spool = extras.pop("features")
        for block in (block for block in blocks if len(block.features)):
            numbers = names.number(block)
            if ends:
                ends.watch(block.features, numbers)
            spool.put(block.features, numbers)
            for name, values in block.extras.items():
                extras[name].put(values, numbers)
            yield BytesRead(block.n_bytes)
        if ends:
            yield from ends.check(spool.sizes)
        if "id_column" in columns.roles:
            yield from names.attach(spool, extras, columns)
            return
        found = next(names.attach(spool, extras, columns)) if len(spool.sizes) else empty_set(file)
    if options.transpose:
        found.features, found.columns = found.features.T, None
    yield strip_set(found, options)


def empty_set(file: SourceFile) -> FoundSet:
    return FoundSet(file.id, np.empty((0, 0)), folder_of(file.id))


def _encode(column: Any, known: dict[str, int]) -> np.ndarray:
    """Each cell's number in `known`, which takes in new texts in the order that they appear."""
    encoded = column.dictionary_encode(null_encoding="encode")
    numbers = [
        known.setdefault(as_text(text), len(known)) for text in encoded.dictionary.to_pylist()
    ]
    return np.array(numbers, dtype=np.int64)[encoded.indices.to_numpy()]


def _with_new_sets(known: np.ndarray, numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A value for each set: the `known` ones, and for each new set that of one of its rows."""
    n_new = max(numbers.max() + 1 - len(known), 0)
    grown = np.concatenate([known, np.empty_like(values[:n_new])])
    is_new = numbers >= len(known)
    grown[numbers[is_new]] = values[is_new]
    return grown


class _SetNames:
    """The id of each set, and the one label and group that all its rows must agree on."""

    def __init__(self, file: SourceFile, reused: frozenset[str]) -> None:
        self._file, self._reused = file, reused
        self._ids: dict[str, int] = {}
        self._texts: dict[str, dict[str, int]] = defaultdict(dict)
        self._values: dict[str, np.ndarray] = defaultdict(lambda: np.empty(0, np.int64))

    def number(self, block: Block) -> np.ndarray:
        """The number of each row's set."""
        if "id_column" in block.roles:
            numbers = _encode(block.roles["id_column"], self._ids)
        else:
            self._ids, numbers = {self._file.id: 0}, np.zeros(len(block.features), np.int64)
        if "" in self._ids:
            raise InputError("some of its rows have no id.")
        for role in block.roles.keys() - {"id_column"}:
            self._agree(role, numbers, _encode(block.roles[role], self._texts[role]))
        return numbers

    def _agree(self, role: str, numbers: np.ndarray, values: np.ndarray) -> None:
        known = self._values[role] = _with_new_sets(self._values[role], numbers, values)
        for row in np.flatnonzero(known[numbers] != values)[:1]:
            texts, what = list(self._texts[role]), role.removesuffix("_column")
            cure = "If those belong to its rows, name their column in `ignore_columns`."
            if role in self._reused:
                cure = (
                    "Its columns were taken to be like the store's. If they differ, give "
                    f"`id_column`, and `{role}=''` if it has no {what}s."
                )
            raise InputError(
                f"set {list(self._ids)[numbers[row]]!r} has the {what}s {texts[values[row]]!r} and "
                f"{texts[known[numbers[row]]]!r}, but a set has one. {cure}"
            )

    def attach(
        self, spool: "_RowSpool", extras: dict[str, "_RowSpool"], columns: Columns
    ) -> Iterator[FoundSet]:
        if not self._ids:
            raise InputError("it has no rows.")
        ids = list(self._ids)
        if ids[-1].casefold().rstrip(":") in ("total", "totals", "sum") and spool.sizes[-1] == 1:
            raise InputError(f"its last row, {ids[-1]!r}, seems to sum up the others. Delete it.")
        check_set_bytes(int(spool.sizes.max()) * spool.row_bytes, ids[spool.sizes.argmax()])
        labels = self._column("label_column") or [folder_of(self._file.id)] * len(ids)
        groups = self._column("group_column") or [""] * len(ids)
        names = columns.feature_names()
        pieces = {name: own.sets() for name, own in extras.items()}
        for set_id, features, label, group in zip(ids, spool.sets(), labels, groups, strict=True):
            own = {name: as_extra(name, next(rows)) for name, rows in pieces.items()}
            yield FoundSet(set_id, features, label, group, names, extras=own)

    def _column(self, role: str) -> list[str]:
        texts = list(self._texts[role])
        return [texts[number] for number in self._values[role].tolist()]


class _RowSpool:
    """Takes blocks of rows with the numbers of their sets, and gives the rows back by set."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch: Any = scratch
        self._blocks: list[tuple[int, int]] = []  # the place and the rows of each
        self._row = np.empty((0, 0))
        self.sizes = np.empty(0, np.int64)
        self.row_bytes = 1

    def put(self, features: np.ndarray, numbers: np.ndarray) -> None:
        if self._blocks and features.shape[1] != self._row.shape[1]:
            raise InputError("its vectors differ in length.")
        if (np.diff(numbers) < 0).any():
            order = np.argsort(numbers, kind="stable")
            features, numbers = features[order], numbers[order]
        self._row, self.row_bytes = features[:0].copy(), features[0].nbytes
        self.sizes = np.pad(self.sizes, (0, max(numbers[-1] + 1 - len(self.sizes), 0)))
        self.sizes[numbers[0] : numbers[-1] + 1] += np.bincount(numbers - numbers[0])
        self._blocks.append((self._scratch.tell(), len(numbers)))
        try:
            self._scratch.write(numbers.astype(np.int32).data)
            self._scratch.write(np.ascontiguousarray(features).data)
        except OSError as error:
            raise StoreError(
                f"Cannot put rows aside in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room for the table's features."
            ) from error

    def sets(self) -> Iterator[np.ndarray]:
        batches = list(group_into_blocks((self.sizes, 2 * BATCH_BYTES // (self.row_bytes + 12))))
        slices = self._slices([0, *(sets.stop for sets in batches)])
        for sets, pieces in zip(batches, slices, strict=True):
            yield from split_rows(self._join(pieces), self.sizes[sets])

    def _slices(self, edges: list[int]) -> list[list[tuple[int, int, int]]]:
        """For each batch of sets, where its numbers and features are, and how many rows each."""
        slices: list[list[tuple[int, int, int]]] = [[] for _ in edges[1:]]
        for place, n_rows in self._blocks:
            cuts = np.searchsorted(self._read(place, np.empty(n_rows, np.int32)), edges).tolist()
            for batch in np.flatnonzero(np.diff(cuts)):
                start, count = cuts[batch], cuts[batch + 1] - cuts[batch]
                features_at = place + 4 * n_rows + start * self.row_bytes
                slices[batch].append((place + 4 * start, features_at, count))
        return slices

    def _join(self, pieces: list[tuple[int, int, int]]) -> np.ndarray:
        numbers = np.empty(sum(count for _, _, count in pieces), np.int32)
        features = np.empty((len(numbers), self._row.shape[1]), self._row.dtype)
        start = 0
        for numbers_at, features_at, count in pieces:
            self._read(numbers_at, numbers[start : start + count])
            self._read(features_at, features[start : start + count])
            start += count
        is_sorted = (np.diff(numbers) >= 0).all()
        return features if is_sorted else features[np.argsort(numbers, kind="stable")]

    def _read(self, place: int, values: np.ndarray) -> np.ndarray:
        self._scratch.seek(place)
        self._scratch.readinto(values.reshape(-1).view(np.uint8))
        return values


class _EndColumns:
    """Watches the first and the last feature column, where an index or a label would stand."""

    def __init__(self, columns: Columns) -> None:
        self._titles = [columns.title(columns.features[end]) for end in (0, -1)]
        self._has_names = columns.feature_names() is not None
        self._per_set = np.empty((0, 2))
        self._is_per_set = np.ones(2, bool)
        self._counts: np.ndarray | None = None

    def watch(self, features: np.ndarray, numbers: np.ndarray) -> None:
        ends = features[:, [0, -1]].astype(float)
        if self._counts is None:
            self._counts = np.array([_is_counter(column, numbers) for column in ends.T])
        if self._is_per_set.any():
            known = self._per_set = _with_new_sets(self._per_set, numbers, ends)
            self._is_per_set &= ((known[numbers] == ends) & (ends % 1 == 0)).all(axis=0)

    def check(self, sizes: np.ndarray) -> Iterator[Note]:
        for end, title in enumerate(self._titles):
            if self._counts is not None and self._counts[end]:
                raise InputError(no_feature(title, "counts the rows,"))
            has_enough_sets = (sizes > 1).sum() >= _SETS_TO_SUSPECT
            if has_enough_sets and self._is_per_set[end] and np.ptp(self._per_set[:, end]):
                doubt = no_feature(title, "has one whole number for each set,")
                if not self._has_names:
                    raise InputError(doubt)
                yield Note(f"Kept as a feature, but {doubt}")


def _is_counter(values: np.ndarray, numbers: np.ndarray) -> bool:
    """Whether values go up by one from 0 or 1, through the table or through each set."""
    steps = np.diff(values) == 1
    restarts = (np.diff(numbers) != 0) & (values[1:] == values[0])
    return values[0] in (0, 1) and steps.sum() >= _ROWS_TO_SUSPECT - 1 and (steps | restarts).all()
