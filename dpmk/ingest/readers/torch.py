"""PyTorch's .pt files: tensors, and the dicts and lists that hold them. No code in them is run."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dpmk.errors import DpmkError, InputError, import_extra
from dpmk.ingest.arrays.views import flatten
from dpmk.ingest.findings import Bundle
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile

torch = import_extra("torch", "torch")


def read(file: SourceFile, options: Options) -> Iterator[Bundle]:
    if torch.__version__ < (2, 6):
        raise DpmkError("Before version 2.6, PyTorch can run code from any .pt file. Upgrade it.")
    try:
        content = torch.load(
            file.path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file.path)
        )
    except pickle.UnpicklingError:
        raise InputError(
            "it is damaged, or holds more than tensors, so that loading it could run code. If you "
            "trust it, load it yourself and save only its tensors."
        ) from None
    yield Bundle(flatten(_plain(content)))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(own) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach().to_dense()
    is_foreign = tensor.is_floating_point() and tensor.itemsize < 4 and tensor.dtype != torch.half
    return np.atleast_1d((tensor.float() if is_foreign else tensor).numpy())
