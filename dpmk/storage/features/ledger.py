"""Which file gave each set of a store, so that a sync need not read the files that are the same."""

import json
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dpmk.errors import DamagedError
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.entries import Entry, read_blob, write_blob

MEMBER = "ledger"


class FileRecord(NamedTuple):
    root: str
    """The source that it was found in."""
    stamp: list[Any]
    """What changes if its sets do. It is empty if the file must be read again in any case."""
    sets: list[list[str]]
    """The id, label and group of each, as the file itself gave them."""


@dataclass
class Ledger:
    files: dict[str, FileRecord] = field(default_factory=dict)
    """By path. The path "" has the ingested sets whose files are not known."""
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What each source was last read with."""

    @classmethod
    def read(cls, root: Location, blobs: Iterable[Entry]) -> "Ledger":
        """Later blobs have the last word. Without a damaged one, its files are read again."""
        ledger = cls()
        for blob in blobs:
            with suppress(DamagedError):
                files, options = json.loads(read_blob(root, blob).tobytes())
                ledger.files |= {path: FileRecord(*record) for path, record in files.items()}
                ledger.options |= options
        return ledger

    def write(self, root: Location) -> Entry:
        content = np.frombuffer(json.dumps([self.files, self.options]).encode(), np.uint8)
        return write_blob(root, f"{MEMBER}/{digest_of(content)}", content)

    def owners(self) -> dict[str, str]:
        """The path of each id."""
        return {row[0]: path for path, record in self.files.items() for row in record.sets}

    def only(self, ids: Container[str]) -> "Ledger":
        """With no trace of any other set."""
        files, owners = {}, self.owners()
        for path, (root, stamp, sets) in self.files.items():
            kept = [row for row in sets if row[0] in ids and owners[row[0]] == path]
            if kept or not sets:
                files[path] = FileRecord(root, stamp if len(kept) == len(sets) else [], kept)
        return Ledger(files, self.options)
