"""A place for a store: a folder on a disk, a zip file, or an fsspec URL."""

import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from dpmk.errors import DpmkError, InputError, StoreError, import_extra
from dpmk.storage.files.zarr_internals import SharedConnection

PathLike: TypeAlias = "str | os.PathLike[str] | Location"

_URL = re.compile(r"[a-zA-Z][\w+.:-]+://")
_SECRET_IN_URL = re.compile(r"://[^/]*:[^@]*@|https?://[^/]*@|\?")
_WILDCARD_IN_URL = re.compile(r"\*|://.*/.*\[")  # which fsspec would expand when it deletes
_REQUESTS_AT_ONCE = 16
_SIGNS_OF_CHANGE = ("mtime", "LastModified", "ETag", "CRC", "created")  # file systems differ
_LITTER = (".DS_Store", "Thumbs.db", "__MACOSX", ".dpmk-draft-")
DRAFT_PREFIX = _LITTER[-1]
ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")

Stamp: TypeAlias = tuple[int, str]
"""A file's size, and something that changes when it is written."""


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
            text = os.path.realpath(os.path.expanduser(text))
            is_archive = text.lower().endswith(".zip") and zipfile.is_zipfile(text)
            return cls._in_archive(text) if is_archive else cls(text)
        if _SECRET_IN_URL.search(text):
            raise InputError(
                "A URL with a password or a query would leak into logs. Give credentials in the "
                "environment or in fsspec's configuration."
            )
        if _WILDCARD_IN_URL.search(text):
            raise InputError(f"{text} holds a wildcard. Choose a URL without * or [.")
        if text.startswith("s3://"):
            import_extra("s3fs", "s3")
        if text.startswith(("http://", "https://")):
            import_extra("aiohttp", "http")
        return cls(text.rstrip("/"))

    @classmethod
    def _in_archive(cls, file: str) -> "Location":
        """Zarr zips a store's contents, but people zip its folder."""
        top = cls(f"zip://::{file}")
        return top / names[0] if len(names := top.names()) == 1 and not top.zarr_mark() else top

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, key: str) -> "Location":
        inner, link, archive = self.address.partition("::")
        if link and inner.startswith("zip://"):
            return Location(f"{inner.removesuffix('/')}/{key}::{archive}")
        return Location(f"{self.address}/{key}")

    def beside(self, ending: str) -> "Location":
        """The default place for what is made from this store."""
        stem = self.address.rpartition("::")[2] if self.address.startswith("zip:") else self.address
        return Location(f"{stem.removesuffix('.zip').removesuffix('.zarr')}.{ending}.zarr")

    def lies_in(self, other: "Location") -> bool:
        if self.path and other.path and self.path.exists() and other.path.exists():
            return self.path.samefile(other.path) or self.path.is_relative_to(other.path)
        return f"{self}{os.sep}".startswith((f"{other}/", f"{other}{os.sep}"))

    @property
    def can_list(self) -> bool:
        """A web server may serve a folder's files and yet deny the folder."""
        return not self.address.startswith(("http://", "https://"))

    @property
    def path(self) -> Path | None:
        """The path on disk, or None in an object store."""
        return None if _URL.match(self.address) else Path(self.address)

    def zarr_store(self, read_only: bool = True) -> Store:
        if self.path:
            return LocalStore(self.path, read_only=read_only)
        with self.explaining("open"):
            connection, inside = SharedConnection(self.remote), self.remote()[1]
            return FsspecStore(connection, read_only=read_only, path=inside)

    def zarr_mark(self) -> "Location | None":
        """The file that makes this a Zarr group or array, if it is one."""
        return next((self / name for name in ZARR_MARKS if (self / name).exists()), None)

    def exists(self) -> bool:
        with self.explaining("read"):
            return self.path.exists() if self.path else self._ask("exists")

    def read(self) -> bytes | None:
        """This file's bytes, or None if there is no such file."""
        with self.explaining("read"), suppress(FileNotFoundError, NotADirectoryError):
            return self.path.read_bytes() if self.path else self._ask("cat_file")
        return None

    def write(self, *pieces: Any) -> None:
        """Replace this file with the given buffers, end to end, all at once or not at all."""
        with self.explaining("write"):
            if not self.path:
                self._ask("pipe_file", b"".join(pieces))
                return
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_name(DRAFT_PREFIX + uuid.uuid4().hex)
            try:
                with draft.open("wb") as file:
                    file.writelines(pieces)
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    def create(self, content: bytes) -> None:
        """Write this file unless it exists. An object store, having no locks, picks one rival."""
        if self.exists():
            return
        if self.path:
            return self.write(content)
        with self.explaining("write"):
            try:
                self._ask("pipe_file", content, mode="create")
            except OSError:
                if not self.exists():
                    raise

    def names(self) -> list[str]:
        """What this folder holds, less drafts and desktop litter; nothing if that is unknown."""
        with self.explaining("list"), suppress(FileNotFoundError):
            if self.path:
                found = os.listdir(self.path)
            else:
                listed = self._ask("ls", detail=False) if self.can_list else []
                entries = {entry.rstrip("/") for entry in listed}
                found = [entry.rpartition("/")[2] for entry in entries - {self.remote()[1]}]
            return sorted(name for name in found if name and not name.startswith(_LITTER))
        return []

    def stamp(self) -> Stamp | None:
        with self.explaining("read"), suppress(FileNotFoundError, NotADirectoryError):
            if not self.path:
                return _stamp_of(self._ask("info"))
            status = self.path.stat()
            return status.st_size, str(status.st_mtime_ns)
        return None

    def stamps(self) -> dict[str, Stamp]:
        """Of each file below this folder, by its key. Nothing where folders cannot be listed."""
        with self.explaining("list"):
            files, top = (
                (LocalFileSystem(), str(self.path.resolve())) if self.path else self.remote()
            )
            found = files.find(top, detail=True) if self.can_list else {}
        return {name[len(top) :].lstrip("/"): _stamp_of(info) for name, info in found.items()}

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""
        with self.explaining("delete"), suppress(FileNotFoundError):
            if not self.path:
                self._ask("rm", recursive=True)
            elif self.path.is_dir() and not self.path.is_symlink():
                shutil.rmtree(self.path, ignore_errors=True)
            else:
                self.path.unlink()

    def move_array(self, target: "Location") -> None:
        """To a free place. An object store copies it, and then moves the metadata."""
        with target.explaining("write"):
            if self.path and target.path:
                target.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.rename(target.path)
                return
            keys = sorted(self.stamps(), key=lambda key: key in ZARR_MARKS)
            _at_once(lambda key: (self / key)._ask("cp_file", (target / key).address), keys[:-1])
            (self / keys[-1])._ask("mv", (target / keys[-1]).address)

    @contextmanager
    def explaining(self, action: str) -> Iterator[None]:
        """Name this place in any error from a file system, each of which has its own classes."""
        try:
            yield
        except (DpmkError, MemoryError):
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None) or str(error) or "it can only be read"
            raise StoreError(f"Cannot {action} {self}: {cause}") from error

    def remote(self) -> tuple[Any, str]:
        """The fsspec file system of a URL, and the path in it."""
        inner, _, file = self.address.partition("::")
        if inner.startswith("zip://") and not _URL.match(file):
            return _archive(file, Location(file).stamp(), os.getpid()), inner.removeprefix("zip://")
        return fsspec.url_to_fs(self.address, use_listings_cache=False)

    def _ask(self, operation: str, *arguments: Any, **options: Any) -> Any:
        files, inside = self.remote()
        return getattr(files, operation)(inside, *arguments, **options)


@lru_cache(maxsize=8)
def _archive(file: str, stamp: Stamp, process: int) -> Any:
    """Opening one reads its whole table of contents, so it is kept until the file changes."""
    return fsspec.filesystem("zip", fo=open(file, "rb"))


def _stamp_of(info: dict[str, Any]) -> Stamp:
    return info["size"], " ".join(str(info[name]) for name in _SIGNS_OF_CHANGE if name in info)


def remove_all(places: list[Location]) -> None:
    _at_once(Location.remove, places)


def _at_once(action: Callable[[Any], Any], items: list[Any]) -> None:
    """An object store answers slowly, but answers many requests at once."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        list(pool.map(action, items))
