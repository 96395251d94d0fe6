"""The public functions: files into a store, or into memory as queries."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dpmk.columns import spelling_notes
from dpmk.errors import InputError
from dpmk.ingest.checking import SetChecker
from dpmk.ingest.findings import FoundSet
from dpmk.ingest.options import GIVEN, PRECOMPUTED, Options
from dpmk.ingest.reading import read_files
from dpmk.ingest.run import Run
from dpmk.ingest.source_file import SourceFile, count_suffixes
from dpmk.ingest.sources import Sources, find_files, known_root, lies_below, source_paths
from dpmk.ingest.syncing import Changes
from dpmk.ingest.watching import ColumnWatch
from dpmk.progress import Progress, ProgressLike, as_progress, silent
from dpmk.storage.features.extraction import Extraction, check_same_extraction
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.ledger import MEMBER as LEDGER
from dpmk.storage.features.ledger import FileRecord, Ledger
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.features.writer import open_writer
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.publishing.header import Header, read_header

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike


@dataclass(frozen=True, repr=False)
class IngestResult:
    """What `ingest_files` did, and the `store` that it wrote."""

    store: FeatureStore | None
    """None only after a dry run, where there is no store yet."""
    n_added: int
    n_already_stored: int
    skipped: list[str]
    """Each bad file or set that `skip_bad` left out, with the reason."""
    notes: list[str]
    """What was passed over or decided on the way."""
    changes: Changes
    n_files_read: int

    def __repr__(self) -> str:
        counts = (
            f"{self.n_added:,} sets added, {len(self.skipped):,} skipped, {len(self.notes)} note(s)"
        )
        place = "of a dry run" if self.store is None else self.store.location
        return f"<IngestResult {place}: {counts}>"


def ingest_files(
    sources: Sources,
    store: PathLike,
    *,
    append: bool = False,
    sync: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    like: "PathLike | None" = None,
    skip_bad: bool = False,
    include: str | None = None,
    file_in_id: bool | None = None,
    positions: Any = None,
    feature_weights: Any = None,
    grid_points: int | None = None,
    grid_step: int | None = None,
    keypoints: bool | None = None,
    position_weight: float | None = None,
    max_side: int | None = None,
    encoder: str | None = None,
    text_column: Any = None,
    key: str | None = None,
    lengths: Any = None,
    set_ids: Any = None,
    non_finite: Any = None,
    mask: Any = None,
    padding: Any = None,
    transpose: bool | None = None,
    id_column: Any = None,
    label_column: Any = None,
    label_rule: str | None = None,
    group_column: Any = None,
    feature_columns: Any = None,
    ignore_columns: Any = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip_lines: int | None = None,
    encoding: str | None = None,
    labels: Any = None,
    join_column: Any = None,
    join_on: str | None = None,
    label_pattern: str | None = None,
    group_pattern: str | None = None,
    client: "ClientLike" = None,
    progress: ProgressLike = True,
) -> IngestResult:
    """Read files and folders into a feature store, and return an `IngestResult`.

    Most files need no option, and an error names the one that is needed. Each keyword is also a
    flag of `dpmk ingest`. The manual's Sources page describes those that are not listed here.

    Parameters
    ----------
    sources
        A path, or a list of paths.
    store
        Where to write.
    append
        Add the sets that are new to an earlier store.
    sync
        Also replace, relabel and remove sets, so that the store matches its sources.
    overwrite
        Replace an earlier store.
    dry_run
        With `sync`, only find what would change.
    like
        Any of dpmk's stores, whose way of making features is used again.
    skip_bad
        Leave bad files out, and list them.
    encoder
        A pretrained model for images or texts: its name on Hugging Face, or a folder.
    labels
        A table with a row for each set, or the name of an array.
    client
        A Dask client or `ClusterSettings`. By default the active client, or else this machine's
        cores.
    progress
        Whether to show progress bars, or a function to report to.
    """
    options, progress = {n: v for n, v in locals().items() if n in GIVEN}, as_progress(progress)
    if append + sync + overwrite > 1:
        raise InputError("Choose one of `append`, `sync` and `overwrite`.")
    if dry_run and not sync:
        raise InputError("`dry_run` lists what `sync` would do. Give that too.")
    root, sources, given = Location.of(store), source_paths(sources), Options.of(options)
    model = _extraction_of(like) if like is not None else None
    stored = (read_header(root) if append or sync else None) or {"writing": {}}
    writing = stored.get("writing")
    has_sets = writing is None or writing.get("saved_sets") or writing.get("whole_sets")
    own = stored.get("extraction") if has_sets else None
    again = _with_earlier_options(given, root, stored, sources, is_strict=sync)
    files, others, chosen, record = _choose(
        sources, again if sync else given, model or own, own["sources"] if own else None
    )
    check_same_extraction(record, model, "the sources", like)
    checker = SetChecker(chosen, skip_bad, files)
    if like is None and not has_sets and record["method"] == PRECOMPUTED:
        checker.column_watch = ColumnWatch(chosen.for_sources())
    checker.expect(model)
    checker.extras.expect_like(model)
    job = chosen.job(record) | ({"sync": True} if sync and stored.get("finished") else {})
    if len(files) == 1 and like is None and not has_sets:
        chosen = replace(chosen, is_only_file=True)
    read = partial(read_files, options=chosen.for_sources(), client=client, progress=progress)
    run = Run(files, checker, sync, read, sources, json.dumps(again.for_next_sync()))
    if dry_run:
        filled = run.rehearse(root, record)
    else:
        with open_writer(root, append=append or sync, overwrite=overwrite, job=job) as writer:
            run.write(writer, record, progress)
        filled = open_store(root)

    notes = [*_notes(checker, others, is_partial=run.n_read < len(files) and not sync), *run.notes]
    if any(file.is_in_a_split for file in files):
        notes.append(
            "Took folders such as train and test for a split, not for classes. To score by it, "
            "give `split_column='split'`."
        )
    if filled and filled.labels is None and like is None and len(record["sources"]) > 1:
        notes.append("If the sources' folders are classes, give the folder that holds them.")
    counts = len(run.changes.added), run.n_known
    return IngestResult(filled, *counts, checker.skipped, notes, run.changes, run.n_read)


def _with_earlier_options(
    given: Options, root: Location, header: Header, sources: list[Path], is_strict: bool
) -> Options:
    """Filled from those that the sources' files were read with, here or before they moved."""
    blob = header.get("manifest", {}).get(LEDGER)
    files = Ledger.read(root, [blob]).files if blob else {}
    folders, named = [str(path) for path in sources if path.is_dir()], set(map(str, sources))
    roots = {record.root for record in files.values()}
    ways_to_relate: list[Callable[[str, FileRecord], bool]] = [
        lambda path, _: path in named or any(lies_below(path, folder) for folder in folders),
        lambda _, record: record.root in {known_root(path, roots) for path in sources[:1]},
        lambda path, record: any(
            os.path.exists(folder + path.removeprefix(record.root)) for folder in folders
        ),
    ]
    for is_related in ways_to_relate:
        texts = {own.options: None for path, own in files.items() if path and is_related(path, own)}
        if choices := list(dict.fromkeys(given.after(json.loads(text)) for text in texts)):
            if is_strict and len(choices) > 1:
                raise InputError(
                    "These files were ingested with different options, such as other `labels`. "
                    "Give options that suit them all, or sync them in turn."
                )
            return choices[-1]
    return given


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
    files, _, chosen, record = _choose(sources, Options.of(options), extraction, None)
    check_same_extraction(record, extraction, "the queries", name)
    checker = SetChecker(chosen, None, files)
    checker.expect(extraction)
    checker.extras.expect_like(extraction)
    with closing(read_files(files, chosen.for_sources(), client, progress)) as findings:
        read = list(checker.accept(findings))
    are_unique = len({found.id for _, found in read}) == len(read)
    sets = [
        replace(found, file=file.path, id=found.id if are_unique else _whole_id(file, found))
        for file, found in read
    ]
    return [replace(found, features=checker.extras.conform(found.features)) for found in sets]


