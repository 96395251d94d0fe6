"""A set that is too large to bin at once is counted a run at a time."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dpmk
from dpmk.pyramid.sets import as_sets
from dpmk.pyramid.signing import partitions

KERNELS = [
    dpmk.DAPMK(4, 2, standardize=True, pooling=0.5),
    dpmk.PMK(2, max_features=300),
    dpmk.AutoPMK(2, use_positions=True),
]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("at_once", [28, 400])
def test_runs_give_the_same_signatures(kernel, is_weighted, at_once, monkeypatch):
    rng = np.random.default_rng(0)
    sets = as_sets(
        dpmk.FeatureSet(
            rng.normal(size=(m, 3)),
            rng.random((m, 2)),
            rng.integers(4, size=m) if is_weighted else None,
        )
        for m in (0, 7, 900, 0, 3, 150, 0)
    )
    grids = kernel.fit(sets).grids_
    whole = partitions.sign(grids, sets, range(7))
    monkeypatch.setattr(partitions, "most_binned_at_once", lambda _: at_once)
    for found, expected in zip(partitions.sign(grids, sets, range(7)), whole, strict=True):
        assert_array_equal(found, expected)


def test_a_wild_value_in_a_later_run_is_named(monkeypatch):
    features = np.random.default_rng(0).normal(size=(100, 3))
    kernel = dpmk.DAPMK().fit([features])
    monkeypatch.setattr(partitions, "most_binned_at_once", lambda _: 40)
    features[77] = 1e300
    with pytest.raises(dpmk.InputError, match="set 1, row 77 "):
        kernel.transform([features[:5], features])


def test_memory_does_not_grow_by_each_features_keys(monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_BYTES", 2**21)
    features = np.random.default_rng(0).random((300_000, 3), np.float32)
    grids = dpmk.DAPMK().fit([features[:20_000]]).grids_
    tracemalloc.start()
    partitions.sign(grids, as_sets([features]), range(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * len(features)
