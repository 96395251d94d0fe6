"""Every use of a name that Zarr or fsspec does not promise to keep. A test names any that moved."""

from collections.abc import Callable
from typing import Any

import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper


def chunk_key(array: zarr.Array, indices: tuple[int, ...]) -> str:
    return array.metadata.encode_chunk_key(indices)


def metadata_of(array: zarr.Array) -> dict[str, Any]:
    return dict(array.metadata.to_dict())


class SharedConnection(AsyncFileSystemWrapper):
    """Lends Zarr the process's one connection. It would open one a thread, and close none."""

    cachable = False

    def __init__(self, connect: Callable[[], tuple[Any, str]]) -> None:
        super().__init__(connect()[0], asynchronous=True)
        self._connect = connect

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedConnection, (self._connect,)  # without credentials from fsspec's settings