def _whole_id(file: SourceFile, found: FoundSet) -> str:
    """With the file's path, from the current folder if it lies below that."""
    path = file.path.removeprefix(os.path.join(os.getcwd(), "")).replace(os.sep, "/")
    return path + (found.id[len(file.id) :] if found.id.startswith(file.id) else f":{found.id}")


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
    sources: Sources, given: Options, like: Extraction | None, known: list[str] | None
) -> tuple[list[SourceFile], list[SourceFile], Options, dict[str, Any]]:
    """The files to read and those passed over, the options to read with, and their record.

    `known` are the folders that gave a store's sets, if these files are to join them.
    """
    files, others = find_files(sources, given, like, known or ())
    given.check_sources({file.kind for file in files})
    kind, roots = str(files[0].kind), list(dict.fromkeys(file.root for file in files))
    chosen = given.filled_from(like, kind, naming=known is not None)
    if chosen.encoder:
        from dpmk.ingest.encoders.models import Encoder

        chosen = replace(
            chosen, encoder_version=Encoder.find(chosen.encoder, chosen.encoder_version).version
        )
    elif chosen.text_column:
        raise InputError(
            "`text_column` needs an `encoder`, such as 'sentence-transformers/all-MiniLM-L6-v2'."
        )
    return files, others, chosen, chosen.record(kind, roots)


def _notes(checker: SetChecker, others: list[SourceFile], is_partial: bool) -> Iterator[str]:
    yield from checker.notes
    yield from checker.extras.notes.values()
    if others:
        yield (
            f"Passed over other files ({count_suffixes(others)}), such as {others[0].id}. "
            "Choose files with `include`."
        )
    yield from spelling_notes(checker.labeller.spellings.changed.items())
    yield from checker.labeller.table.notes if checker.labeller.table else ()
    if (table := checker.labeller.table) and not is_partial and (unused := table.unused()):
        yield f"{len(unused):,} row(s) of {table.path} matched no set, such as {unused[0]!r}."
