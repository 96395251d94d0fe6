"""What a feature store holds, in a few numbers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dpmk.blocks import offsets_of
from dpmk.columns import count_values
from dpmk.ingest.options import SIFT
from dpmk.pyramid.sets import name_row
from dpmk.storage.features.store import FeatureStore

WILD_SCALES = 50
_WILD_GAP = 100  # how many times as far out as the other values a fill value lies
_FEW = 0.01  # of a column's values
_MOST_FILL_VALUES = 3
_LEAST_TAME = 5
_SAMPLED_RUNS = 8
_RUN_VALUES = 1 << 17


def summarise(store: FeatureStore) -> dict[str, Any]:
    sizes, classes = store.sizes, count_values(store.labels)
    return {
        "store": str(store.location),
        "n_sets": len(store),
        "n_features": int(sizes.sum()),
        "dimension": store.dimension,
        "dtype": str(store.dtype),
        "n_coordinates": store.n_coordinates,
        "weighted": store.is_weighted,
        "sizes": {
            "min": int(sizes.min()),
            "median": float(np.median(sizes)),
            "max": int(sizes.max()),
        },
        "n_empty": int((sizes == 0).sum()),
        "classes": classes,
        "n_unlabelled": len(store) - sum(classes.values()),
        "n_groups": len(count_values(store.groups)),
        "extraction": store.extraction,
    }


def advice(store: FeatureStore) -> list[str]:
    """What would make a poor Gram. SIFT's columns are scaled on purpose, and get no advice."""
    if (store.extraction or {}).get("method") == SIFT or not store.sizes.any():
        return []
    rows, sample = _sample(store)
    halves = sample.T.astype(float, order="C") / 2  # so that differences cannot overflow
    distances = np.abs(halves - np.quantile(halves, 0.5, axis=1, method="lower", keepdims=True))
    usual = _quantile([_usual_distance(column) for column in distances], 0.5)
    is_wild = np.array([_wild_values(column, usual) for column in distances])
    notes = [_fill_note(store, rows, sample, is_wild)] if is_wild.any() else []
    spreads = [_spread(column[~wild]) for column, wild in zip(distances, is_wild, strict=True)]
    if (narrow := _quantile(spreads, 0.25)) and (ratio := max(spreads) / narrow) >= WILD_SCALES:
        notes.append(
            f"Some columns vary {ratio:,.3g} times as widely as others, and would decide every "
            "match. Consider `kernel='auto'`, which scales them."
        )
    return notes


def _sample(store: FeatureStore) -> tuple[np.ndarray, np.ndarray]:
    """Runs of features from all over the store: their rows in it, and their values."""
    n_rows = max(_RUN_VALUES // store.dimension, 2)
    offsets, rows, runs, last = offsets_of(store.sizes), [], list[np.ndarray](), 0
    for first in np.linspace(0, len(store), _SAMPLED_RUNS, endpoint=False).astype(int).tolist():
        first = max(first, last)
        last = min(int(np.searchsorted(offsets, offsets[first] + n_rows)), len(store))
        size = offsets[last] - offsets[first]
        if size and (not runs or size <= 64 * n_rows):  # one giant is enough
            step = max(size // n_rows, 1)
            rows.append(np.arange(offsets[first], offsets[last], step))
            runs.append(np.asarray(store.read(first, last))[::step].copy())
    return np.concatenate(rows), np.concatenate(runs)


def _quantile(values: ArrayLike, share: float) -> float:
    """Of the values that are not 0, or 0 if there are none."""
    others = np.sort(np.extract(values, values))
    return float(others[int(share * (len(others) - 1))]) if len(others) else 0.0


def _usual_distance(distances: np.ndarray) -> float:
    """How far a column's values lie from its median, if more than a few differ from that.

    Those at the median are left out, since in a sparse or binary column they are nearly all.
    """
    return 0.0 if _are_few(distances > 0) else _quantile(distances, 0.9)


def _spread(distances: np.ndarray) -> float:
    """Like a column's standard deviation, but a few far values have no say."""
    return _usual_distance(distances) * float(np.mean(distances > 0)) ** 0.5


def _are_few(is_chosen: np.ndarray) -> bool:
    return bool(is_chosen.sum() <= max(_FEW * len(is_chosen), 1))


def _wild_values(distances: np.ndarray, usual: float) -> np.ndarray:
    """Which values lie beyond a wide gap, if they are few or are one value again and again."""
    outer = np.sort(distances)[max(len(distances) // 2, _LEAST_TAME - 1) :]
    gaps = np.flatnonzero(outer[1:] / _WILD_GAP > np.maximum(outer[:-1], usual or np.inf))
    for edge in outer[gaps]:
        is_wild = distances > edge
        # If the rest of the column is constant, a common far value is merely its other state.
        is_repeated = edge > 0 and len(np.unique(distances[is_wild])) <= _MOST_FILL_VALUES
        if is_repeated or _are_few(is_wild):
            return is_wild
    return np.zeros(len(distances), bool)


def _fill_note(
    store: FeatureStore, rows: np.ndarray, sample: np.ndarray, is_wild: np.ndarray
) -> str:
    row, column = np.argwhere(is_wild.T)[0].tolist()
    names = (store.extraction or {}).get("columns")
    others = f" A sample holds {count:,} such values." if (count := is_wild.sum()) > 1 else ""
    return (
        f"In {name_row(store, 0, rows[row])}, column {names[column] if names else column!r} holds "
        f"{float(sample[row, column]):.9g}, far from the column's other values. It looks like a "
        f"fill value for missing data: if so, replace it or drop that feature.{others}"
    )
