""".fvecs and .bvecs: for each vector, its dimension as an int32 and then its values."""

from collections.abc import Iterator

import numpy as np

from dpmk.errors import InputError
from dpmk.ingest.arrays.views import UNNAMED, Lazy
from dpmk.ingest.findings import Bundle, check_claim
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile


def read(file: SourceFile, options: Options) -> Iterator[Bundle]:
    if not file.size:
        yield Bundle({UNNAMED: np.empty((0, 0))})
        return
    dtype = np.dtype("<f4" if file.suffix == ".fvecs" else "u1")
    dimension = int(np.fromfile(file.path, "<i4", 1)[0])
    check_claim(dimension * dtype.itemsize, file.size - 4, "its first vector")
    record = np.dtype([("dimension", "<i4"), ("values", dtype, (dimension,))])
    count, rest = divmod(file.size, record.itemsize)

    def rows_of(rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(count)
        records = np.fromfile(file.path, record, stop - start, offset=start * record.itemsize)
        if rest or (records["dimension"] != dimension).any():
            raise InputError(f"it is cut short, or not all its vectors have {dimension} values.")
        return records["values"]

    yield Bundle({UNNAMED: Lazy((count, dimension), dtype, rows_of)})
