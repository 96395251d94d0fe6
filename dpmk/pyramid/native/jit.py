"""How dpmk compiles: serial routines that release the GIL, cached where a cache can be kept."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numba
import numpy as np
import xxhash

from dpmk.pyramid.native.numba_internals import NO_PYTHON_ENTRY, NO_RUNTIME, cache_on_disk

# Routines take helpers and constants from other files of this package, so any change counts.
_SHARED_SOURCE = xxhash.xxh3_64_digest(
    b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
)
_OPTIONS: dict[str, Any] = {"error_model": "numpy", **NO_RUNTIME}


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a routine that Python calls. Give it its arrays: it cannot allocate any."""
    source = _SHARED_SOURCE + Path(function.__code__.co_filename).read_bytes()
    routine = numba.njit(nogil=True, **_OPTIONS)(function)
    cache_on_disk(routine, function, revision=xxhash.xxh3_64_hexdigest(source))
    return routine


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into the routines that call it."""
    options: dict[str, Any] = _OPTIONS | NO_PYTHON_ENTRY
    return numba.njit(forceinline=True, **options)(function)


def by_class(helpers: Mapping[type, Callable[..., Any]]) -> Any:
    """A helper that is one of several, by which named tuple its first argument is."""

    def helper(*arguments: Any) -> Any:
        return helpers[type(arguments[0])](*arguments)

    options: Any = {"forceinline": True, **_OPTIONS}

    @numba.extending.overload(helper, jit_options=options)
    def choose(*arguments: Any) -> Any:
        chosen = helpers[arguments[0].instance_class]

        def call(*arguments: Any) -> Any:
            return chosen(*arguments)

        return call

    return helper


def read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view. Numba would compile again for each other kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def as_readable(features: np.ndarray) -> np.ndarray:
    """Features in a dtype that `simd.load_real` takes, with the same values."""
    if features.dtype == np.float16:
        features = features.view(np.uint16)
    elif features.dtype not in (np.uint8, np.float32):
        features = features.astype(np.float64, copy=False)
    return read_only(features)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return memory[skip : skip + n_bytes].view(dtype).reshape(shape)
