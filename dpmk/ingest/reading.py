"""Running the readers: small files side by side on a cluster, large ones as a stream, in order."""

import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.cluster.settings import ClusterSettings
from dpmk.formats import FORMATS, TABLES
from dpmk.ingest.admission import read_file, reader_of
from dpmk.ingest.findings import BytesRead, Finding, FoundSet
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.progress import Progress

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

_BATCH_IMAGES, _BATCH_TEXTS, _BATCH_CHARACTERS = 8, 512, 1 << 17

_Task = tuple[int, list[Any], Options]
"""Its number, and either files or (file, set) pairs for an encoder."""


def read_files(
    files: Sequence[SourceFile], options: Options, client: "ClientLike", progress: Progress
) -> Generator[tuple[SourceFile, Finding]]:
    """Each file's findings, in the order of the files.

    Progress counts files or, where some are large, megabytes.
    """
    if options.encoder:
        yield from _encoded(files, options, client, progress)
        return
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
    return n_bytes // 2 if FORMATS[str(file.kind)].gives == TABLES else n_bytes


def _encoded(
    files: Sequence[SourceFile], options: Options, client: "ClientLike", progress: Progress
) -> Iterator[tuple[SourceFile, Finding]]:
    """Without a cluster the model runs here, since it uses every core by itself."""
    waiting = []
    for file in files:
        for finding in read_file(file, options):
            if isinstance(finding, FoundSet) and finding.raw is not None:
                waiting.append((file, finding))
            elif not isinstance(finding, BytesRead):
                yield file, finding
    if not waiting:
        return
    most = _BATCH_IMAGES if files[0].kind == "images" else _BATCH_TEXTS
    packs = _pack(waiting, lambda pair: len(pair[1].raw), _BATCH_CHARACTERS, most)
    tasks = [(number, pack, options) for number, pack in enumerate(packs)]
    with ExitStack() as stack:
        results: Iterable[tuple[Any, list[Finding]]]
        if client in (None, ClusterSettings()) or len(tasks) == 1:
            results = (pair for t in tasks for pair in zip(t[1], encode_task(None, t), strict=True))
        else:
            from dpmk.cluster.connect import connect

            cluster = stack.enter_context(connect(client))
            results = _on_cluster(cluster, encode_task, tasks, lambda _: _TASK_BYTES)
        progress("encoding", 0, len(waiting))
        for done, ((file, _), findings) in enumerate(results, 1):
            yield from ((file, finding) for finding in findings)
            progress("encoding", done, len(waiting))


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
                yield from _on_cluster(
                    cluster, read_task, tasks, lambda task: sum(f.size for f in task[1])
                )


def _while_quick(tasks: deque[_Task]) -> Iterator[tuple[SourceFile, list[Finding]]]:
    """Take tasks for as long as the rest look like less work than importing and starting Dask."""
    reader_of(tasks[0][1][0])  # its import is no measure of the work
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
    cluster: "Cluster",
    work: Callable[..., Any],
    tasks: Sequence[_Task],
    size_of: Callable[[_Task], int],
) -> Iterator[tuple[Any, list[Finding]]]:
    """Results that come early wait for their turn. Rounds keep a slow file from piling them up."""
    from dpmk.cluster.window import run_tasks

    n_threads = max(sum(cluster.threads().values()), 1)
    limits = max(_ROUND_BYTES, n_threads * _TASK_BYTES), n_threads * _ROUND_TASKS_PER_THREAD
    early, turn = {}, tasks[0][0]
    for tasks_now in _pack(list(tasks), size_of, *limits):
        for (number, files, _), findings in run_tasks(cluster, work, None, tasks_now):
            early[number] = zip(files, findings, strict=True)
            while turn in early:
                yield from early.pop(turn)
                turn += 1


def encode_task(_shared: None, task: _Task) -> list[list[Finding]]:
    from dpmk.ingest.encoders.batches import encode

    _, pairs, options = task
    return encode([found for _, found in pairs], pairs[0][0].kind == "images", options)


def read_task(_shared: None, task: _Task) -> list[list[Finding]]:
    _, files, options = task
    return [list(read_file(file, options)) for file in files]
