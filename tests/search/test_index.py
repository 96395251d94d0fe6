import pickle
import shutil
import sys

import numpy as np
import pytest

import dpmk
from dpmk.search import exact, hamming
from dpmk.storage.publishing.published import Published
from tests import oracle
from tests.samples import clustered_sets, flip_a_bit, labels_of
from tests.search.samples import KERNEL, best_of, kernel_between

SETS, QUERIES = clustered_sets(700), clustered_sets(70, seed=1)
METHODS = ["exact", "hash"]


def build(folder, sets, kernel=KERNEL, **options):
    store = dpmk.write_store(folder / "sets.zarr", sets, labels=labels_of(len(sets)))
    return dpmk.build_index(store, folder / "index.zarr", kernel, **{"n_bits": 1024, **options})


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return dpmk.open_index(build(tmp_path_factory.mktemp("index"), SETS).location)


@pytest.fixture(scope="module")
def matrix(index):
    return kernel_between(index.grids, QUERIES, SETS)


@pytest.mark.parametrize("n_queries", [1, 70])
@pytest.mark.parametrize("memory", [0, 400_000, None])
def test_exact_search_gives_the_best_of_the_matrix(index, matrix, memory, n_queries, monkeypatch):
    monkeypatch.setattr(exact, "BLOCK_SETS", 512)
    opened = dpmk.open_index(index.location, memory=memory, n_jobs=2)
    for _ in range(2):
        found = opened.search(QUERIES[:n_queries], 7, "exact")
        np.testing.assert_array_equal(found, best_of(matrix[:n_queries], 7))
    assert (found.method, found.candidates, found.recall) == ("exact", 700, 1)


def test_hashing_all_candidates_equals_exact_search_to_the_bit(index, matrix):
    found = index.search(QUERIES, 7, "hash", candidates=700)
    np.testing.assert_array_equal(found, best_of(matrix, 7))


def test_threads_change_nothing(index):
    alone, shared = (dpmk.open_index(index.location, n_jobs=n_jobs) for n_jobs in (1, 3))
    for query in QUERIES[:5]:
        found = [one.search([query], 150, "hash", candidates=150) for one in (alone, shared)]
        np.testing.assert_array_equal(*found)


def test_hashing_few_candidates_finds_most_neighbours_with_exact_scores(index, matrix):
    found = index.search(QUERIES, 10, "hash", candidates=0.1)
    assert (found.method, found.candidates) == ("hash", 70)
    expected = np.take_along_axis(matrix, found.positions, axis=1)
    np.testing.assert_array_equal(found.scores, expected.astype(np.float32))
    recall = np.mean(found.scores >= best_of(matrix, 10)[1][:, -1:])
    assert recall > 0.95
    assert found.recall == pytest.approx(recall, abs=0.08)


@pytest.mark.parametrize(
    "kernel",
    [
        dpmk.PMK(n_shifts=0, n_levels=4, weights=[1, 0.7, 0.7, 0.1]),
        dpmk.DAPMK(n_components=2, n_projections=3, n_levels=1),
    ],
)
def test_reranked_scores_are_the_oracles(tmp_path, kernel):
    sets = [*SETS[:6], np.repeat(SETS[0], 300, axis=0)]
    index = build(tmp_path, sets, kernel)
    found = index.search(sets, 7, "hash")
    expected = oracle.kernel_matrix(index.grids, sets, sets)
    np.testing.assert_allclose(found.scores, np.take_along_axis(expected, found.positions, 1), 1e-6)


@pytest.mark.parametrize(
    "kernel", [dpmk.PMK(max_features=9, standardize=True), dpmk.VocabularyPMK(n_levels=4)]
)
def test_every_kernel_can_be_hashed(tmp_path, kernel):
    index = build(tmp_path, SETS[:100], kernel)
    found = index.search(SETS[:100], 1, "hash", candidates=10)
    assert np.mean(found.scores == 1) > 0.95


def test_an_unnormalised_kernel_is_searched_but_not_hashed(tmp_path):
    index = build(tmp_path, SETS[:40], dpmk.PMK(normalize=False), n_bits=None)
    expected = best_of(kernel_between(index.grids, QUERIES, SETS[:40]), 3)
    np.testing.assert_array_equal(index.search(QUERIES, 3), expected)
    with pytest.raises(dpmk.InputError, match="no hash exists"):
        index.search(QUERIES, 3, "hash")


@pytest.mark.parametrize("method", METHODS)
def test_odd_queries_behave(index, method):
    positions, scores = index.search(QUERIES[:2], 10**6, method)
    assert positions.shape == (2, 700)
    assert sorted(positions[0]) == list(range(700))
    positions, scores = index.search([np.empty((0, 6)), []], 3, method)
    assert positions[:, 0].tolist() == [2, 2]  # the one empty set
    assert scores.tolist() == [[1, 0, 0]] * 2
    assert index.search([], 3, method).positions.shape == (0, 3)


