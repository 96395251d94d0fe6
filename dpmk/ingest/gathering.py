"""Gathering rows into their sets, wherever they stand, in bounded memory. Arrow does the work."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.errors import InputError, StoreError, import_extra
from dpmk.ingest.findings import BATCH_BYTES
from dpmk.storage.files.growing import exactly_as

Rows: TypeAlias = dict[str, np.ndarray]
"""Arrays with a row for each feature. One of them, `SET`, has the number of its set."""
SET = "set"
_BATCHES_IN_MEMORY = 4
_MOST_BUCKETS = 400


class Spool:
    """Keeps blocks of rows until it is known which sets there are."""

    def __init__(self, scratch: Any) -> None:
        self._scratch, self._held, self._writer = scratch, list[Rows](), None
        self._like: Rows = {}
        self.sizes, self.is_sorted, self._last = np.empty(0, np.int64), True, 0

    def put(self, rows: Rows) -> None:
        numbers, self._like = rows[SET], self._like or _first_row(rows)
        if any(rows[name].shape[1:] != like.shape[1:] for name, like in self._like.items()):
            raise InputError("its vectors differ in length.")
        self.is_sorted &= bool((np.diff(numbers, prepend=self._last) >= 0).all())
        self._last, low = numbers[-1], numbers.min()
        self.sizes = np.pad(self.sizes, (0, max(numbers.max() + 1 - len(self.sizes), 0)))
        self.sizes[low : numbers.max() + 1] += np.bincount(numbers - low)
        self._held.append(rows)
        if self._writer or sum(map(_n_bytes, self._held)) > _BATCHES_IN_MEMORY * BATCH_BYTES:
            with _needing_room():
                while self._held:
                    batch = _to_arrow(self._held.pop(0), self._like)
                    self._writer = self._writer or _arrow().ipc.new_stream(
                        self._scratch, batch.schema
                    )
                    self._writer.write_batch(batch)

    def blocks(self) -> Iterator[Rows]:
        if self._writer:
            self._writer.close()
            self._scratch.seek(0)
            yield from (
                _from_arrow(one, self._like) for one in _arrow().ipc.open_stream(self._scratch)
            )
        while self._held:
            yield self._held.pop(0)


@contextmanager
def open_spool() -> Iterator[Spool]:
    with tempfile.SpooledTemporaryFile(1) as scratch:
        yield Spool(scratch)


def gather(blocks: Iterable[Rows], sizes: np.ndarray, is_sorted: bool) -> Iterator[Rows]:
    """The rows of each set in turn, in the order that they came."""
    ends, n_done, n_rows, waiting = offsets_of(sizes)[1:], 0, 0, list[Rows]()
    for block in blocks if is_sorted else _sorted(iter(blocks), sizes):
        start, first, n_rows = 0, n_rows, n_rows + len(block[SET])
        for end in (ends[n_done : ends.searchsorted(n_rows, "right")] - first).tolist():
            yield _joined([*waiting, {name: own[start:end] for name, own in block.items()}])
            start, n_done, waiting = end, n_done + 1, []
        if start < len(block[SET]):
            waiting.append({name: own[start:] for name, own in block.items()})


def _sorted(blocks: Iterator[Rows], sizes: np.ndarray) -> Iterator[Rows]:
    """A table that is too large for memory is first dealt into buckets of whole sets."""
    first = next(blocks)
    like, blocks = _first_row(first), chain([first], blocks)
    most = max(_BATCHES_IN_MEMORY * BATCH_BYTES // _n_bytes(like), sizes.sum() // _MOST_BUCKETS)
    starts = np.array([bucket.start for bucket in group_into_blocks((sizes, most))])
    if len(starts) == 1:
        yield _in_order(_joined(list(blocks)))
        return
    # Arrow's own partitioned writer would queue millions of rows, however wide.
    ipc, schema = _arrow().ipc, _to_arrow(like, like).schema
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(start)) for start in starts]
        with _needing_room(), ExitStack() as stack:
            writers = [stack.enter_context(ipc.new_stream(str(path), schema)) for path in paths]
            for rows in map(_in_order, blocks):
                batch, edges = _to_arrow(rows, like), rows[SET].searchsorted([*starts, len(sizes)])
                for writer, (start, stop) in zip(writers, pairwise(edges), strict=True):
                    writer.write_batch(batch[start:stop])
        for path in paths:
            with _arrow().OSFile(str(path)) as file:
                rows = _joined(
                    [_from_arrow(one, like) for one in ipc.open_stream(file) if len(one)]
                )
            path.unlink()
            yield _in_order(rows)


def _in_order(rows: Rows) -> Rows:
    order = rows[SET].argsort(kind="stable")
    return {name: own[order] for name, own in rows.items()}


def _joined(pieces: list[Rows]) -> Rows:
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _first_row(rows: Rows) -> Rows:
    return {name: own[:1].copy() for name, own in rows.items()}


def _n_bytes(rows: Rows) -> int:
    return sum(own.nbytes for own in rows.values())


def _arrow() -> Any:
    return import_extra("pyarrow", "tables")


def _to_arrow(rows: Rows, like: Rows) -> Any:
    """Each row of each array becomes one value of bytes."""
    pa, columns = _arrow(), {}
    for name, own in rows.items():
        if (cast := exactly_as(own, like[name].dtype)) is None:
            raise InputError("its numbers change their type from one part to another.")
        content = [None, pa.py_buffer(np.ascontiguousarray(cast))]
        columns[name] = pa.Array.from_buffers(pa.binary(like[name].nbytes), len(own), content)
    return pa.record_batch(columns)


def _from_arrow(batch: Any, like: Rows) -> Rows:
    def values(column: Any, row: np.ndarray) -> np.ndarray:
        content = np.frombuffer(
            column.buffers()[1], row.dtype, row.size * len(column), row.nbytes * column.offset
        )
        return content.reshape(-1, *row.shape[1:])

    return {name: values(batch[name], row) for name, row in like.items()}


@contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot put rows aside in {tempfile.gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to a folder with room for the features."
        ) from error
