"""Handing new sets to the writer in batches."""

import time
from collections.abc import Iterable

import numpy as np

from dpmk.errors import InputError
from dpmk.ingest.comparing import Comparison
from dpmk.ingest.findings import BATCH_BYTES, RELEASED, FoundSet
from dpmk.pyramid.sets import join_sets
from dpmk.storage.features.writer import FeatureWriter

_BATCH_SECONDS = 1.0  # so that slow readers reach the writer's checkpoints
_FIELDS = {"ids": "id", "labels": "label", "groups": "group"}


class Appender:
    def __init__(self, writer: FeatureWriter, comparison: Comparison) -> None:
        self._writer, self._comparison, self._checker = writer, comparison, comparison.checker
        self._given: set[str] = set()

    def add_all(self, sets: Iterable[FoundSet]) -> None:
        batch: list[FoundSet] = []
        n_bytes, deadline, dtype = 0, time.monotonic() + _BATCH_SECONDS, None
        for found in sets:
            size = found.features.nbytes
            if size and (found.features.dtype != dtype or size > BATCH_BYTES):
                # Joining could round one dtype to another, or copy a giant.
                self._add(batch, is_all=False)
                n_bytes, dtype = 0, found.features.dtype
            batch.append(found)
            n_bytes += size
            if n_bytes > BATCH_BYTES or time.monotonic() > deadline:
                self._add(batch)
                n_bytes, deadline = 0, time.monotonic() + _BATCH_SECONDS
        self._add(batch)
        self._check_outcome()

    def _add(self, batch: list[FoundSet], is_all: bool = True) -> None:
        """Write a batch, and empty it. A checkpoint may vouch for files only if no set waits."""
        if not batch:
            return
        writer, extras, sync = self._writer, self._checker.extras, self._comparison.sync
        self._record_shape()
        columns = {
            name: np.array([getattr(found, field) for found in batch], dtype=object)
            for name, field in _FIELDS.items()
            # A sync writes any new column at its end, whole.
            if not (sync and writer.n_whole) or name in {"ids", *writer.columns()}
        }
        self._given |= {name for name, values in columns.items() if any(values)}
        if extras.carried and writer.carried not in (None, extras.carried):
            writer.change_carried(*extras.carried)
            vars(self._comparison.stored).pop("sets", None)  # it may have an array that is gone
        arrays = [extras.conform(found.features) for found in batch]
        dimension = self._checker.dimension or max(array.shape[1] for array in arrays)
        writer.news.files |= self._comparison.take_finished() if is_all else {}
        writer.add(join_sets(arrays, dimension), [len(a) for a in arrays], columns, may_repeat=sync)
        while batch:
            batch.pop().features = RELEASED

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
        if self._writer.n_whole and self._given and not self._comparison.sync:
            for name in sorted(self._writer.columns() - self._given):
                raise InputError(
                    f"The sets in {self._writer.root} have {name}, but none of the new sets has. "
                    "Give them in the same way as before."
                )
