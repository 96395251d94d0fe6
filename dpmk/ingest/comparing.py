"""Holding the sources against a store: which files need reading, and which sets are new."""

import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from dpmk.columns import Spellings, as_text
from dpmk.errors import InputError
from dpmk.ingest.checking import SetChecker
from dpmk.ingest.findings import RELEASED, FoundSet
from dpmk.ingest.labels import Labeller
from dpmk.ingest.source_file import SourceFile
from dpmk.pyramid.feature_set import extras_of
from dpmk.storage.features.layouts import open_first_sets
from dpmk.storage.features.ledger import MEMBER as LEDGER
from dpmk.storage.features.ledger import UNKNOWN, FileRecord, Ledger
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.features.writer import FeatureWriter
from dpmk.storage.files.arrays import digest_of


@dataclass
class Stored:
    """A store as this run finds it. Sets from `n_whole` on were added by a run that was killed."""

    name: object
    ids: list[str]
    labels: list[Any]
    groups: list[Any]
    n_whole: int
    roots: list[str]
    ledger: Ledger
    open_sets: Callable[[], Any]

    @classmethod
    def of_writer(cls, writer: FeatureWriter) -> "Stored":
        ids, n_sets = list(map(str, writer.column("ids"))), writer.n_sets
        roots = (writer.extraction or {}).get("sources", [])
        ledger = _ledger_of(writer.old_ledger, ids, writer.n_whole, roots)
        for path, record in writer.saved_ledger.files.items():
            _enter(ledger, path, record)
        labels, groups = map(writer.column, ("labels", "groups"))
        open_sets = partial(open_first_sets, writer.root, n_sets)
        return cls(writer.root, ids, labels, groups, writer.n_whole, roots, ledger, open_sets)

    @classmethod
    def of_store(cls, store: FeatureStore | None) -> "Stored":
        if store is None:
            return cls(None, [], [], [], 0, [], Ledger(), list)
        ids, roots = list(map(str, store.ids.tolist())), (store.extraction or {}).get("sources", [])
        blob = store.header.get("manifest", {}).get(LEDGER)
        ledger = _ledger_of(blob and Ledger.read(store.location, [blob]), ids, len(ids), roots)
        labels, groups = (list(() if own is None else own) for own in (store.labels, store.groups))
        return cls(store.location, ids, labels, groups, len(ids), roots, ledger, lambda: store)

    @cached_property
    def places(self) -> dict[str, int]:
        return {set_id: place for place, set_id in enumerate(self.ids)}

    @cached_property
    def sets(self) -> FeatureStore:
        return self.open_sets()

    def naming(self, set_id: str) -> tuple[str, str]:
        """A set's label and group."""
        label, group = (
            own[self.places[set_id]] if own else "" for own in (self.labels, self.groups)
        )
        return as_text(label), as_text(group)


def _ledger_of(ledger: Ledger | None, ids: list[str], n_whole: int, roots: list[str]) -> Ledger:
    """Sets that `write_store` appended have no file, not even an unknown one."""
    files = ledger.files if ledger else {}
    unknown = ids[n_whole if files or not roots else 0 :]
    unknown += [row[0] for row in files.pop(UNKNOWN, FileRecord("", [], [])).sets]
    return Ledger(Ledger.of_unknown_files(unknown, roots).files | files)


def _enter(ledger: Ledger, path: str, record: FileRecord) -> None:
    """As the last word on its sets. Those that the file no longer has stay its own for now."""
    if before := ledger.files.pop(path, None):
        ids = {row[0] for row in record.sets}
        if dropped := [row for row in before.sets if row[0] not in ids]:
            record = record._replace(stamp=[], sets=[*record.sets, *dropped])
    ledger.files[path] = record


