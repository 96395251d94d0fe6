"""What a feature store holds, in a few numbers."""

from typing import Any

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.columns import count_values
from dpmk.ingest.options import SIFT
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
    is_sift = (store.extraction or {}).get("method") == SIFT
    if is_sift or (ratio := _scale_ratio(store)) < WILD_SCALES:
        return []
    return [
        f"Some columns vary {ratio:,.3g} times as widely as others, and would decide every match. "
        "Consider a kernel with `standardize=True`."
    ]


def _scale_ratio(store: FeatureStore) -> float:
    """How many times more the widest column varies than a narrow one, in a sample of features."""
    n_rows = max(_RUN_VALUES // store.dimension, 2)
    offsets, runs = offsets_of(store.sizes), list[np.ndarray]()
    for first in np.unique(np.linspace(0, len(store) - 1, _SAMPLED_RUNS).astype(int)):
        last = min(np.searchsorted(offsets, offsets[first] + n_rows), len(store))
        if not runs or offsets[last] - offsets[first] <= 64 * n_rows:  # one giant is enough
            rows = store.read(first, last)
            runs.append(rows[:: len(rows) // n_rows + 1].astype(float))
    sample = np.concatenate(runs)
    sample /= np.abs(sample).max(initial=0) or 1  # so that squares cannot overflow
    spreads = sample.std(axis=0)[np.ptp(sample, axis=0) > 0] if len(sample) else []
    narrow = np.quantile(spreads, 0.25, method="lower") if len(spreads) else 0
    return float(np.max(spreads) / narrow) if narrow else 1.0
