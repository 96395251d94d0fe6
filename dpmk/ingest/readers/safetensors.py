"""safetensors files. bfloat16 becomes float32, which holds each of its values."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dpmk.errors import import_extra
from dpmk.ingest.arrays.views import Lazy
from dpmk.ingest.findings import BATCH_BYTES, Bundle
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.storage.features.layouts import natural_order

safetensors = import_extra("safetensors", "safetensors")
import_extra("ml_dtypes", "safetensors")  # which teaches NumPy bfloat16


def read(file: SourceFile, options: Options) -> Iterator[Bundle]:
    tensors = _Tensors(file.path)
    yield Bundle({name: tensors.lazy(name) for name in sorted(tensors.names, key=natural_order)})


class _Tensors:
    def __init__(self, path: str) -> None:
        self._open = partial(safetensors.safe_open, path, "numpy")
        self._file, self._n_mapped = self._open(), 0
        self.names = self._file.keys()

    def lazy(self, name: str) -> Lazy:
        tensor = self._file.get_slice(name)
        shape, code = tuple(tensor.get_shape()) or (1,), tensor.get_dtype()
        spelled = {"BF16": "F32", "BOOL": "B8"}.get(code, code).partition("_")[0]
        dtype = np.dtype(f"{spelled[0].lower()}{int(spelled[1:]) // 8}")
        return Lazy(shape, dtype, partial(self._read, name, shape[0], dtype))

    def _read(self, name: str, n_rows: int, dtype: np.dtype, rows: slice) -> np.ndarray:
        if self._n_mapped > 4 * BATCH_BYTES:  # a memory map keeps what was read, and what lay near
            self._file, self._n_mapped = self._open(), 0
        start, stop, _ = rows.indices(n_rows)
        if 0 < stop - start < n_rows:
            values = self._file.get_slice(name)[start:stop]
        else:
            values = np.atleast_1d(self._file.get_tensor(name))[rows]
        self._n_mapped += values.nbytes
        return values.astype(dtype, copy=False)
