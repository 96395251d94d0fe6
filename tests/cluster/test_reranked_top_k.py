import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dpmk
from dpmk.cluster.gram import reranking
from tests.cluster.jobs import MORE_SETS, SETS, TILE, assert_refused
from tests.exact import slow

KERNEL = dpmk.AutoPMK(2)


def without_selves(measure, sets):
    table = slow.scores(measure, sets, sets)
    np.fill_diagonal(table, np.nan)
    return table


@pytest.mark.parametrize("measure", ["matching", "maxsim"])
def test_neighbours_are_the_exact_measures_also_against_another_run(store, measure):
    found = dpmk.compute_neighbours(store, kernel=KERNEL, k=4, rerank=measure, tile_size=TILE)
    assert found.location.path.name == f"features.top4-{measure}.zarr" and found.rerank == measure
    slow.assert_best(found, without_selves(measure, SETS), 4)
    new = dpmk.write_store("new.zarr", MORE_SETS)
    against = dpmk.compute_neighbours(new, against=found, k=3, rerank=measure)
    slow.assert_best(against, slow.scores(measure, MORE_SETS, SETS), 3)
    assert not dpmk.verify(found.location)

    dpmk.write_store(store, SETS[1:], overwrite=True)
    with pytest.raises(dpmk.StoreError, match="is out of date"):
        dpmk.compute_neighbours(new, "again", against=found, k=3, rerank=measure)


@pytest.mark.parametrize("measure", ["matching", "maxsim"])
def test_a_grown_result_equals_a_fresh_one_and_a_search(store, measure):
    options = {"k": 3, "rerank": measure, "candidates": 6}
    grids = dpmk.compute_neighbours(store, "n", KERNEL, tile_size=TILE, **options).grids
    index = dpmk.build_index(store, "i", grids, n_bits=0)
    searched = index.search(MORE_SETS, 3, rerank=measure, candidates=6)
    against = dpmk.compute_neighbours(dpmk.write_store("b", MORE_SETS), against="n", **options)
    assert_array_equal((against.positions, against.scores), searched)
    dpmk.write_store(store, MORE_SETS, append=True)
    grown, fresh = (dpmk.compute_neighbours(store, out, grids, **options) for out in "nf")
    assert_array_equal((grown.positions, grown.scores), (fresh.positions, fresh.scores))


def test_a_stopped_job_reranks_only_what_is_left(store, monkeypatch):
    rows, rerank = [], reranking.rerank

    def counting(measure, queries, task, *others):
        if len(rows) == 20 and is_stopping:
            raise dpmk.ClusterError("stopped")
        rows.extend(shortlist.query for shortlist in task)
        return rerank(measure, queries, task, *others)

    monkeypatch.setattr(reranking, "rerank", counting)
    monkeypatch.setattr(reranking, "_MOST_ROWS_PER_TASK", 10)
    job, is_stopping = (store, "n", KERNEL, dpmk.ClusterSettings(workers=1)), True
    with pytest.raises(dpmk.ClusterError, match="stopped"):
        dpmk.compute_neighbours(*job, k=2, rerank="matching")
    is_stopping = False
    for _ in range(2):
        found = dpmk.compute_neighbours(*job, k=2, rerank="matching")
        assert sorted(rows) == list(range(len(SETS)))
    slow.assert_best(found, without_selves("matching", SETS), 2)
    assert_array_equal(found.to_graph()[0].data[1:], -found.scores[0])


def test_the_command_uses_the_auto_kernel_and_refuses_a_mix(store, cli):
    job = "gram", "--store", store, "--out", "n", "--json"
    assert cli(*job, "--top-k", 2, "--rerank", "matching", "--dry-run").json["seconds"]["reranking"]
    assert cli(*job, "--top-k", 2, "--rerank", "matching").json["candidates"] == len(SETS) - 1
    assert (
        cli("info", "n", "--json").json.items() >= {"kernel": "auto", "rerank": "matching"}.items()
    )
    assert_refused(cli(*job, "--top-k", 2, "--rerank", "maxsim"), "--rerank was matching")
    assert_refused(cli(*job, "--rerank", "matching"), "--top-k")
    assert_refused(cli(*job, "--top-k", 2, "--candidates", 5), "belong to --rerank")
