"""A place for a store: a folder on a disk, or an fsspec URL."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import fsspec
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from dpmk.errors import DpmkError, InputError, StoreError, import_extra

PathLike: TypeAlias = "str | os.PathLike[str] | Location"

_URL = re.compile(r"[a-zA-Z][\w+.:-]+://")
_SECRET_IN_URL = re.compile(r"://[^/]*:[^@]*@|https?://[^/]*@|\?")
_WILDCARD_IN_URL = re.compile(r"\*|://.*/.*\[")  # which fsspec would expand when it deletes
_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL. It holds no credentials: each process finds its own."""

    address: str

    @classmethod
    def of(cls, path: PathLike) -> "Location":
        if isinstance(path, Location):
            return path
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Expected a path or a URL, not {type(path).__name__}.")
        text = os.fspath(path).removeprefix("file://")
        if not text or "\0" in text:
            raise InputError(f"{text!r} is not a path.")
        if not _URL.match(text):
            return cls(os.path.realpath(os.path.expanduser(text)))
        if _SECRET_IN_URL.search(text):
            raise InputError(
                "A URL with a password or a query would leak into logs. Give credentials in the "
                "environment or in fsspec's configuration."
            )
        if _WILDCARD_IN_URL.search(text):
            raise InputError(f"{text} holds a wildcard. Choose a URL without * or [.")
        if text.startswith("s3://"):
            import_extra("s3fs", "s3")
        return cls(text.rstrip("/"))

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, key: str) -> "Location":
        return Location(f"{self.address}/{key}")

    @property
    def path(self) -> Path | None:
        """The path on disk, or None in an object store."""
        return None if _URL.match(self.address) else Path(self.address)

    def zarr_store(self, read_only: bool = True) -> Store:
        if self.path:
            return LocalStore(self.path, read_only=read_only)
        with self.explaining("open"):
            inside = self._remote()._strip_protocol(self.address)
            return FsspecStore(_SharedConnection(self), read_only=read_only, path=inside)

    def exists(self) -> bool:
        with self.explaining("read"):
            return self.path.exists() if self.path else self._remote().exists(self.address)

    def read(self) -> bytes | None:
        """This file's bytes, or None if there is no such file."""
        with self.explaining("read"):
            try:
                if self.path:
                    return self.path.read_bytes()
                return self._remote().cat_file(self.address)
            except (FileNotFoundError, NotADirectoryError):
                return None

    def write(self, *pieces: Any) -> None:
        """Replace this file with the given buffers, end to end, all at once or not at all."""
        with self.explaining("write"):
            if not self.path:
                self._remote().pipe_file(self.address, b"".join(pieces))
                return
            with _draft_of(self.path, pieces) as draft:
                draft.replace(self.path)

    def create(self, content: bytes) -> bool:
        """Write this file unless it exists. Of several rivals, exactly one gets True."""
        with self.explaining("write"):
            try:
                if not self.path:
                    self._remote().pipe_file(self.address, content, mode="create")
                    return True
                # A folder is renamed into place because not every file system has hard links.
                draft = self.path.parent.with_name(_draft_name())
                try:
                    draft.mkdir(parents=True)
                    (draft / self.path.name).write_bytes(content)
                    draft.rename(self.path.parent)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
            except OSError:
                if self.exists():
                    return False
                raise
        return True

    def names(self) -> list[str]:
        """What this folder holds, less dpmk's drafts; nothing if it is missing."""
        with self.explaining("list"):
            try:
                if self.path:
                    found = os.listdir(self.path)
                else:
                    entries = self._remote().ls(self.address, detail=False)
                    own = self._remote()._strip_protocol(self.address)
                    found = [e.rpartition("/")[2] for e in entries if e.rstrip("/") != own]
            except FileNotFoundError:
                return []
        return sorted(name for name in found if name and not name.startswith(DRAFT_PREFIX))

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        with self.explaining("delete"), contextlib.suppress(FileNotFoundError):
            if not self.path:
                self._remote().rm(self.address, recursive=True)
            elif self.path.is_dir():
                shutil.rmtree(self.path, ignore_errors=True)
            else:
                self.path.unlink()

    @contextlib.contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        """Name this place in any error from a file system, each of which has its own classes."""
        try:
            yield
        except (DpmkError, MemoryError):
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None) or error
            raise StoreError(f"Cannot {action} {self}: {cause}") from error

    def _remote(self) -> Any:
        return fsspec.url_to_fs(self.address, use_listings_cache=False)[0]


class _SharedConnection(AsyncFileSystemWrapper):
    """Lends Zarr the process's one connection. It would open one a thread, and close none."""

    def __init__(self, location: Location) -> None:
        super().__init__(location._remote(), asynchronous=True)
        self._location = location

    def __reduce__(self) -> tuple[Any, ...]:
        return _SharedConnection, (self._location,)  # without credentials from fsspec's settings


def remove_all(places: list[Location]) -> None:
    """An object store answers slowly, but answers many requests at once."""
    if places and not places[0].path:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            list(pool.map(Location.remove, places))
    else:
        for place in places:
            place.remove()


DRAFT_PREFIX = ".dpmk-draft-"


def _draft_name() -> str:
    return DRAFT_PREFIX + uuid.uuid4().hex


@contextlib.contextmanager
def _draft_of(path: Path, pieces: tuple[Any, ...]) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(_draft_name())
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
        yield draft
    finally:
        draft.unlink(missing_ok=True)
