"""Taking sets out of a feature store."""

import logging
import os
import uuid
from collections.abc import Iterable
from typing import Any

import numpy as np

from dpmk.columns import COLUMNS, as_column, as_text, is_among
from dpmk.errors import InputError, StoreError
from dpmk.ingest.listing import Listing
from dpmk.progress import ProgressLike, as_progress
from dpmk.storage.features.editing import Edit, write_edit
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.ledger import MEMBER as LEDGER
from dpmk.storage.features.ledger import Ledger
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.arrays import METADATA
from dpmk.storage.files.location import PathLike
from dpmk.storage.publishing.publication import publishing

log = logging.getLogger(__name__)


def remove_sets(
    store: "PathLike | FeatureStore",
    ids: Any = None,
    *,
    groups: Any = None,
    progress: ProgressLike = True,
) -> FeatureStore:
    """Delete the sets that have these ids or are in these groups, and open the store again.

    The store is rewritten, so their values leave its files. The other sets keep their ids. An error
    or a kill changes nothing.
    """
    root, progress = (opened := open_store(store)).location, as_progress(progress)
    choose_sets(opened, ids, groups)
    if not opened.header and not (root / "offsets" / METADATA).exists():
        raise StoreError(
            f"dpmk changes only stores of Zarr v3 with features and offsets, unlike {root}. Copy "
            "it with dpmk.write_store, and remove the sets from the copy."
        )
    with publishing(root, "features", update=True, adopt=not opened.header) as publication:
        opened = open_store(root)  # as it is now that no one else can write
        kept = ~choose_sets(opened, ids, groups)
        present = {name: own for name in COLUMNS if (own := getattr(opened, name)) is not None}
        columns = {name: column[kept] for name, column in present.items()}
        write_edit(publication, opened, Edit(np.flatnonzero(kept), columns, kept), progress)
        extraction = opened.extraction
        if blob := opened.header.get("manifest", {}).get(LEDGER):
            before, left = Ledger.read(root, [blob]), set(map(str, columns["ids"].tolist()))
            publication.manifest[LEDGER] = (ledger := before.only(left)).write(root)
            extraction = ledger.used(extraction)
            _note_sources([path for set_id, path in before.owners().items() if set_id not in left])
        next_id = len(opened) if opened.column("ids") is None else opened.header.get("next_id")
        facts = {} if next_id is None else {"next_id": next_id}
        opened.check_unchanged()
        publication.commit(extraction=extraction, writing=None, lineage=uuid.uuid4().hex, **facts)
    return open_store(root)


def choose_sets(store: FeatureStore, ids: Any, groups: Any) -> np.ndarray:
    """A mask. Each id and each group must name some set, and some set must be left."""
    ids, groups = _listed(ids), _listed(groups)
    if not (ids or groups):
        raise InputError("Give the ids of the sets to remove, or their `groups`.")
    places = {as_text(set_id): place for place, set_id in enumerate(store.ids.tolist())}
    chosen, listing = np.zeros(len(store), bool), Listing.of(store)
    for set_id in map(as_text, ids):
        chosen[places[set_id] if set_id in places else listing.position_of(set_id)] = True
    if groups:
        if store.groups is None:
            raise InputError(f"The sets of {store.location} have no groups. Give their ids.")
        wanted = as_column(groups, "groups")
        for group in wanted[~is_among(wanted, store.groups)].tolist():
            like = store.groups.item(0)
            raise InputError(f"{store.location} has no group {group!r}. Its own are like {like!r}.")
        chosen |= is_among(store.groups, wanted)
    if chosen.all():
        raise InputError(f"That would leave {store.location} with no sets. Delete it instead.")
    return chosen


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    return as_column([given] if is_one else given, "ids").tolist()


def _note_sources(paths: list[str]) -> None:
    if left := [path for path in dict.fromkeys(paths) if os.path.exists(path)]:
        log.warning(
            f"{len(left):,} source file(s), such as {left[0]}, still hold removed sets. Take them "
            "out there too, or the next `sync` or `append` brings them back."
        )
