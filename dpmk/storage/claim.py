"""Taking a place for a feature store: one writer at a time, and the old store kept to the last."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import fsspec
import locket

from dpmk.errors import StoreError
from dpmk.storage.arrays import METADATA, write_header
from dpmk.storage.location import DRAFT_PREFIX, Location

_LOCK = f"{DRAFT_PREFIX}lock"


@contextmanager
def sole_writer(root: Location) -> Iterator[None]:
    """Hold the operating system's lock, which ends with the process. Object stores have none."""
    if not root.path:
        yield
        return
    file = root.path / _LOCK
    lock, was_there = locket.lock_file(file, timeout=0), root.exists()
    with root.explaining("write"):
        root.path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except locket.LockError:
            raise StoreError(f"Another job is writing {root}. Wait for it to end.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()
            if not was_there:
                root.path.rmdir()  # only if nothing was written
        lock.release()


def drafts_of(root: Location) -> Location:
    parent, _, name = root.address.rpartition("/")
    return Location(f"{parent}/{DRAFT_PREFIX}of-{name}")


@contextmanager
def replacement_for(root: Location) -> Iterator[Location]:
    """A place beside `root`, whose store takes root's place if the block ends well."""
    drafts = drafts_of(root)
    try:
        yield drafts / "new"
    except BaseException:
        drafts.remove()
        raise
    with root.explaining("replace"):
        if root.path and drafts.path:
            (root.path / _LOCK).rename(drafts.path / "new" / _LOCK)
            root.path.rename(drafts.path / "old")
            (drafts.path / "new").rename(root.path)
        else:
            _copy_objects(drafts / "new", root)
    drafts.remove()


def _copy_objects(source: Location, target: Location) -> None:
    """Object stores cannot rename, so the target is marked unfinished until the header lands."""
    write_header(target, "features", extraction=None, writing={"whole_sets": 0})
    clear(target)
    files, top = fsspec.url_to_fs(source.address, use_listings_cache=False)
    keys = [path[len(top) + 1 :] for path in files.find(top)]
    for key in sorted(keys, key=lambda key: key == METADATA):
        files.cp_file((source / key).address, (target / key).address)


def clear(root: Location) -> None:
    """Delete all of a store but its header."""
    for name in set(root.names()) - {METADATA}:
        (root / name).remove()
