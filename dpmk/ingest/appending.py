"""Handing new sets to the writer in batches, and recognising those that it has already."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from dpmk.columns import as_text
from dpmk.errors import InputError
from dpmk.ingest.checking import SetChecker
from dpmk.ingest.findings import BATCH_BYTES, FoundSet
from dpmk.ingest.labels import Labeller
from dpmk.ingest.sources import SourceFile
from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.sets import join_sets
from dpmk.storage.features.extraction import Extraction
from dpmk.storage.features.layouts import open_first_sets
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.features.writer import FeatureWriter

_BATCH_SECONDS = 1.0  # so that slow readers reach the writer's checkpoints
_FIELDS = {"ids": "id", "labels": "label", "groups": "group"}
# The readers' loops still hold the last set while they read the next, and both may be large.
_RELEASED = np.empty((0, 0))


class Appender:
    def __init__(
        self,
        writer: FeatureWriter,
        record: dict[str, Any],
        checker: SetChecker,
        model: Extraction | None,
    ) -> None:
        self._writer, self._checker = writer, checker
        self._old_roots = (writer.extraction or {}).get("sources", [])
        self._stored = {str(id_): position for id_, position in writer.ids.items()}
        self._old_columns = writer.column("labels"), writer.column("groups")
        self._paths: dict[str, str] = {}
        self._given: set[str] = set()
        self.n_at_start, self.n_known = writer.n_sets, 0
        self.relabelled: list[str] = []
        """Stored sets for which this run has another label or group. They keep theirs."""
        checker.expect(model)
        checker.expect(writer.extraction)
        checker.extras.expect_like(model)
        checker.extras.expect_stored(writer.carried, is_finished=bool(writer.n_whole))
        writer.record(record, "the sources")

    def unread(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        """Less the files that are stored as a set each. Others are read, and then compared."""
        stored = {file: None for file in files if self._is_stored(file)}
        if stored:
            labeller = Labeller(self._checker.options)  # these must use up no new set's row
            for found in (FoundSet(file.id, _RELEASED) for file in stored):
                with suppress(InputError):  # a table may list only the new sets
                    labeller.apply(found)
                self._recognise(found)
        return [file for file in files if file not in stored]

    def _is_stored(self, file: SourceFile) -> bool:
        if file.id not in self._stored or file.root not in self._old_roots:
            return False
        rivals = (os.path.join(root, file.id) for root in self._old_roots if root != file.root)
        return not any(map(os.path.exists, rivals))

    def add_all(self, sets: Iterable[tuple[SourceFile, FoundSet]]) -> None:
        batch: list[FoundSet] = []
        n_bytes, deadline, dtype = 0, time.monotonic() + _BATCH_SECONDS, None
        for file, found in sets:
            if not self._is_new(file, found):
                continue
            size = found.features.nbytes
            if size and (found.features.dtype != dtype or size > BATCH_BYTES):
                self._add(batch)  # joining could round one dtype to another, or copy a giant
                n_bytes, dtype = 0, found.features.dtype
            batch.append(found)
            n_bytes += size
            if n_bytes > BATCH_BYTES or time.monotonic() > deadline:
                self._add(batch)
                n_bytes, deadline = 0, time.monotonic() + _BATCH_SECONDS
        self._add(batch)
        self._check_outcome()

    def _is_new(self, file: SourceFile, found: FoundSet) -> bool:
        if found.id in self._paths:
            cure = "Give the folder that holds both as the source."
            if found.id != file.id:
                cure = "Choose one array with `key`, or tell the sets apart with `file_in_id=True`."
            raise InputError(
                f"{self._paths[found.id]} and {file.path} both have a set {found.id!r}. {cure}"
            )
        self._paths[found.id] = file.path
        if found.id not in self._stored:
            return True
        stored = self._old_sets[self._stored[found.id]]
        if not _are_equal(*map(self._checker.extras.conform, (stored, found.features))):
            raise InputError(
                f"{file.path}: set {found.id!r} differs from the set with that id in "
                f"{self._writer.root}. Rename it, or write a new store."
            )
        self._recognise(found)
        return False

    def _recognise(self, found: FoundSet) -> None:
        self.n_known, found.features = self.n_known + 1, _RELEASED
        place = self._stored[found.id]
        pairs = zip((found.label, found.group), self._old_columns, strict=True)
        if any(new and (not old or as_text(old[place]) != new) for new, old in pairs):
            self.relabelled.append(found.id)

    @cached_property
    def _old_sets(self) -> FeatureStore:
        return open_first_sets(self._writer.root, self.n_at_start)

    def _add(self, batch: list[FoundSet]) -> None:
        """Write a batch, and empty it."""
        if not batch:
            return
        self._record_shape()
        columns = {
            name: np.array([getattr(found, field) for found in batch], dtype=object)
            for name, field in _FIELDS.items()
        }
        self._given |= {name for name, values in columns.items() if any(values)}
        extras = self._checker.extras
        if extras.carried and self._writer.carried not in (None, extras.carried):
            self._writer.change_carried(*extras.carried)
            vars(self).pop("_old_sets", None)  # it may have opened an array that is gone
        arrays = [extras.conform(found.features) for found in batch]
        dimension = self._checker.dimension or max(array.shape[1] for array in arrays)
        self._writer.add(join_sets(arrays, dimension), [len(a) for a in arrays], columns)
        while batch:
            batch.pop().features = _RELEASED

    def _record_shape(self) -> None:
        """The dimension and the columns' names are known only once a set has been read."""
        shape = {"dimension": self._checker.dimension, "columns": self._checker.columns}
        if self._writer.extraction is not None and not self._writer.n_whole:
            self._writer.extraction = {**self._writer.extraction} | {
                name: value for name, value in shape.items() if value
            }

    def _check_outcome(self) -> None:
        skipped = self._checker.skipped
        if skipped and not self._writer.n_sets:
            raise InputError(f"Nothing could be read. The first of {len(skipped):,}: {skipped[0]}")
        if self._writer.n_whole and self._writer.n_sets > self.n_at_start:
            for name in sorted(self._writer.columns() - self._given):
                raise InputError(
                    f"The sets in {self._writer.root} have {name}, but none of the new sets has. "
                    "Give them in the same way as before."
                )


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two sets with the same kinds of extras have the same values."""
    ours, theirs = ([np.asarray(one), *extras_of(one).values()] for one in (first, second))
    return not (len(first) or len(second)) or all(map(np.array_equal, ours, theirs))
