"""Every use of a name that Numba does not promise to keep. A test names any that has moved."""

import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import xxhash
from llvmlite import binding
from numba.core import cgutils as cgutils
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

# Without Numba's runtime, routines cannot allocate, but slicing an array costs nothing.
NO_RUNTIME = {"no_cfunc_wrapper": True, "_nrt": False}
NO_PYTHON_ENTRY = {"no_cpython_wrapper": True}


def cpu_features() -> list[str]:
    """Those that Numba compiles for, such as "+avx2"."""
    given = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    return (binding.get_host_cpu_features().flatten() if given is None else given).split(",")


def cache_on_disk(routine: Any, function: Callable[..., Any], revision: str) -> None:
    with suppress(RuntimeError):  # no folder is writable
        routine._cache = _CodeCache(function, revision)


class _CodeCache(NullCache):
    """A file for each piece of machine code, named by all that decides that code.

    Numba's own cache numbers its files and lists them in an index, which two processes or one
    failed write can leave naming the wrong code. It also takes 0.3 s to start the whole compiler.
    """

    def __init__(self, function: Callable[..., Any], revision: str) -> None:
        self._format, self._revision = CompileResultCacheImpl(function), revision
        self._folder = Path(self._format.locator.get_cache_path())
        self._name = f"{function.__module__}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            file = self._file(signature, context.codegen())
            content = file.read_bytes()
            if content[:16] == _checksum(file, content[16:]):
                return self._format.rebuild(context, pickle.loads(content[16:]))

    def save_overload(self, signature: Any, result: Any) -> None:
        file, code = self._file(signature, result.codegen), dumps(self._format.reduce(result))
        draft = file.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # a full disk costs only another compilation
            draft.write_bytes(_checksum(file, code) + code)
            draft.replace(file)
            for other in self._folder.glob(f"{self._name}-*"):
                if self._revision not in other.name:
                    other.unlink()

    def _file(self, signature: Any, codegen: Any) -> Path:
        key = repr((signature, codegen.magic_tuple(), numba.__version__, sys.version))
        digest = xxhash.xxh3_128_hexdigest(key.encode())
        return self._folder / f"{self._name}-{self._revision}-{digest}.code"


def _checksum(file: Path, code: bytes) -> bytes:
    return xxhash.xxh3_128_digest(file.name.encode() + code)
