"""How dpmk compiles: serial routines that release the GIL, cached where a cache can be kept."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import xxhash

# Numba's cache watches only the caller's file. These hold what other files call or read.
_SHARED_SOURCES = ("jit.py", "simd.py", "keys.py", "signatures.py", "panels.py", "walks.py")
_REVISION = xxhash.xxh32_hexdigest(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in _SHARED_SOURCES)
)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a routine that Python calls. Give it its arrays: it should not allocate any."""
    function.__qualname__ += f"_{_REVISION}"
    routine = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(
        function
    )
    with suppress(RuntimeError):  # no folder is writable
        routine.enable_caching()
    return routine


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into the routines that call it, with no reference counting."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", forceinline=True, **options)(function)


def read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view. Numba would compile again for each other kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return memory[skip : skip + n_bytes].view(dtype).reshape(shape)
