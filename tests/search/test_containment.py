import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dpmk
from tests.search.samples import best_of, kernel_between


@pytest.fixture(scope="module")
def pages():
    """Pages of 100 words and notes of 5, from a language of 3,000."""
    rng = np.random.default_rng(0)
    words = rng.normal(size=(3000, 24))
    return [words[rng.integers(3000, size=size)] for size in [100, 5] * 75]


@pytest.fixture(scope="module")
def index(pages, tmp_path_factory):
    return dpmk.build_index(dpmk.write_store(tmp_path_factory.mktemp("pages") / "s.zarr", pages))


@pytest.fixture(scope="module")
def phrases(pages):
    rng = np.random.default_rng(1)
    return [page[:5] + rng.normal(size=(5, 24)) * 0.3 for page in pages[::2]]


def test_a_new_index_finds_the_page_that_holds_a_phrase(index, phrases):
    assert index.grids.parameters.kind == "auto"
    own, found = np.arange(0, 150, 2), index.search(phrases, 1)
    assert np.mean(found.positions[:, 0] == own) > 0.95
    assert np.mean(index.search(phrases, 1, whole=True).positions[:, 0] == own) < 0.3
    assert found.method == "exact" and found.scores.max() <= 1


def test_queries_of_ordinary_size_get_the_kernels_values(index, pages):
    matrix = kernel_between(index.grids, pages[::2], pages)
    assert_array_equal(index.search(pages[::2], 5, "exact"), best_of(matrix, 5))
    assert_array_equal(index.search(pages, 1, "exact").positions[:, 0], np.arange(150))


def test_every_way_to_search_gives_a_pair_the_same_score(index, phrases):
    expected = index.search(phrases, 4)
    streaming = dpmk.open_index(index.location, memory=0)
    assert_array_equal(streaming.search(phrases[:3], 4), [own[:3] for own in expected])
    hashed = index.search(phrases, 4, "hash", candidates=150)
    assert_array_equal(hashed, expected)
    assert hashed.recall is None


def test_two_sets_are_enough(tmp_path):
    rng = np.random.default_rng(0)
    long, short = rng.normal(size=(150, 16)), rng.normal(size=(4, 16))
    index = dpmk.build_index(dpmk.write_store(tmp_path / "s.zarr", [short, long]))
    assert index.search([long[[3, 50, 77, 120]]], 2).positions.tolist() == [[1, 0]]


def test_a_set_that_contains_everything_is_no_ones_best(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    sets = [rng.normal(size=(60, 2)) * 0.5 + label for label in labels]
    everything = rng.uniform(-2, 3, (50_000, 2))
    index = dpmk.build_index(dpmk.write_store(tmp_path / "s.zarr", [*sets, everything]))
    assert 40 not in index.search(sets, 10).positions


def test_a_few_long_documents_do_not_take_over_ordinary_queries(tmp_path):
    rng = np.random.default_rng(0)
    words, topics = rng.normal(size=(600, 16)), rng.dirichlet(np.full(600, 0.3), 12)

    def post(topic):
        return words[rng.choice(600, 60, p=topics[topic])] + rng.normal(size=(60, 16)) * 0.5

    long = [np.vstack([post(topic) for topic in rng.integers(4, 12, 30)]) for _ in range(8)]
    sets = [*(post(n % 4) for n in range(80)), *long]
    index = dpmk.build_index(dpmk.write_store(tmp_path / "s.zarr", sets))
    assert (index.search([post(n % 4) for n in range(20)], 10).positions < 80).all()
    assert index.search([long[3][:60]], 1).positions.tolist() == [[83]]


def test_an_index_that_outgrows_its_trees_gets_new_ones(pages, tmp_path):
    first = dpmk.build_index(dpmk.write_store(tmp_path / "s.zarr", pages[:2]))
    grown = dpmk.build_index(dpmk.write_store(tmp_path / "s.zarr", pages[2:4], append=True))
    assert grown.grids == first.grids
    store = dpmk.write_store(tmp_path / "s.zarr", pages[4:40], append=True)
    grown, fresh = dpmk.build_index(store), dpmk.build_index(store, tmp_path / "fresh")
    assert grown.n_added == 40 and grown.grids == fresh.grids and not dpmk.verify(grown.location)
    assert_array_equal(grown.search(pages[:9], 3), fresh.search(pages[:9], 3))
