"""MATLAB's .mat files: matrices, sparse or not, and the structs and cells that hold them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from scipy.io.matlab import MatlabFunction, MatlabObject, MatlabOpaque

from dpmk.errors import InputError
from dpmk.ingest.arrays.npy import MOST_COMPRESSION
from dpmk.ingest.arrays.views import Cells, Lazy, dense, flatten
from dpmk.ingest.findings import Bundle, Note, check_claim
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile

_HDF5_VERSION = 2  # what SciPy calls MATLAB's -v7.3


def read(file: SourceFile, options: Options) -> Iterator[Bundle | Note]:
    objects: list[Any] = []
    if scipy.io.matlab.matfile_version(file.path)[0] == _HDF5_VERSION:
        from dpmk.ingest.readers.hdf5 import h5py

        with h5py.File(file.path, "r") as root:
            yield from _bundle(_from_hdf5(root, objects), objects)
        return
    for name, shape, kind in _claims(file.path):
        if kind != "sparse":
            check_claim(math.prod(shape), file.size * MOST_COMPRESSION, f"variable {name!r}")
    variables = {n: v for n, v in scipy.io.loadmat(file.path).items() if not n.startswith("__")}
    yield from _bundle({n: _from_scipy(v, objects) for n, v in variables.items()}, objects)


def _claims(path: str) -> list[Any]:
    try:
        return scipy.io.whosmat(path)
    except TypeError:  # it cannot describe an object
        return []


def _bundle(variables: dict[str, Any], objects: list[Any]) -> Iterator[Bundle | Note]:
    arrays = flatten(variables)
    if objects:
        if not any(
            isinstance(a, Cells) or min(a.shape) > 1 < len(a.shape) for a in arrays.values()
        ):
            raise InputError(
                "it holds a MATLAB object, such as a table or a data set, which only MATLAB can "
                "open. There, save plain arrays: data = double(x); save('plain.mat', 'data')."
            )
        yield Note("Left out MATLAB objects, which only MATLAB can open.")
    yield Bundle(arrays)


def _from_scipy(value: Any, objects: list[Any]) -> Any:
    if isinstance(value, MatlabObject | MatlabOpaque | MatlabFunction):
        objects.append(value)
        return {}
    if scipy.sparse.issparse(value):
        return dense(value)
    if fields := value.dtype.names:
        structs = [{n: _from_scipy(one[n], objects) for n in fields} for one in value.ravel("F")]
        return structs[0] if len(structs) == 1 else structs
    if value.dtype == object:
        return _cells([_from_scipy(cell, objects) for cell in value.ravel("F")], value.shape)
    return value


def _from_hdf5(node: Any, objects: list[Any]) -> Any:
    from dpmk.ingest.readers.hdf5 import checked, h5py

    kind = node.attrs.get("MATLAB_class")
    if "MATLAB_object_decode" in node.attrs:  # its numbers are handles
        objects.append(node)
        return {}
    if n_rows := node.attrs.get("MATLAB_sparse"):
        parts: tuple[Any, ...] = tuple(
            node[name][:] if name in node else [] for name in ("data", "ir", "jc")
        )
        return dense(scipy.sparse.csc_array(parts, (int(n_rows), len(parts[2]) - 1)))
    if isinstance(node, h5py.Group):
        return {n: _from_hdf5(own, objects) for n, own in node.items() if not n.startswith("#")}
    if checked(node).attrs.get("MATLAB_empty"):  # it holds its shape, not its values
        return np.empty((0, 0))
    if kind == b"char":
        return np.array([row.tobytes().decode("utf-16-le") for row in node[()].T])
    # MATLAB is column-major, so HDF5 shows each of its arrays with the axes reversed.
    if node.dtype == object:
        cells = [_from_hdf5(node.file[reference], objects) for reference in node[()].ravel()]
        return _cells(cells, node.shape[::-1])
    return Lazy(node.shape[::-1], node.dtype, lambda rows: node[..., rows].T)


def _cells(cells: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """A list or, for a grid, a list of rows. The cells come a column at a time."""
    if len(shape) != 2 or min(shape) <= 1:
        return cells
    return [cells[row :: shape[0]] for row in range(shape[0])]
