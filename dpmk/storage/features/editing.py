"""A new version of a feature store, with some of its sets in a new order or with new columns."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import zarr

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.errors import StoreError
from dpmk.progress import Progress
from dpmk.pyramid.feature_set import extras_of
from dpmk.storage.features.layouts import PER_FEATURE, open_node
from dpmk.storage.features.origins import runs_of
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.arrays import open_array, read_selection, write_array
from dpmk.storage.files.growing import GrowingArray
from dpmk.storage.publishing.entries import layout_entry
from dpmk.storage.publishing.header import STORE_KINDS
from dpmk.storage.publishing.publication import Publication

_BYTES_AT_ONCE = 2**25


class Edit(NamedTuple):
    order: np.ndarray
    """The position now of each set of the new version."""
    columns: Mapping[str, np.ndarray]
    kept: np.ndarray
    """Which of the sets that readers have seen are still there, if only by their ids."""


def write_edit(
    publication: Publication, store: FeatureStore, edit: Edit, progress: Progress
) -> None:
    """Into a draft. The features are copied, unless they stay as they are."""
    publication.use_own_draft()
    if not edit.kept.all():
        _cut_users_arrays(publication, store, edit.kept)
    arrays = {}

    def extend(name: str, rows: np.ndarray) -> None:
        if name not in arrays:
            place = publication.draft / name
            GrowingArray.create(place, rows.dtype, *rows.shape[1:], is_large=name in PER_FEATURE)
            arrays[name] = GrowingArray(place, publication.ticket.check)
        arrays[name].extend(rows)

    if not np.array_equal(edit.order, np.arange(len(store))):
        n_done = 0
        for start, stop in runs_of(edit.order):
            for block in group_into_blocks((store.n_bytes[start:stop], _BYTES_AT_ONCE)):
                features = store.read(start + block.start, start + block.stop)
                for name, rows in {"features": np.asarray(features), **extras_of(features)}.items():
                    extend(name, rows)
                progress("rewriting", n_done := n_done + block.stop - block.start, len(edit.order))
        extend("offsets", offsets_of(store.sizes[edit.order]))
    for name, column in edit.columns.items():
        extend(name, column)
    for name, array in arrays.items():
        array.flush()
        publication.manifest[name] = layout_entry(open_array(array.location))


def _cut_users_arrays(publication: Publication, store: FeatureStore, kept: np.ndarray) -> None:
    """One that has a row for each set, such as a published split, loses the removed sets' rows."""
    waiting = list(set(store.location.names()) - set(STORE_KINDS["features"].members))
    while waiting:
        node = open_node(store.location / (name := waiting.pop()))
        n_rows = getattr(node, "shape", ())[:1]
        if isinstance(node, zarr.Group):
            waiting += [f"{name}/{member}" for member in node]
        elif n_rows == (len(kept),) and "/" not in name:
            write_array(publication.draft / name, read_selection(node, ...)[kept])
            publication.manifest[name] = layout_entry(open_array(publication.draft / name))
        elif n_rows in ((len(kept),), (store.sizes[: len(kept)].sum(),)):
            raise StoreError(
                f"{store.location} holds {name}, which is not dpmk's and would keep the rows of "
                "removed sets. Move it out of the store first."
            )
