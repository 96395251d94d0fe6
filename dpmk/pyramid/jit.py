"""How dpmk compiles: serial routines that release the GIL, cached where a cache can be kept."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
import numpy as np
import xxhash
from numba.core.caching import FunctionCache

# Numba's cache watches only the caller's file. These hold what other files call or read.
_SHARED_SOURCES = ("jit.py", "simd.py", "keys.py", "signatures.py", "panels.py", "walks.py")
_REVISION = xxhash.xxh32_hexdigest(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in _SHARED_SOURCES)
)
# Without Numba's runtime, routines cannot allocate, but slicing an array costs nothing.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_UNUSABLE_FILE = OSError, EOFError, UnpicklingError


class _QuickCache(FunctionCache):
    """Numba's own starts the whole compiler to load finished code, which takes 0.3 s.

    It also fails the job over a full disk or a file cut short, where compiling again would do.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return self._load_overload(signature, context)
        except _UNUSABLE_FILE:
            with suppress(OSError):
                self.flush()

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(*_UNUSABLE_FILE):
            super().save_overload(signature, result)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a routine that Python calls. Give it its arrays: it cannot allocate any."""
    function.__qualname__ += f"_{_REVISION}"
    routine: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable
        routine._cache = _QuickCache(function)
    return routine


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into the routines that call it."""
    return numba.njit(forceinline=True, **{**_OPTIONS, "no_cpython_wrapper": True})(function)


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
