"""One run of an ingest: compare the files with the store, and write what is new."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from dpmk.ingest.appending import Appender
from dpmk.ingest.checking import SetChecker
from dpmk.ingest.comparing import Comparison, Stored
from dpmk.ingest.findings import Finding, FoundSet, Verdict
from dpmk.ingest.source_file import SourceFile
from dpmk.ingest.syncing import Changes, Sync
from dpmk.progress import Progress
from dpmk.storage.features.extraction import Extraction, check_same_extraction
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.features.writer import FeatureWriter
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.publication import check_place


@dataclass
class Run:
    files: list[SourceFile]
    checker: SetChecker
    sync: bool
    read: Callable[[list[SourceFile]], Generator[tuple[SourceFile, Finding]]]
    sources: list[Path]
    options: str
    """Those that the next sync of these sources will start from, as JSON."""
    notes: list[str] = field(default_factory=list)
    changes = Changes([])
    n_read = n_known = 0

    def write(self, writer: FeatureWriter, record: Extraction, progress: Progress) -> None:
        self.checker.expect(writer.extraction)
        self.checker.extras.expect_stored(writer.carried, is_finished=bool(writer.n_whole))
        found = Comparison(Stored.of_writer(writer), self.checker, self.sync, self.options)
        writer.record(record, "the sources")
        try:
            sync = self._compare(found, Appender(writer, found).add_all)
        except Verdict:
            writer.forget_checkpoint()
            raise
        if sync and (edit := sync.edit(writer)):
            writer.edit(edit, progress)
        writer.ledger = found.ledger(set(map(str, writer.ids)) - (sync.gone if sync else set()))
        writer.extraction = writer.ledger.used(writer.extraction)

    def rehearse(self, root: Location, record: Extraction) -> FeatureStore | None:
        """Find what a sync would do, and write nothing. Gives the store, if there is one."""
        published = check_place(root, "features", update=True)
        if store := open_store(root) if published and published.is_finished else None:
            check_same_extraction(record, store.extraction, "the sources", root)
            self.checker.expect(store.extraction)
            self.checker.extras.expect_stored((store.n_coordinates, store.is_weighted), True)
        self._compare(Comparison(Stored.of_store(store), self.checker, True, self.options), _drop)
        return store

    def _compare(
        self, found: Comparison, take: Callable[[Iterable[FoundSet]], None]
    ) -> Sync | None:
        unread, stored = found.unread(self.files), found.stored
        with closing(self.read(unread)) as findings:
            take(found.new_sets(self.checker.accept(findings)))
        self.n_read = len(unread)
        self.n_known = len(found.paths.keys() & stored.places.keys() - found.rewritten)
        if self.sync:
            sync = Sync(found, self.files, self.sources)
            self.changes, self.notes = sync.changes(), list(sync.notes())
            return sync
        self.changes = Changes([one for one in found.paths if one not in stored.places])
        if relabelled := [one for one in stored.places if _is_relabelled(found, one)]:
            self.notes.append(
                f"{len(relabelled):,} stored set(s), such as {relabelled[0]!r}, keep their old "
                "labels and groups. To change those, give `sync=True`."
            )
        return None


def _drop(sets: Iterable[FoundSet]) -> None:
    for _ in sets:
        pass


def _is_relabelled(found: Comparison, set_id: str) -> bool:
    pairs = zip(found.namings.get(set_id, ("", "")), found.stored.naming(set_id), strict=True)
    return any(new and new != old for new, old in pairs)
