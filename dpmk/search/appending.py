"""Which of a store's sets an index holds already, and the columns that describe them together."""

from collections.abc import Callable

import numpy as np

from dpmk.columns import COLUMNS, are_positions, as_column, as_text, register_ids
from dpmk.errors import StoreError
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.index import Catalogue


def already_holds(
    index: Catalogue, store: FeatureStore, hash_first: Callable[[int], np.ndarray], append: bool
) -> list[int]:
    """The positions in the index of the store's first sets.

    So a store that has grown adds only its new sets, and appending twice adds nothing twice.
    """
    columns, n_common = index.columns, min(len(index), len(store))
    sizes = index.recipe.grids.capped_sizes(store.sizes[:n_common])
    held: list[int] = []
    if append or np.array_equal(sizes, columns["sizes"]):
        hashes = hash_first(n_common)
        for sets, _ in index.signatures.partitions:
            own = slice(len(held), len(held) + len(sets))
            is_same = np.array_equal(columns["hashes"][sets], hashes[own])
            if is_same and (not append or _same_ids(columns["ids"][sets], store.ids, own)):
                held += sets
    if not append and len(held) < len(index):
        raise StoreError(
            f"{store.location} does not start with the sets of the index {index.published.root}. "
            "Add its sets with `append=True`, replace the index with `overwrite=True`, or choose "
            "another `out`."
        )
    return held


def _same_ids(indexed: np.ndarray, ids: np.ndarray, own: slice) -> bool:
    return are_positions(ids) or list(map(as_text, indexed)) == list(map(as_text, ids[own]))


def joined_columns(
    index: Catalogue | None, store: FeatureStore, held: list[int]
) -> dict[str, np.ndarray]:
    """Ids, labels and groups. The store has the last word on the sets that it shares."""
    own = {name: getattr(store, name) for name in COLUMNS}
    if index is None:
        return {name: values for name, values in own.items() if values is not None}
    n_added = len(store) - len(held)
    positions = np.array([*held, *range(len(index), len(index) + n_added)])
    if are_positions(store.ids):
        own["ids"] = positions
    columns = {}
    for name, values in own.items():
        if values is not None or name in index.columns:
            joined = np.full(len(index) + n_added, None)
            joined[: len(index)] = index.columns.get(name)
            joined[positions] = values
            columns[name] = as_column(joined, name)
    register_ids(columns["ids"].tolist(), {}, f"{index.published.root} and {store.location}")
    return columns
