"""Writing a store, so that a kill at any moment leaves either the old version or the new one.

1. The writer claims the place, with a header that says it is unfinished if it is new.
2. It writes the members. Arrays that would take an older one's place go to a draft in the store.
3. It commits, by writing a header whose manifest lists them.
4. The store *settles*: the draft's arrays move into place, and what is not listed is deleted.
   Readers look in the draft meanwhile, and the next writer finishes what a killed one left.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from dpmk.errors import DamagedError, DpmkError, InputError, StoreError
from dpmk.pyramid.grids.base import Grids
from dpmk.storage.files.arrays import METADATA, digest_of, group_metadata, write_array, write_group
from dpmk.storage.files.location import Location, remove_all
from dpmk.storage.publishing import entries
from dpmk.storage.publishing.entries import Entry
from dpmk.storage.publishing.header import (
    DRAFTS,
    STORE_KINDS,
    Header,
    a_store,
    header_metadata,
    kind_of,
    read_header,
    write_header,
)
from dpmk.storage.publishing.lock import Ticket, locked
from dpmk.storage.publishing.published import Published


class Publication:
    """A new version in the making. `earlier` is the finished one, if it can be read."""

    def __init__(
        self, ticket: Ticket, kind: str, earlier: Published | None, overwrite: bool
    ) -> None:
        self.root, self.kind, self.ticket = ticket.root, kind, ticket
        self.header: Header = earlier.header if earlier else {}
        self.earlier = earlier if earlier and earlier.is_finished else None
        self.manifest: dict[str, Entry] = {}
        self.has_checkpoint = False
        """Whether an error must leave what was written, for a later run to go on from."""
        self.is_first = self.header.get("finished", True) is None
        self._draft = "" if self.is_first else ticket.name
        self._replaced = set(STORE_KINDS[kind].members)
        if self.earlier and not overwrite:  # what the user has added to it stays
            own = {path.partition("/")[0] for path in _paths_of(self.earlier.manifest)}
            self._replaced &= {*own, "plans", "progress"}

    @property
    def draft(self) -> Location:
        """Where arrays are written. A first version has nothing to keep out of the way of."""
        return self.root / f"{DRAFTS}/{self._draft}" if self._draft else self.root

    def use_draft(self, name: str) -> None:
        """Go on in the draft of this name, or with "" in place, and drop killed writers' drafts."""
        self._draft = "" if self.is_first else name
        others = set((self.root / DRAFTS).names()) - {name}
        remove_all([self.root / f"{DRAFTS}/{other}" for other in others])

    def use_own_draft(self) -> None:
        """For arrays that are made from those in place, even in a first version."""
        self.is_first = False
        self.use_draft(self.ticket.name)

    def write(self, name: str, values: np.ndarray | None, dimensions: Any = None) -> None:
        """Add a small array, unless it is None."""
        if values is not None:
            write_array(self.draft / name, values, dimensions)
            self.manifest[name] = entries.array_entry(values)

    def write_group(self, group: str, arrays: Mapping[str, np.ndarray | None]) -> None:
        for name, values in arrays.items():
            self.write(f"{group}/{name}", values)

    def write_grids(self, grids: Grids) -> None:
        self.manifest["grids"] = entries.write_grids(self.root, grids)

    def add_blobs(self, group: str, blobs: Iterable[Entry]) -> None:
        """List blobs that lie in the store already, after any that the group has."""
        first = sum(name.startswith(f"{group}/") for name in self.manifest)
        self.manifest |= {f"{group}/{number}": blob for number, blob in enumerate(blobs, first)}

    def preview(self) -> Published:
        """The blobs so far, as readers will see them."""
        header = {"kind": self.kind, "finished": None, "manifest": self.manifest}
        return Published(self.root, header)

    def note(self, **fields: Any) -> None:
        """Record progress in the header, leaving the published version as it is."""
        self.ticket.check()
        write_header(self.root, self.header | fields)

    def commit(self, **facts: Any) -> None:
        header = {"kind": self.kind, "finished": True, **facts, "manifest": self.manifest}
        header["generation"] = digest_of(header)
        self.ticket.check()
        for group in _groups_of(_paths_of(self.manifest)):
            (self.root / group / METADATA).create(group_metadata())
        settling = {"draft": self._draft, "replaced": sorted(self._replaced)}
        write_header(self.root, {**header, "settling": settling})
        settle(self.ticket)


