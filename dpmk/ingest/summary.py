"""What a feature store holds, in a few numbers."""

from typing import Any

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.columns import count_values
from dpmk.ingest.options import ENCODER, SIFT
from dpmk.pyramid.grids.scaling import usual_distances, wild_values
from dpmk.pyramid.sets import name_row
from dpmk.storage.features.store import FeatureStore

WILD_SCALES = 50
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
    if (store.extraction or {}).get("method") in (SIFT, ENCODER) or not store.sizes.any():
        return []
    rows, sample = _sample(store)
    halves = sample.astype(float) / 2  # so that differences cannot overflow
    is_wild = wild_values(halves)
    notes = [_fill_note(store, rows, sample, is_wild)] if is_wild.any() else []
    distances = np.abs(halves - np.quantile(halves, 0.5, axis=0, method="lower")) * ~is_wild
    # Like each column's standard deviation, but a few far values have no say.
    spreads = usual_distances(distances, 0.9) * np.mean(distances > 0, axis=0) ** 0.5
    spreads = spreads[spreads > 0].tolist() or [1.0]
    if (ratio := max(spreads) / sorted(spreads)[(len(spreads) - 1) // 4]) >= WILD_SCALES:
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


def _fill_note(
    store: FeatureStore, rows: np.ndarray, sample: np.ndarray, is_wild: np.ndarray
) -> str:
    row, column = np.argwhere(is_wild)[0].tolist()
    names = (store.extraction or {}).get("columns")
    others = f" A sample holds {count:,} such values." if (count := is_wild.sum()) > 1 else ""
    return (
        f"In {name_row(store, 0, rows[row])}, column {names[column] if names else column!r} holds "
        f"{float(sample[row, column]):.9g}, far from the column's other values. It looks like a "
        f"fill value for missing data: if so, replace it or drop that feature.{others}"
    )
