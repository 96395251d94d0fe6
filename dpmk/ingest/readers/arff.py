"""Weka's ARFF: a bag in each row, as a relational attribute, or else a feature in each row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from scipy.io import arff

from dpmk.errors import InputError
from dpmk.ingest.arrays.views import Cells
from dpmk.ingest.findings import Bundle
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.labels.dialect import open_text


def read(file: SourceFile, options: Options) -> Iterator[Bundle]:
    with open_text(file.path, options.encoding) as text:
        rows, header = arff.loadarff(text)
    kinds = dict(zip(header.names(), header.types(), strict=True))
    words = {n: np.where(rows[n] == b"?", b"", rows[n]) for n in kinds if kinds[n] == "nominal"}
    if not (bags := [name for name in kinds if kinds[name] == "relational"]):
        names = [name for name in kinds if kinds[name] == "numeric"]
        yield Bundle({"features": _matrix(rows[names])}, columns=words, names={"features": names})
        return
    if len(bags) > 1 or not len(rows):
        raise InputError("it must have one relational attribute, and some rows.")
    first, *_, last = kinds
    arrays: dict[str, Any] = {"features": Cells(list(map(_matrix, rows[bags[0]])))}
    for role, name in {"ids": first, "labels": last}.items():  # Weka's order
        if name not in bags:
            arrays[role] = words.get(name, rows[name])
    yield Bundle(arrays, names={"features": rows[bags[0]][0].dtype.names})


def _matrix(rows: np.ndarray) -> np.ndarray:
    for name in (name for name in rows.dtype.names or () if rows.dtype[name].kind != "f"):
        raise InputError(f"the attribute {name!r} of its features is not numeric.")
    return structured_to_unstructured(rows)