@contextmanager
def publishing(
    root: Location,
    *kinds: str,
    overwrite: bool = False,
    update: bool = False,
    job: str = "",
    adopt: bool = False,
) -> Iterator[Publication]:
    """Claim a place for a store of the first kind. The block must end with a commit.

    A finished store may be replaced with `overwrite`, or built on with `update`. A `job` names
    work that a later run can resume. Otherwise an error undoes all that was written. With `adopt`,
    the place holds a Zarr group that dpmk did not write, and which the commit makes its own.
    """

    def check() -> Published | None:
        return None if adopt else check_place(root, *kinds, overwrite=overwrite, update=update)

    check()  # before we leave a lock there
    with locked(ticket := Ticket(root, job)):
        is_new = not (root / METADATA).exists()
        (root / METADATA).create(header_metadata(root, {"kind": kinds[0], "finished": None}))
        check()  # a rival may have been first
        publication = None
        try:
            ticket.hand_in()
            with suppress(DamagedError):
                settle(ticket)
            publication = Publication(ticket, kinds[0], check(), overwrite)
            if not job:
                publication.use_draft(ticket.name)
            yield publication
        except BaseException as error:
            with suppress(DpmkError):  # the first error is the one to report
                if publication and ticket.is_current():
                    _abandon(publication, error, is_new)
            raise
        finally:
            with suppress(DpmkError):
                if ticket.is_current():
                    ticket.file.remove()


def _abandon(publication: Publication, error: BaseException, is_new: bool) -> None:
    root = publication.root
    can_resume = publication.ticket.job and not isinstance(error, InputError)
    with suppress(DamagedError):
        settle(publication.ticket)  # the error may have come after the commit
        is_new = is_new and (read_header(root) or {}).get("finished") is None
    if publication.has_checkpoint or (can_resume and len(root.names()) > 1):
        return
    (root / DRAFTS).remove()
    if is_new and isinstance(error, Exception):  # after Ctrl-C, Zarr's thread may still be writing
        _sweep(root, STORE_KINDS[publication.kind].members, set())
        (root / METADATA).remove()


def check_place(
    root: Location,
    *kinds: str,
    overwrite: bool = False,
    update: bool = False,
    inputs: Iterable[Location] = (),
) -> Published | None:
    """What is there, if it can be read. Refuses a place that `publishing` may not take."""
    parents = [Location(str(folder)) for folder in root.path.parents] if root.path else []
    for store in (*inputs, *(folder for folder in parents if kind_of(folder))):
        if root.lies_in(store):
            raise StoreError(f"{root} would lie in another store, {store}. Choose another path.")
    if not root.can_list or (root.path and root.path.is_file()):
        raise StoreError(f"{root} is no folder that dpmk can write. Choose another path.")
    if not (names := set(root.names())):
        return None
    if (kind := kind_of(root)) is None or kind not in kinds:
        found = a_store(kind) if kind else "files that dpmk did not write"
        raise StoreError(f"{root} holds {found}, so it is left alone. Choose another path.")
    if overwrite and (foreign := sorted(names - {METADATA, DRAFTS, *STORE_KINDS[kind].members})):
        raise StoreError(
            f"{root} holds {foreign[0]}, which dpmk did not write. Move it or choose another path."
        )
    try:
        published = Published.find(root)
    except DamagedError:
        if overwrite:
            return None
        raise
    if published and published.is_finished and not (overwrite or update):
        cure = "Add to it with `append=True`, or replace" if kind == "features" else "Replace"
        raise StoreError(f"{root} holds {a_store(kind)}. {cure} it with `overwrite=True`.")
    return published


def settle(ticket: Ticket) -> None:
    """Make the files agree with a header that was just committed. It is safe to do twice.

    In an object store it may take long, and a writer that takes over meanwhile does the rest.
    """
    root = ticket.root
    if "settling" not in (header := read_header(root) or {}):
        return
    published = Published(root, header)
    homes = {name: root / entry.get("path", name) for name, entry in published.manifest.items()}
    waiting = [name for name, entry in published.manifest.items() if "path" not in entry]
    waiting = [name for name in waiting if published.place(name) != homes[name]]
    # All old arrays go first, so that plain Zarr never finds them beside new ones.
    links = [homes[name] for name in waiting if os.path.islink(homes[name].address)]
    remove_all(links)  # and not what they point to
    remove_all([homes[name] / METADATA for name in waiting])
    for name in waiting:
        homes[name].remove()
        published.place(name).move_array(homes[name])
        ticket.check()
    replaced = set(header["settling"]["replaced"]) & set(STORE_KINDS[published.kind].members)
    _sweep(root, {*replaced, DRAFTS}, _paths_of(published.manifest))
    ticket.check()
    write_header(root, {name: header[name] for name in header if name != "settling"})


def _sweep(root: Location, members: Iterable[str], kept: set[str]) -> None:
    """Delete these members, but for the kept paths and the groups that lead to them."""
    groups = _groups_of(kept)
    found = [name for name in root.names() if name in members]
    for group in groups:
        write_group(root / group)  # without what an older version kept in it
        found += [f"{group}/{name}" for name in (root / group).names()]
    unused = {path for path in found if not path.endswith(METADATA)} - kept - groups
    remove_all([root / path for path in unused])


def _paths_of(manifest: Mapping[str, Entry]) -> set[str]:
    return {entry.get("path", name) for name, entry in manifest.items()}


def _groups_of(paths: set[str]) -> set[str]:
    return {str(group) for path in paths for group in PurePosixPath(path).parents if group.name}
