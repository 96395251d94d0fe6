"""MATLAB's .mat files: matrices, and cell arrays with a set in each cell."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io

from dpmk.ingest.arrays.bundle import Cells, read_bundle
from dpmk.ingest.arrays.npy import MOST_COMPRESSION
from dpmk.ingest.findings import Finding, check_claim
from dpmk.ingest.options import Options
from dpmk.ingest.sources import SourceFile

_HDF5_VERSION = 2  # what SciPy calls MATLAB's -v7.3


def read(file: SourceFile, options: Options) -> Iterator[Finding]:
    if scipy.io.matlab.matfile_version(file.path)[0] == _HDF5_VERSION:
        from dpmk.ingest.readers.hdf5 import h5py

        with h5py.File(file.path, "r") as root:
            found = {name: node for name, node in root.items() if isinstance(node, h5py.Dataset)}
            arrays = {name: _from_hdf5(dataset) for name, dataset in found.items()}
            yield from read_bundle(arrays, file.id, options)
        return
    for name, shape, kind in scipy.io.whosmat(file.path):
        if kind != "sparse":
            check_claim(math.prod(shape), file.size * MOST_COMPRESSION, f"variable {name!r}")
    variables = scipy.io.loadmat(file.path)
    arrays = {n: _from_scipy(v) for n, v in variables.items() if isinstance(v, np.ndarray)}
    yield from read_bundle(arrays, file.id, options)


def _from_scipy(value: np.ndarray) -> Any:
    if value.dtype != object:
        return value
    cells = value.ravel(order="F")
    if all(getattr(cell, "dtype", value.dtype).kind == "U" for cell in cells):
        return np.array(["".join(cell.ravel()) for cell in cells])
    return Cells(len(cells), cells.__getitem__)


def _from_hdf5(dataset: Any) -> Any:
    from dpmk.ingest.readers.hdf5 import check_dataset

    check_dataset(dataset)
    kind = dataset.attrs.get("MATLAB_class")
    if dataset.attrs.get("MATLAB_empty"):  # it holds its shape, not its values
        return np.empty((0, 0))
    if kind == b"char":
        return np.array([row.tobytes().decode("utf-16-le") for row in dataset[()].T])
    if kind != b"cell":
        return _Reversed(dataset)
    references = dataset[()].ravel()
    cells = Cells(len(references), lambda place: _from_hdf5(dataset.file[references[place]])[:])
    is_text = dataset.file[references[0]].attrs.get("MATLAB_class") == b"char"
    return np.array(["".join(cells.at(n)) for n in range(len(references))]) if is_text else cells


class _Reversed:
    """MATLAB is column-major, so HDF5 shows each of its arrays with the axes reversed."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape[::-1], dataset.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._dataset[..., rows].T
