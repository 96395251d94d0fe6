"""The public functions: files into a store, or into memory as queries."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dpmk.errors import InputError
from dpmk.ingest.appending import Appender
from dpmk.ingest.checking import SetChecker
from dpmk.ingest.findings import FoundSet
from dpmk.ingest.options import Options
from dpmk.ingest.reading import read_files
from dpmk.ingest.sources import SourceFile, Sources, count_suffixes, find_files
from dpmk.progress import Progress, silent
from dpmk.storage.features.extraction import Extraction, check_same_extraction
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.features.writer import open_writer
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.publishing.header import read_header

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike


@dataclass(frozen=True)
class IngestResult:
    store: FeatureStore
    n_added: int
    n_already_stored: int
    skipped: list[str]
    """Each bad file or set that `skip_bad` left out, with the reason."""
    notes: list[str]
    """What was passed over or decided on the way."""


def ingest_files(
    sources: Sources,
    store: PathLike,
    *,
    append: bool = False,
    overwrite: bool = False,
    like: "PathLike | None" = None,
    skip_bad: bool = False,
    client: "ClientLike" = None,
    progress: Progress = silent,
    **options: Any,
) -> IngestResult:
    """Stream files and folders into a feature store.

    `options` are the other flags of `dpmk ingest`, such as `id_column="bag"` or `header=False`.
    `like` is any of dpmk's stores, whose way of extracting features is used again.
    """
    root, given = Location.of(store), Options.of(options)
    model = _extraction_of(like) if like is not None else None
    header = (read_header(root) if append else None) or {"writing": {}}
    writing = header.get("writing")
    has_sets = writing is None or writing.get("saved_sets") or writing.get("whole_sets")
    own = header.get("extraction") if has_sets else None
    files, others, chosen, record = _choose(sources, given, model or own, naming=own is not None)
    check_same_extraction(record, model, "the sources", like)
    checker = SetChecker(chosen, skip_bad)
    job = chosen.job(record)
    if len(files) == 1 and like is None and not has_sets:
        chosen = replace(chosen, is_only_file=True)
    with open_writer(root, append=append, overwrite=overwrite, job=job) as writer:
        appender = Appender(writer, record, checker, model)
        unread = appender.unread(files)
        with closing(read_files(unread, chosen.for_sources(), client, progress)) as findings:
            appender.add_all(checker.accept(findings))
    filled, n_added = open_store(root), writer.n_sets - appender.n_at_start
    notes = list(_notes(checker, others, is_partial=len(unread) < len(files)))
    if relabelled := appender.relabelled:
        notes.append(
            f"{len(relabelled):,} stored set(s), such as {relabelled[0]!r}, keep their old labels "
            "and groups. To change those, use `overwrite=True`, or give `labels` to later steps."
        )
    if filled.labels is None and like is None and len(record["sources"]) > 1:
        notes.append("If the sources' folders are classes, give the folder that holds them.")
    return IngestResult(filled, n_added, appender.n_known, checker.skipped, notes)


def read_sets(
    sources: Sources,
    extraction: Extraction | None = None,
    *,
    name: object = "the store",
    client: "ClientLike" = None,
    progress: Progress = silent,
    **options: Any,
) -> list[FoundSet]:
    """Read query files into memory in the way that `extraction`, the record of `name`, says.

    Each result has `id`, `features`, `label`, `group` and `file`. The features carry the same kinds
    of positions and weights as the store's.
    """
    files, _, chosen, record = _choose(sources, Options.of(options), extraction, naming=False)
    check_same_extraction(record, extraction, "the queries", name)
    checker = SetChecker(chosen, skip_bad=None)
    checker.expect(extraction)
    checker.extras.expect_like(extraction)
    with closing(read_files(files, chosen.for_sources(), client, progress)) as findings:
        sets = [replace(found, file=file.path) for file, found in checker.accept(findings)]
    return [replace(found, features=checker.extras.conform(found.features)) for found in sets]


def _extraction_of(path: PathLike) -> Extraction:
    location = Location.of(path)
    if not location.zarr_mark() and not location.exists():
        raise InputError(f"There is nothing at {location}, which `like` names.")
    if not (extraction := (read_header(location) or {}).get("extraction")):
        raise InputError(
            f"{location} does not record how its features were extracted, since they did not come "
            "through `ingest_files`. Leave out `like`."
        )
    return extraction


def _choose(
    sources: Sources, given: Options, like: Extraction | None, naming: bool
) -> tuple[list[SourceFile], list[SourceFile], Options, dict[str, Any]]:
    """The files to read and those passed over, the options to read with, and their record."""
    files, others = find_files(sources, given, like)
    given.check_sources({file.kind for file in files})
    kind, roots = str(files[0].kind), list(dict.fromkeys(file.root for file in files))
    chosen = given.filled_from(like, kind, naming)
    return files, others, chosen, chosen.record(kind, roots)


def _notes(checker: SetChecker, others: list[SourceFile], is_partial: bool) -> Iterator[str]:
    yield from checker.notes
    yield from checker.extras.notes.values()
    if others:
        yield (
            f"Passed over other files ({count_suffixes(others)}), such as {others[0].id}. "
            "Choose files with `include`."
        )
    if (table := checker.labeller.table) and not is_partial and (unused := table.unused()):
        yield f"{len(unused):,} row(s) of {table.path} matched no set, such as {unused[0]!r}."
