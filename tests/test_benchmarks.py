"""The speed benchmark still runs, and its baseline computes the kernel that it is timed on."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dpmk
from benchmarks import baseline
from benchmarks.panel import rivals
from tests.samples import clustered_sets


def test_the_baseline_sums_weighted_intersections():
    sets = [features for features in clustered_sets(60) if len(features)]
    sizes = np.array([len(features) for features in sets])
    keys = baseline.grid_keys(np.concatenate(sets), "dapmk", 2, side=10.0)
    dense, rare = baseline.encode(keys, sizes)
    assert dense.any() and rare.nnz
    matrix = baseline.kernel_rows(dense, (rare, rare.T.tocsr()), sizes, slice(0, len(sets)))

    expected = np.minimum.outer(sizes, sizes) / 32
    owners = np.repeat(np.arange(len(sets)), sizes)
    for pyramid, level in np.ndindex(keys.shape[:2]):
        bins = np.unique(keys[pyramid, level], return_inverse=True)[1]
        counts = np.zeros((len(sets), bins.max() + 1))
        np.add.at(counts, (owners, bins), 1)
        expected += np.minimum(counts[:, None], counts).sum(axis=2) / 2 ** (level + 2)
    assert_allclose(matrix, expected / np.sqrt(np.outer(sizes, sizes)), rtol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="it pins processes to cores")
def test_a_tiny_benchmark_runs(tmp_path, monkeypatch, capsys, request):
    from benchmarks.__main__ import main

    monkeypatch.chdir(request.config.rootpath)
    options = ["--work", str(tmp_path), "--scale", "0.002", "--only", "bags"]
    monkeypatch.setattr(sys, "argv", ["benchmarks", "no-data", "shapes", *options])
    main()
    assert "| bags | 40 | " in capsys.readouterr().out


def test_every_rival_of_the_panel_learns_easy_classes(tmp_path):
    sets = [features for features in clustered_sets(45) if len(features)]
    labels = np.delete(np.arange(45), 2) % 3
    store = dpmk.write_store(tmp_path / "s", sets, labels=labels)
    features = rivals.Features.of(store)
    assert min(rivals.rival_accuracy(store, features, name, 0) for name in rivals.RIVALS) > 0.85
