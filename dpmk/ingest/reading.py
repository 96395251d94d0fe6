"""Running the readers: small files side by side on a cluster, large ones as a stream, in order."""

import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from importlib import import_module
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.cluster.settings import ClusterSettings
from dpmk.errors import DpmkError, InputError
from dpmk.ingest.findings import Bad, BytesRead, Finding, FoundSet
from dpmk.ingest.options import EXTRA_OPTIONS, Options
from dpmk.ingest.sources import SourceFile
from dpmk.progress import Progress
from dpmk.pyramid.sets import first_non_finite_row
from dpmk.storage.features.extras import attach_extras

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike, Cluster

STREAMED_BYTES = 32 << 20
"""A larger file is read here, piece by piece: as a task's result it would have to be whole."""

_QUICK_SECONDS = 3.0
_TASK_BYTES = 8 << 20
_TASK_FILES = 256
_TASK_IMAGE_BYTES = 256 << 10  # an image costs far more than an array of its size
_TASK_IMAGES = 16
_ROUND_BYTES = 128 << 20
_ROUND_TASKS_PER_THREAD = 64

_Task = tuple[int, list[SourceFile], Options]


def read_file(file: SourceFile, options: Options) -> Iterator[Finding]:
    """All that a file holds. What is wrong with it is a finding too, never an exception."""
    reader = _reader_of(file)
    try:
        for finding in reader.read(file, options):
            yield _checked(finding, options) if isinstance(finding, FoundSet) else finding
    except InputError as error:
        yield Bad(str(error))
    except DpmkError:
        raise
    except Exception as error:  # each library meets a damaged file in its own way
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        yield Bad(f"cannot be read as {file.suffix}: {' '.join(cause.split()).rstrip('.')}.")


def _reader_of(file: SourceFile) -> Any:
    """Imported late, since most readers need an extra."""
    return import_module(f"dpmk.ingest.readers.{file.kind}")


def _checked(found: FoundSet, options: Options) -> Finding:
    if (row := first_non_finite_row(found.features)) is not None:
        return Bad(
            f"set {found.id!r}, row {row} holds NaN or an infinite value. "
            "Drop or fill that feature; for rows of padding, give `padding='nan'`."
        )
    for extra in [extra for extra in found.extras if not options.leaves_out(extra)]:
        values = {extra: found.extras[extra]}
        try:
            found.features = attach_extras(found.features, values, f"set {found.id!r}")
        except InputError as error:
            cure = f" To do without them, give `{EXTRA_OPTIONS[extra]}='none'`."
            return Bad(f"{error}{'' if options.source_of(extra) else cure}")
    found.extras = {}
    return found


def read_files(
    files: Sequence[SourceFile], options: Options, client: "ClientLike", progress: Progress
) -> Generator[tuple[SourceFile, Finding]]:
    """Each file's findings, in the order of the files.

    Progress counts files or, where some are large, megabytes.
    """
    by_size = any(map(_is_streamed, files))
    stage, unit = ("megabytes", 10**6) if by_size else ("files", 1)
    edges = offsets_of([file.size if by_size else 1 for file in files]).tolist()
    total = edges[-1] // unit
    show = lru_cache(maxsize=1)(progress)  # which passes on only changes
    if files:
        show(stage, 0, total)
    found = _by_file(files, options, client)
    for (file, findings), (done, end) in zip(found, pairwise(edges), strict=True):
        for finding in findings:
            if by_size and isinstance(finding, BytesRead | FoundSet):
                done = min(done + _bytes_done(file, finding), end)
                show(stage, min(done // unit, total - 1), total)
            if not isinstance(finding, BytesRead):
                yield file, finding
        show(stage, end // unit, total)


def _bytes_done(file: SourceFile, finding: BytesRead | FoundSet) -> int:
    """A table is gone through twice: once by its rows, and once by its sets."""
    n_bytes = finding.n_bytes if isinstance(finding, BytesRead) else finding.features.nbytes
    return n_bytes // 2 if file.kind in ("text", "parquet") else n_bytes


def _is_streamed(file: SourceFile) -> bool:
    return file.size > STREAMED_BYTES and file.kind != "images"


def _by_file(
    files: Sequence[SourceFile], options: Options, client: "ClientLike"
) -> Iterator[tuple[SourceFile, Iterable[Finding]]]:
    with ExitStack() as stack:
        cluster = None
        for streamed, run in groupby(files, _is_streamed):
            packs = _pack(list(run), lambda file: file.size, *_task_limits(files[0]))
            if streamed or len(packs) == 1:  # nothing to share out
                yield from ((file, read_file(file, options)) for pack in packs for file in pack)
                continue
            tasks = deque((number, pack, options) for number, pack in enumerate(packs))
            if client in (None, ClusterSettings()) and "distributed" not in sys.modules:
                yield from _while_quick(tasks)
            if tasks:
                from dpmk.cluster.connect import connect

                cluster = cluster or stack.enter_context(connect(client))
                yield from _on_cluster(cluster, tasks)


def _while_quick(tasks: deque[_Task]) -> Iterator[tuple[SourceFile, list[Finding]]]:
    """Take tasks for as long as the rest look like less work than importing and starting Dask."""
    _reader_of(tasks[0][1][0])  # its import is no measure of the work
    seconds, n_done = 0.0, 0
    while tasks and seconds * len(tasks) <= _QUICK_SECONDS * n_done:
        task, started = tasks.popleft(), time.monotonic()
        findings = read_task(None, task)
        seconds, n_done = seconds + time.monotonic() - started, n_done + 1
        yield from zip(task[1], findings, strict=True)


def _task_limits(file: SourceFile) -> tuple[int, int]:
    is_image = file.kind == "images"
    return (_TASK_IMAGE_BYTES, _TASK_IMAGES) if is_image else (_TASK_BYTES, _TASK_FILES)


def _pack(
    items: list[Any], size_of: Callable[[Any], int], most_bytes: int, most_items: int
) -> list[list[Any]]:
    limits = (list(map(size_of, items)), most_bytes), ([1] * len(items), most_items)
    return [items[block] for block in group_into_blocks(*limits)]


def _on_cluster(
    cluster: "Cluster", tasks: Sequence[_Task]
) -> Iterator[tuple[SourceFile, list[Finding]]]:
    """Results that come early wait for their turn. Rounds keep a slow file from piling them up."""
    from dpmk.cluster.window import run_tasks

    n_threads = max(sum(cluster.threads().values()), 1)
    limits = max(_ROUND_BYTES, n_threads * _TASK_BYTES), n_threads * _ROUND_TASKS_PER_THREAD
    early, turn = {}, tasks[0][0]
    for tasks_now in _pack(list(tasks), lambda task: sum(file.size for file in task[1]), *limits):
        for (number, files, _), findings in run_tasks(cluster, read_task, None, tasks_now):
            early[number] = zip(files, findings, strict=True)
            while turn in early:
                yield from early.pop(turn)
                turn += 1


def read_task(_shared: None, task: _Task) -> list[list[Finding]]:
    _, files, options = task
    return [list(read_file(file, options)) for file in files]
