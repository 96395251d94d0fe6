"""Lengths, masks, ids or labels in a file of their own."""

import os
from contextlib import ExitStack
from typing import Any

import numpy as np

from dpmk.columns import as_numbers
from dpmk.errors import InputError
from dpmk.ingest.arrays.npy import open_numpy
from dpmk.ingest.arrays.views import UNNAMED
from dpmk.labels.dialect import open_text
from dpmk.labels.tables import naming_table


def open_side_file(option: str, path: str, stack: ExitStack, rivals: str) -> Any:
    """`rivals` are the names that the option might have meant instead."""
    if not os.path.isfile(path):
        raise InputError(f"`{option}={path!r}` is no file, and none of {rivals}.")
    if path.lower().endswith(".npy"):
        return stack.enter_context(open_numpy(path))[UNNAMED]
    with naming_table(path), open_text(path, None) as text:
        if option == "mask":
            return np.loadtxt((line.replace(",", " ") for line in text), ndmin=2)
        cells = np.array([cell for line in text if (cell := line.strip().strip('"'))], object)
    if option == "lengths":
        return np.array(" ".join(cells).replace(",", " ").split(), float)
    return cells.astype(str) if (numbers := as_numbers(cells)) is None else numbers
