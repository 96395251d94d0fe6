"""Which file gave each set of a store, so that a sync need not read the files that are the same."""

import json
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dpmk.errors import DamagedError
from dpmk.storage.features.extraction import Extraction
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.entries import Entry, read_blob, write_blob

MEMBER = "ledger"
UNKNOWN = ""
"""The path of the ingested sets whose files an earlier dpmk did not record."""


class FileRecord(NamedTuple):
    root: str
    """The source that it was found in."""
    stamp: list[Any]
    """What changes if its sets do. It is empty if the file must be read again in any case."""
    sets: list[list[str]]
    """The id, label and group of each, as the file itself gave them."""
    options: str = "{}"
    """Those that a sync will read it with, as JSON."""


@dataclass
class Ledger:
    files: dict[str, FileRecord] = field(default_factory=dict)

    @classmethod
    def of_unknown_files(cls, ids: Iterable[Any], roots: list[str]) -> "Ledger":
        rows = [[str(set_id)] for set_id in ids]
        return cls({UNKNOWN: FileRecord(roots[0] if len(roots) == 1 else "", [], rows)})

    @classmethod
    def read(cls, root: Location, blobs: Iterable[Entry]) -> "Ledger":
        """Later blobs have the last word. Without a damaged one, its files are read again."""
        ledger = cls()
        for blob in blobs:
            with suppress(DamagedError):
                files = json.loads(read_blob(root, blob).tobytes())
                ledger.files |= {path: FileRecord(*record) for path, record in files.items()}
        return ledger

    def write(self, root: Location) -> Entry:
        content = np.frombuffer(json.dumps(self.files).encode(), np.uint8)
        return write_blob(root, f"{MEMBER}/{digest_of(content)}", content)

    def owners(self) -> dict[str, str]:
        """The path of each id."""
        return {row[0]: path for path, record in self.files.items() for row in record.sets}

    def only(self, ids: Container[str]) -> "Ledger":
        """With no trace of any other set."""
        files, owners = {}, self.owners()
        for path, record in self.files.items():
            kept = [row for row in record.sets if row[0] in ids and owners[row[0]] == path]
            if kept or not record.sets:
                files[path] = (
                    record if kept == record.sets else record._replace(stamp=[], sets=kept)
                )
        return Ledger(files)

    def used(self, extraction: Extraction | None) -> Extraction | None:
        """The record, less the sources that have no sets left, as a folder may name a patient."""
        roots = {record.root for record in self.files.values() if record.sets}
        if not extraction or not roots or "" in roots:
            return extraction
        return {**extraction, "sources": [root for root in extraction["sources"] if root in roots]}
