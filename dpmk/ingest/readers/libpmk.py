"""LIBPMK's point set lists: int32 sets and d, then for each set int32 m, features and weights."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from dpmk.errors import InputError
from dpmk.ingest.findings import Finding, FoundSet, check_claim
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile


def read(file: SourceFile, options: Options) -> Iterator[Finding]:
    with open(file.path, "rb") as stream:
        n_sets, dimension = _take(stream, file, "<i4", 2, "its header").tolist()
        if n_sets < 1 or dimension < 1:
            raise InputError(f"its header claims {n_sets} sets of dimension {dimension}.")
        check_claim(4 * n_sets, file.size - 8, f"its header, with {n_sets:,} sets,")
        for position in range(n_sets):
            name = f"set {position}"
            size = int(_take(stream, file, "<i4", 1, name)[0])
            features = _take(stream, file, "<f4", size * dimension, name).reshape(size, dimension)
            extras = {"weights": _take(stream, file, "<f4", size, name)}
            yield FoundSet(f"{file.id}:{position}", features, extras=extras)
        if stream.read(1):
            raise InputError(f"it goes on after the {n_sets:,} sets that its header claims.")


def _take(stream: BinaryIO, file: SourceFile, dtype: str, count: int, what: str) -> np.ndarray:
    check_claim(4 * count, file.size - stream.tell(), what)
    return np.frombuffer(stream.read(4 * count), dtype)
