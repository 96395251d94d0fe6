"""Reading a store as its header describes it. A reader never writes, and never mixes versions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from dpmk.errors import ChangedError, DamagedError, StoreError
from dpmk.storage.files.arrays import METADATA, open_array
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.publishing import entries, format1
from dpmk.storage.publishing.entries import Entry
from dpmk.storage.publishing.header import DRAFTS, STORE_KINDS, Header, a_store, read_header

Opened = TypeVar("Opened")
_ATTEMPTS = 3


class Published:
    """One version of a store: its header, and the members that the header's manifest lists.

    The `generation` changes whenever the content does. The `lineage` stays for as long as the
    store only grows, so a reader of an earlier generation can go on.
    """

    def __init__(self, root: Location, stored: Header) -> None:
        self.root, self._stored = root, stored
        self.header = format1.upgrade(root, stored) if stored.get("format") == 1 else stored
        self.kind: str = self.header["kind"]
        self.is_finished = self.header["finished"] is not None
        self.manifest: dict[str, Entry] = self.header.get("manifest", {})

    @classmethod
    def find(cls, root: Location) -> "Published | None":
        return None if (stored := read_header(root)) is None else cls(root, stored)

    @classmethod
    def open(cls, root: Location, *kinds: str) -> "Published":
        """A finished store of one of these kinds."""
        published = cls.find(root)
        if published is None and not root.exists():
            raise StoreError(f"There is nothing at {root}.")
        if published is None or published.kind not in kinds:
            found = a_store(published.kind) if published else "something else"
            raise StoreError(f"Expected {a_store(*kinds)} at {root}, but found {found}.")
        if not published.is_finished:
            raise StoreError(f"{root} is unfinished. {STORE_KINDS[published.kind].to_finish}")
        return published

    def latest(self) -> "Published":
        """The store as it is now, which must still hold all that this version did."""
        if (stored := read_header(self.root)) == self._stored:
            return self
        now = Published(self.root, stored) if stored else None
        if not now or now.header.get("lineage", "none") != self.header.get("lineage"):
            raise ChangedError.of(self.root)
        return now

    @contextmanager
    def reading(self) -> Iterator[None]:
        """What seems to be damage is none if a writer has been at work since."""
        try:
            yield
        except DamagedError as error:
            if read_header(self.root) != self._stored:
                raise ChangedError.of(self.root) from None
            cure = STORE_KINDS[self.kind].to_mend
            raise DamagedError(f"{str(error).removesuffix(f' {cure}')} {cure}") from error

    def place(self, name: str) -> Location:
        """Just after a commit, an array may not have moved out of its draft yet."""
        if draft := self.header.get("settling", {}).get("draft"):
            waiting = self.root / f"{DRAFTS}/{draft}/{name}"
            if (waiting / METADATA).exists():
                return waiting
        return self.root / self.manifest.get(name, {}).get("path", name)

    def names(self, group: str) -> list[str]:
        return [name for name in self.manifest if name.startswith(f"{group}/")]

    def read(self, name: str) -> Any:
        """A small array, a blob's bytes or grids. A large array is only opened."""
        entry = self.manifest[name]
        with self.reading():
            if "bytes" in entry:
                return entries.read_blob(self.root, entry)
            if "digest" in entry:
                return entries.read_grids(self.root, entry)
            if "checksum" in entry:
                return entries.read_small_array(self.place(name), entry)
            entries.check_layout(self.place(name), entry, array := open_array(self.place(name)))
            return array

    def get(self, name: str) -> Any:
        return self.read(name) if name in self.manifest else None

    def read_group(self, group: str) -> dict[str, Any]:
        return {name.removeprefix(f"{group}/"): self.read(name) for name in self.names(group)}

    def check(self, name: str) -> None:
        """Read a member, with the metadata that only plain Zarr needs."""
        with self.reading():
            content = self.read(name)
            if "bytes" in self.manifest[name]:
                entries.check_blob_metadata(self.place(name), len(content))


def open_published(path: PathLike, build: Callable[[Published], Opened], *kinds: str) -> Opened:
    """What `build` makes of a finished store. It starts again if a commit comes in between."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(ChangedError):
            return build(Published.open(Location.of(path), *kinds))
    return build(Published.open(Location.of(path), *kinds))
