import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import dpmk
from tests.samples import clustered_sets

SETS = [own for own in clustered_sets(150, most=60) if len(own) > 20]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    classes = [n % 3 for n, own in enumerate(clustered_sets(150, most=60)) if len(own) > 20]
    return dpmk.write_store(tmp_path_factory.mktemp("map") / "s", SETS, labels=classes)


@pytest.mark.parametrize("options", [None, {"k": 10}, {"k": 10, "rerank": "matching"}])
def test_classes_become_clusters_from_a_matrix_or_from_neighbours(store, options):
    result = dpmk.compute_neighbours(store, **options) if options else dpmk.compute_gram(store)
    found = dpmk.map_collection(result)
    assert adjusted_rand_score(store.labels, found.clusters) == 1 and found.kept > 0.4
    assert (np.diff(np.bincount(found.clusters)) <= 0).all()


def test_a_seed_gives_one_map_and_labels_have_no_say(store):
    gram = dpmk.compute_gram(store)
    one, two = (dpmk.map_collection(gram, n_clusters=5, labels=y) for y in (None, range(len(SETS))))
    assert np.array_equal(one.places, two.places) and set(one.clusters) == set(range(5))


@pytest.mark.parametrize("sets", [SETS[:4], [SETS[0]] * 9, [[], *SETS[:6], []]])
def test_few_equal_or_empty_sets_still_get_places(sets, tmp_path):
    found = dpmk.compute_neighbours(dpmk.write_store(tmp_path / "s", sets), rerank="matching")
    assert np.isfinite(dpmk.map_collection(found).places).all()


def test_results_that_give_no_map_are_refused(store, tmp_path):
    against = dpmk.compute_gram(store, tmp_path / "a", against=dpmk.compute_gram(store))
    raw = dpmk.compute_gram(store, tmp_path / "r", dpmk.DAPMK(normalize=False))
    for result, cause in [(against, "two collections"), (raw, "not normalised")]:
        with pytest.raises(dpmk.InputError, match=cause):
            dpmk.map_collection(result)


def test_the_colours_are_labels_clusters_or_a_quantity(store):
    gram = dpmk.compute_gram(store)
    names = np.array(["_a", "$b$", ""])[store.labels]
    found = dpmk.map_collection(gram, labels=names, n_clusters=2)
    for colour_by, shown in {None: ["$b$", "_a", "(none)"], "cluster": ["0", "1"]}.items():
        figure = dpmk.plot_map(found, colour_by=colour_by)
        assert [text.get_text() for text in figure.legends[0].texts] == shown
        assert np.array_equal(figure.axes[0].collections[0].get_offsets(), found.places)
    ages = np.linspace(20, 80, len(SETS))
    dots = dpmk.plot_map(dpmk.map_collection(gram, labels=ages)).axes[0].collections[0]
    assert np.array_equal(dots.get_array(), ages)
