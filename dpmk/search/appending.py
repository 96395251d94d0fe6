"""Which of a store's sets an index holds already, and the columns that describe them together."""

from collections.abc import Callable

import numpy as np

from dpmk.errors import InputError, StoreError
from dpmk.ingest.findings import tidy
from dpmk.pyramid.signatures import capped_sizes
from dpmk.search.metric import are_positions
from dpmk.storage.columns import COLUMNS, as_column
from dpmk.storage.features import FeatureStore
from dpmk.storage.index import Catalogue


def already_holds(
    index: Catalogue, store: FeatureStore, hash_first: Callable[[int], np.ndarray], append: bool
) -> list[int]:
    """The positions in the index of the store's first sets.

    So a store that has grown adds only its new sets, and appending twice adds nothing twice.
    """
    columns, n_common = index.columns, min(len(index), len(store))
    sizes = capped_sizes(store.sizes[:n_common], index.recipe.grids)
    held: list[int] = []
    if append or np.array_equal(sizes, columns["sizes"]):
        hashes = hash_first(n_common)
        for sets, _ in index.parts:
            own = slice(len(held), len(held) + len(sets))
            is_same = np.array_equal(columns["hashes"][sets], hashes[own])
            if is_same and (not append or _same_ids(columns["ids"][sets], store.ids, own)):
                held += sets
    if not append and len(held) < len(index):
        raise StoreError(
            f"{store.location} does not start with the sets of the index {index.root}. Add its "
            "sets with --append, replace the index with --overwrite, or choose another --out."
        )
    return held


def _same_ids(indexed: np.ndarray, ids: np.ndarray, own: slice) -> bool:
    return are_positions(ids) or _as_text(indexed) == _as_text(ids[own])


def _as_text(ids: np.ndarray) -> list[str]:
    return [tidy(set_id) for set_id in ids.tolist()]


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
            columns[name] = _as_one_kind(joined.tolist(), name)
    ids, counts = np.unique(columns["ids"], return_counts=True)
    if counts.max() > 1:
        raise InputError(
            f"{index.root} has the id {ids.tolist()[counts.argmax()]!r} already, and "
            f"{store.location} has it too. Ids must be unique."
        )
    return columns


def _as_one_kind(values: list, name: str) -> np.ndarray:
    column = as_column(values, name)
    if column.dtype.kind != "O":
        return column
    # Numbers that were floats only to make room for NaN must not become "1.0" among text.
    pairs = zip(values, column.tolist(), strict=True)
    return np.array(
        [tidy(v) if text and isinstance(v, float) else text for v, text in pairs], object
    )
