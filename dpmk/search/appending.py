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
) -> range | None:
    """The positions of the store's first sets in the index, or None if it is another store.

    So a store that has grown adds only its new sets, and appending twice adds nothing twice.
    """
    columns, n_common = index.columns, min(len(index), len(store))
    sizes = capped_sizes(store.sizes, index.recipe.grids)
    if append or np.array_equal(sizes[:n_common], columns["sizes"][:n_common]):
        hashes = hash_first(n_common)
        starts = np.flatnonzero(columns["hashes"] == hashes[0]).tolist()
        for start in sorted(set(starts) & set(index.edges.tolist())):
            held = range(start, min(start + len(store), len(index)))
            is_same = np.array_equal(columns["hashes"][held], hashes[: len(held)])
            fits = _same_ids(columns["ids"][held], store.ids) if append else len(held) == len(index)
            if is_same and fits:
                return held
    if not append:
        raise StoreError(
            f"{store.location} does not start with the sets of the index {index.root}. Add its "
            "sets with --append, replace the index with --overwrite, or choose another --out."
        )
    return None


def _same_ids(indexed: np.ndarray, own: np.ndarray) -> bool:
    return are_positions(own) or _as_text(indexed) == _as_text(own[: len(indexed)])


def _as_text(ids: np.ndarray) -> list[str]:
    return [tidy(set_id) for set_id in ids.tolist()]


def joined_columns(
    index: Catalogue | None, store: FeatureStore, held: range | None
) -> dict[str, np.ndarray]:
    """Ids, labels and groups. The store has the last word on the sets that it shares."""
    own = {name: getattr(store, name) for name in COLUMNS}
    if index is None:
        return {name: values for name, values in own.items() if values is not None}
    held = held or range(len(index), len(index))
    if are_positions(store.ids):
        own["ids"] = store.ids + held.start
    columns = {}
    for name, values in own.items():
        if values is not None or name in index.columns:
            old = index.columns[name].tolist() if name in index.columns else [None] * len(index)
            new = [None] * len(store) if values is None else values.tolist()
            columns[name] = _as_one_kind(old[: held.start] + new + old[held.stop :], name)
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
