"""Refusing, before it starts, a stage that this machine's memory cannot hold."""

import psutil

from dpmk.errors import InputError
from dpmk.units import byte_size

_ALWAYS_FITS = 2**29
_USABLE_SHARE = 0.8


def fits_in_memory(n_bytes: int) -> bool:
    return n_bytes <= _ALWAYS_FITS or n_bytes <= usable_memory()


def require_memory(n_bytes: int, what: str, cure: str) -> None:
    if not fits_in_memory(n_bytes):
        usable = byte_size(usable_memory())
        raise InputError(
            f"{what} needs {byte_size(n_bytes)} of memory, but there is {usable}. {cure}"
        )


def usable_memory() -> float:
    from dpmk.cluster.dask_internals import MEMORY_LIMIT  # slow, but knows of containers' limits

    return min(MEMORY_LIMIT * _USABLE_SHARE, psutil.virtual_memory().available)