@pytest.mark.parametrize("method", METHODS)
def test_duplicates_are_each_returned_once(tmp_path, method, monkeypatch):
    monkeypatch.setattr(hamming, "FEWEST_SETS_LISTED", 100)
    index = build(tmp_path, [SETS[0]] * 140 + SETS[3:8])
    positions, scores = index.search([SETS[0], SETS[4]], 20, method)
    assert len(set(positions[0])) == 20
    assert (scores[0] == 1).all()
    assert positions[1, 0] == 141


def test_the_inverted_file_scans_only_the_near_lists():
    rng = np.random.default_rng(0)
    bits = rng.random((50, 256))[np.arange(5000) % 50] + rng.normal(size=(5000, 256)) * 0.2 > 0.5
    codes = np.packbits(bits, axis=1)
    filing = hamming.file_codes(codes[:4500], {})
    lists = np.append(filing["lists"], [hamming.NO_LIST] * 500)
    grown = hamming.file_codes(codes, filing | {"lists": lists})
    assert grown["centres"] is filing["centres"]
    statistics = hamming.load_faiss().cvar.indexIVF_stats
    statistics.reset()
    found = hamming.InvertedFile(codes, **grown).nearest(codes[4999], 20, 200)
    assert 4999 in found
    assert (found % 50 == 49).all()
    assert 200 <= statistics.ndis < 500


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([np.ones((3, 5))],), {}, "dimension 5"),
        (([np.full((3, 6), np.nan)],), {}, "NaN"),
        ((np.ones((3, 6)),), {}, "in a list"),
        ((QUERIES, 0), {}, "neighbours"),
        ((QUERIES, 3, "fast"), {}, "method"),
        ((QUERIES, 3, "hash"), {"candidates": -1}, "candidates"),
    ],
)
def test_bad_queries_are_refused(index, arguments, options, message):
    with pytest.raises(dpmk.InputError, match=message):
        index.search(*arguments, **options)


def test_hashing_reads_only_its_candidates_partitions(index, tmp_path):
    path = shutil.copytree(index.location.path, tmp_path / "index")
    shutil.rmtree(path / Published.find(index.location).manifest["signatures/1"]["path"])
    found = dpmk.open_index(path).search(SETS[:2], 1, "hash", candidates=1)
    assert found.positions.tolist() == [[0], [1]]


def test_hashing_needs_no_memory_for_signatures(index, matrix, monkeypatch):
    monkeypatch.setattr("dpmk.search.hashed._MOST_CANDIDATES_HELD", 1400)  # two batches
    found = dpmk.open_index(index.location, memory=0).search(QUERIES[:3], 7, "hash", candidates=700)
    np.testing.assert_array_equal(found, best_of(matrix[:3], 7))


def test_a_pickled_index_searches_alike(index):
    copy = pickle.loads(pickle.dumps(index))
    np.testing.assert_array_equal(copy.search(QUERIES[:3]), index.search(QUERIES[:3]))


@pytest.mark.parametrize("member", ["signatures/*", "parts/*-codes"])
def test_damage_is_found_and_overwriting_mends_it(tmp_path, member):
    index = build(tmp_path, SETS[:50])
    assert dpmk.verify(index.location) == []
    flip_a_bit(next(tmp_path.glob(f"index.zarr/{member}/c/0")))
    assert len(dpmk.verify(index.location)) == 1
    with pytest.raises(dpmk.DamagedError, match="`overwrite"):
        index.search(QUERIES, 3, "exact" if "signatures" in member else "hash")
    dpmk.build_index(tmp_path / "sets.zarr", index.location, KERNEL, n_bits=1024, overwrite=True)
    assert dpmk.verify(index.location) == []


def test_without_faiss_search_is_exact_and_a_later_run_adds_hashing(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "faiss", None)
        index = build(tmp_path, SETS[:150])
        assert index.calibration is None
        assert index.search(QUERIES).method == "exact"
        with pytest.raises(dpmk.DpmkError, match="'hashing' extra"):
            index.search(QUERIES, method="hash")
    assert dpmk.build_index(tmp_path / "sets.zarr", index.location).calibration


def test_an_index_in_an_object_store_is_searched(tmp_path, s3):
    store = dpmk.write_store(tmp_path / "sets.zarr", SETS[:8])
    dpmk.build_index(store, f"{s3}/index.zarr", KERNEL, n_bits=256)
    index = dpmk.open_index(f"{s3}/index.zarr")
    np.testing.assert_array_equal(*(index.search(QUERIES[:2], 3, method) for method in METHODS))
