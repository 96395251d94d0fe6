import numpy as np
import pytest

import dpmk
from dpmk.search.calibration import Calibration
from tests.samples import clustered_sets
from tests.search.samples import KERNEL

MEASURED = Calibration(
    candidates=[64, 128, 256],
    recall=[0.9, 0.97, 0.99],
    recall_without_copies=[0.8, 0.92, 0.96],
)


def test_the_default_reaches_the_wanted_recall_by_the_lower_measure():
    assert [MEASURED.default_candidates(k) for k in (1, 10, 20)] == [256, 256, 512]
    assert MEASURED.recall_at(96) == pytest.approx(0.86)


@pytest.mark.parametrize(
    ("n_queries", "candidates", "options", "method"),
    [
        (1, 256, {}, "hash"),
        (1, 400, {}, "exact"),
        (50, 256, {}, "exact"),
        (1, 256, {"n_jobs": 8}, "exact"),
        (1, 64, {}, "exact"),
        (1, 256, {"memory": 0}, "exact"),
    ],
    ids=["lone", "many candidates", "batch", "many cores", "low recall", "nothing kept"],
)
def test_auto_hashes_only_where_that_is_faster_and_accurate(
    path, monkeypatch, n_queries, candidates, options, method
):
    monkeypatch.setattr("dpmk.search.index._SETS_SCANNED_FOR_A_CANDIDATE", 2)
    index = dpmk.open_index(path, **{"n_jobs": 1} | options)
    index.calibration = MEASURED
    assert index.search(clustered_sets(n_queries), candidates=candidates).method == method


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    store = dpmk.write_store(tmp_path_factory.mktemp("auto") / "sets", clustered_sets(600))
    return dpmk.build_index(store, kernel=KERNEL, n_bits=64).location


def test_near_copies_in_the_index_do_not_flatter_its_recall(tmp_path):
    rng = np.random.default_rng(0)
    originals, queries = rng.normal(size=(2, 60, 30, 4))
    sets = np.repeat(originals, 11, axis=0) + rng.normal(size=(660, 30, 4)) * 0.01
    index = dpmk.build_index(dpmk.write_store(tmp_path / "s", sets), kernel=KERNEL, n_bits=512)
    found, truth = (
        index.search(queries, 10, "hash", candidates=32),
        index.search(queries, 10, "exact"),
    )
    recall = np.mean(found.scores >= truth.scores[:, -1:])
    assert index.calibration.recall[2] > 0.99
    assert recall < 0.8
    assert 0.1 < found.recall < recall + 0.05
