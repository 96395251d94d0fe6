"""NumPy's .npy and .npz files."""

from collections.abc import Iterator

from dpmk.ingest.arrays.npy import open_numpy
from dpmk.ingest.findings import Bundle
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile


def read(file: SourceFile, options: Options) -> Iterator[Bundle]:
    with open_numpy(file.path) as arrays:
        yield Bundle(arrays)