class Comparison:
    """Without `sync`, a stored set that has changed or moved is refused."""

    def __init__(self, stored: Stored, checker: SetChecker, sync: bool, options: str) -> None:
        """`options` are those that the next sync will read these files with."""
        self._next_options = options
        self._rows = {row[0]: row for record in stored.ledger.files.values() for row in record.sets}
        self.with_own_labels: list[str] = []
        """The stored sets that keep a label or a group which their files do not give."""
        self.stored, self.checker, self.sync = stored, checker, sync
        self.owners, self._options = stored.ledger.owners(), checker.options.reading_stamp()
        self.paths: dict[str, str] = {}
        """Of each set that the sources have."""
        self.namings: dict[str, tuple[str, str]] = {}
        """The label and the group that they give it."""
        self.rewritten: set[str] = set()
        """The stored sets that have other values now."""
        self.moved: dict[str, str] = {}
        """The old id of each new set that a file took along."""
        self.read: dict[str, FileRecord] = {}
        self._finished: list[str] = []
        self._gone_sets: dict[tuple, list[str]] = {}

    def unread(self, files: Sequence[SourceFile]) -> list[SourceFile]:
        """Less the files whose sets are stored, and which have not changed since."""
        self.checker.labeller.spellings = Spellings(() if self.sync else self.stored.labels)
        same = {file: record for file in files if (record := self._record_of(file))}
        sets = [
            (file, FoundSet(set_id, RELEASED, label, group))
            for file, record in same.items()
            for set_id, label, group in record.sets
        ]
        if self.sync:
            sets = list(self.checker.accept(sets))
        elif sets:
            # It has rows of its own.
            labeller = Labeller(self.checker.options, [file.id for file in same])
            for _, found in sets:
                with suppress(InputError):  # a table may list only the new sets
                    labeller.apply(found)
        for file, found in sets:
            self._claim(file, found)
        return [file for file in files if file not in same]

    def new_sets(self, sets: Iterable[tuple[SourceFile, FoundSet]]) -> Iterator[FoundSet]:
        """Those that the store lacks, or has with other values."""
        last = None
        for file, found in sets:
            if file is not last:
                self._finish(last)
                self.read[file.path], last = FileRecord(file.root, [], [], self._next_options), file
            self.read[file.path].sets.append(found.as_read)
            self._claim(file, found)
            if found.id == file.id:  # so it has no other set
                self._finish(file)
            if self._is_new(file, found):
                yield found
            else:
                found.features = RELEASED
        self._finish(last)

    def take_finished(self) -> dict[str, FileRecord]:
        """The files whose sets have all been yielded since the last call, the latest included."""
        finished, self._finished = self._finished, []
        return {path: self.read[path] for path in finished}

    def ledger(self, ids: Container[str]) -> Ledger:
        """For a store with these ids."""
        files = self.stored.ledger.files
        for path in files.keys() & set(self.paths.values() if self.sync else ()):
            files[path] = files[path]._replace(options=self._next_options)
        for path, record in self.read.items():
            if before := files.get(path):
                rest = [row for row in before.sets if row[0] in ids and row[0] not in self.paths]
                files[path] = before._replace(sets=rest)
                record = record if self.sync else record._replace(options=before.options)
            _enter(self.stored.ledger, path, record)
        return self.stored.ledger.only(ids)

    def _stamp(self, file: SourceFile) -> list[Any]:
        return [file.size, *file.times, self._options]

    def _record_of(self, file: SourceFile) -> FileRecord | None:
        record, places = self.stored.ledger.files.get(file.path), self.stored.places
        if (
            not record
            or record.root != file.root
            or any(row[0] not in places for row in record.sets)
        ):
            return None
        # An append's options may be meant for the new files alone.
        is_one_set = not self.sync and [row[0] for row in record.sets] == [file.id]
        compared = slice(-1 if is_one_set else None)
        return record if record.stamp[compared] == self._stamp(file)[compared] else None

    def _finish(self, file: SourceFile | None) -> None:
        if file and file.path not in self.checker.incomplete and not self.read[file.path].stamp:
            self.read[file.path].stamp.extend(self._stamp(file))
            self._finished.append(file.path)

    def _claim(self, file: SourceFile, found: FoundSet) -> None:
        if found.id in self.paths:
            raise namesakes(self.paths[found.id], file.path, found.id, found.id == file.id)
        if self.sync and found.id in self.stored.places:
            self._keep_own_labels(found)
        self.paths[found.id], self.namings[found.id] = file.path, (found.label or "", found.group)

    def _keep_own_labels(self, found: FoundSet) -> None:
        """A stored label may be from a table or from the user, so it yields only to news."""
        options, before = self.checker.options, self._rows.get(found.id, [])
        given = found.label, found.group
        for place, (name, own) in enumerate(
            zip(("label", "group"), self.stored.naming(found.id), strict=True), 1
        ):
            has_new_pattern = (
                getattr(options, f"{name}_pattern") and f"{name}_pattern" not in options.reused
            )
            has_changed = before[place : place + 1] not in ([], [found.as_read[place]])
            if not (
                options.labels
                or getattr(options, f"{name}_column")
                or has_new_pattern
                or has_changed
            ):
                setattr(found, name, own or getattr(found, name))
        if given != (found.label, found.group):
            self.with_own_labels.append(found.id)

    def _is_new(self, file: SourceFile, found: FoundSet) -> bool:
        if (place := self.stored.places.get(found.id)) is None:
            if (old_id := self._moved_from(file, found)) is not None:
                self._refuse(f"{file.path}: set {found.id!r} has moved from {old_id!r} in")
                self.moved[found.id] = old_id
            return True
        conform = self.checker.extras.conform
        old, new = conform(self.stored.sets[place]), conform(found.features)
        # An encoder's last digits depend on the machine, and on the rest of the batch.
        is_near = self.checker.options.encoder and old.shape == new.shape
        if (is_near and np.allclose(old, new, 0, 1e-3)) or _digest(old) == _digest(new):
            return False
        self._refuse(f"{file.path}: set {found.id!r} differs from the set with that id in")
        self.rewritten.add(found.id)
        return True

    def _refuse(self, change: str) -> None:
        if not self.sync:
            raise InputError(
                f"{change} {self.stored.name}. To make the store match its sources, give "
                "`sync=True` in place of `append=True`."
            )

    def _moved_from(self, file: SourceFile, found: FoundSet) -> str | None:
        """A file that moves keeps its size and the time when it was written."""
        key = file.size, *file.times[:1]
        for record in self._gone.pop(key, ()):
            for set_id, *_ in record.sets:
                features = self.checker.extras.conform(self.stored.sets[self.stored.places[set_id]])
                self._gone_sets.setdefault((key, _digest(features)), []).append(set_id)
        if not self._gone_sets:
            return None
        twins = self._gone_sets.get((key, _digest(self.checker.extras.conform(found.features))))
        return twins.pop() if twins else None

    @cached_property
    def _gone(self) -> dict[tuple, list[FileRecord]]:
        gone, present = defaultdict(list), set(self.paths.values())
        for path, record in self.stored.ledger.only(self.stored.places).files.items():
            if record.stamp and path not in present and not os.path.exists(path):
                gone[tuple(record.stamp[:2])].append(record)
        return gone


def namesakes(path: str, other_path: str, set_id: str, is_files_own: bool) -> InputError:
    cure = "Give the folder that holds both as the source."
    if not is_files_own:
        cure = "Choose one array with `key`, or tell the sets apart with `file_in_id=True`."
    return InputError(f"{path} and {other_path} both have a set {set_id!r}. {cure}")


def _digest(features: np.ndarray) -> str:
    """Of a set's values and extras, in whatever dtype."""
    arrays = (np.asarray(features), *extras_of(features).values()) if len(features) else ()
    bands = (array[row : row + 4096] for array in arrays for row in range(0, len(array), 4096))
    return digest_of([digest_of(band.astype(np.float64) + 0.0) for band in bands])
