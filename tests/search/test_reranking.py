import shutil

import numpy as np
import pytest
import zarr

import dpmk
from dpmk.cluster import shortlists
from dpmk.exact import reranking
from tests.exact import slow
from tests.samples import clustered_sets

SETS, QUERIES = clustered_sets(40), clustered_sets(5, seed=1)
MEASURES = pytest.mark.parametrize("measure", ["matching", "maxsim"])


@pytest.fixture
def index(tmp_path):
    store = dpmk.write_store(tmp_path / "data/s.zarr", SETS)
    return dpmk.build_index(store, kernel=dpmk.AutoPMK(2), n_bits=0)


def assert_exact(index, sets=SETS):
    found = index.search(QUERIES, 4, rerank="matching")
    slow.assert_best(found, slow.scores("matching", QUERIES, sets), 4)


@MEASURES
@pytest.mark.parametrize("memory", [0, None])
def test_scores_and_order_are_the_exact_measures(index, measure, memory, monkeypatch):
    if memory == 0:  # so that even one query's candidates come in several blocks
        monkeypatch.setattr(shortlists, "_BYTES_AT_ONCE", 2000)
    index = dpmk.open_index(index.location, memory=memory)
    table = slow.scores(measure, QUERIES, SETS)
    for k in (1, 6, 40):
        slow.assert_best(index.search(QUERIES, k, rerank=measure), table, k)
    few = index.search(QUERIES, 3, rerank=measure, candidates=5)
    assert (few.rerank, few.candidates) == (measure, 5)
    np.testing.assert_allclose(few.scores, np.take_along_axis(table, few.positions, axis=1))


@pytest.mark.parametrize(("measure", "size"), [("matching", 6), ("matching", 200), ("maxsim", 6)])
def test_a_tenth_of_the_sets_hold_the_best_whatever_the_querys_size(measure, size, tmp_path):
    rng = np.random.default_rng(0)
    words = rng.normal(size=(400, 24))

    def text(topic, length):
        values = (
            words[rng.integers(20, size=length) + 20 * topic] + rng.normal(size=(length, 24)) / 4
        )
        return values / np.linalg.norm(values, axis=1, keepdims=True)

    sets = [text(n % 20, rng.integers(10, 80)) for n in range(200)]
    queries = [text(topic, size) for topic in range(8)]
    index = dpmk.build_index(dpmk.write_store(tmp_path / "s", sets), n_bits=0)
    found = index.search(queries, 5, rerank=measure, candidates=0.1)
    slow.assert_best(found, slow.scores(measure, queries, sets), 5)


def test_the_solver_is_called_for_few_candidates(index, monkeypatch):
    calls, solve = [], reranking.match_rows
    monkeypatch.setattr(reranking, "match_rows", lambda *sets: calls.append(1) or solve(*sets))
    index.search(QUERIES[:1], 3, rerank="matching")
    assert 3 <= len(calls) <= 5


@pytest.mark.parametrize("change", ["replaced", "edited", "shortened"])
def test_a_changed_store_is_never_used(index, change, tmp_path):
    path = tmp_path / "data/s.zarr"
    assert_exact(index)
    if change == "edited":
        zarr.open_array(path / "features", mode="r+")[-1] += 1
    else:
        last = [SETS[-1] + 1] * (change == "replaced")
        dpmk.write_store(path, [*SETS[:-1], *last], overwrite=True)
        with pytest.raises(dpmk.StaleError):
            index.search(QUERIES, rerank="maxsim")
    with pytest.raises(dpmk.StoreError, match=r"1 set\(s\).*such as 39.*`features`"):
        stale = dpmk.open_index(index.location, allow_stale=True)
        stale.search(QUERIES, 1, rerank="maxsim", candidates=1)


def test_an_edit_after_the_store_was_opened_is_seen_in_what_is_read(tmp_path):
    store, sets = zarr.open_group(tmp_path / "s"), SETS[3:9]
    store.create_array("features", data=np.vstack(sets), chunks=(8, 6))
    store.create_array("offsets", data=np.cumsum([0, *map(len, sets)]))
    index = dpmk.open_index(dpmk.build_index(tmp_path / "s", n_bits=0).location, memory=0)
    assert_exact(index, sets)
    store["features"][20] += 1
    with pytest.raises(dpmk.StoreError, match="has changed"):
        assert_exact(index, sets)


def test_a_store_that_grew_serves_without_being_read_whole(index, tmp_path, caplog):
    dpmk.write_store(tmp_path / "data/s.zarr", QUERIES, append=True)
    with caplog.at_level("INFO", "dpmk"):
        assert_exact(dpmk.open_index(index.location))
    assert "Checking" not in caplog.text


def test_a_store_that_moved_is_found_or_can_be_named(index, tmp_path):
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    assert_exact(dpmk.open_index(moved / "s.index.zarr"))
    elsewhere = shutil.move(moved / "s.zarr", tmp_path / "other.zarr")
    with pytest.raises(dpmk.StoreError, match=r"no longer at .*data/s\.zarr.*`features`"):
        assert_exact(dpmk.open_index(moved / "s.index.zarr"))
    assert_exact(dpmk.open_index(moved / "s.index.zarr", features=elsewhere))


def test_appended_stores_each_give_their_own_features(index, tmp_path):
    more = [own.astype(np.float64) for own in clustered_sets(12, seed=2)]
    dpmk.build_index(dpmk.write_store(tmp_path / "b", more[:8]), index.location, append=True)
    dpmk.write_store(tmp_path / "b", more[8:], append=True)
    assert_exact(dpmk.build_index(tmp_path / "b", index.location, append=True), SETS + more)


def test_maxsim_warns_of_features_of_unlike_lengths(tmp_path, caplog):
    sets = [np.random.default_rng(n).normal(size=(30, 2)) for n in range(9)]
    index = dpmk.build_index(dpmk.write_store(tmp_path / "s", sets), n_bits=0)
    index.search(sets, 2, rerank="maxsim", candidates=3)
    assert "Scale each to length 1" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"rerank": "best"}, "matching or maxsim"), ({"rerank": "maxsim", "method": "hash"}, "scan")],
)
def test_bad_options_are_refused(index, options, cause):
    with pytest.raises(dpmk.InputError, match=cause):
        index.search(QUERIES, **options)
