from dataclasses import replace

import numpy as np
import pytest

import dpmk
from dpmk.search.calibration import Calibration, Job
from tests.search.samples import KERNEL

MEASURED = Calibration(
    candidates=[64, 128, 256],
    recall=[0.9, 0.97, 0.99],
    recall_without_copies=[0.8, 0.92, 0.96],
    seconds=[1e-3, 1.5e-3, 2e-3],
    exact_seconds={"lone": 1e-7, "further": 1e-8, "load": 1e-5},
)
JOB = Job(100_000, 1, 10, 256, n_streamed=0, exact_threads=1, is_only_search=False)


def test_the_default_reaches_the_wanted_recall_by_the_lower_measure():
    assert [MEASURED.default_candidates(k) for k in (1, 10, 20)] == [256, 256, 512]
    assert MEASURED.recall_at(96) == pytest.approx(0.86)


@pytest.mark.parametrize(
    ("change", "hashes"),
    [
        ({}, True),
        ({"n_sets": 10_000}, False),
        ({"n_queries": 500}, False),
        ({"exact_threads": 8}, False),
        ({"n_candidates": 64}, False),
        ({"k": 100}, False),
        ({"n_sets": 10_000, "n_streamed": 10_000}, True),
        ({"n_sets": 10_000, "n_streamed": 10_000, "is_only_search": True}, False),
    ],
)
def test_auto_hashes_only_where_that_is_faster_and_accurate(change, hashes):
    assert MEASURED.favours_hashing(replace(JOB, **change)) is hashes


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
