"""What a notebook user expects of the objects and of the functions' inputs."""

import gc
import inspect
import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import dpmk
from dpmk import progress
from tests.samples import clustered_sets

SETS = [features for features in clustered_sets(31) if len(features)]
LABELS = np.array(["a", "b", "c"])[np.delete(np.arange(31), 2) % 3]
IDS = [f"s{number}" for number in range(30)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("face") / "sets.zarr"
    return dpmk.write_store(path, SETS, IDS, LABELS)


@pytest.fixture(scope="module")
def gram(store):
    return dpmk.compute_gram(store, kernel=dpmk.AutoPMK())


@pytest.mark.parametrize(
    "key",
    [
        *(3, -1, np.s_[:3, :3], np.s_[4, 7], np.s_[::-2, 5], np.s_[..., 2], np.s_[2:2]),
        *([5, 1, 5], ([5, 1], [2, 2]), np.ix_([9, 3], [1, 8, 1]), LABELS == "a", (slice(9), [])),
    ],
)
def test_a_gram_is_indexed_as_its_array_is(gram, key):
    assert_array_equal(gram[key], np.asarray(gram)[key], strict=True)


def test_ids_index_a_store_and_a_gram(store, gram):
    assert_array_equal(store["s4"], SETS[4])
    assert list(map(len, store[["s9", "s1"]])) == [len(SETS[9]), len(SETS[1])]
    assert gram["s4", "s7"] == gram[4, 7]
    assert_array_equal(gram[["s4", "s2"], :3], gram[[4, 2], :3])
    with pytest.raises(dpmk.InputError, match=r"no set 's44'\. Did you mean 's4'"):
        store["s44"]
    for indexed, key in ((store, 1.5), (gram, 30), (gram, (0, 0, 0)), (gram, 0.5)):
        with pytest.raises(dpmk.InputError):
            indexed[key]


def test_a_gram_goes_to_pandas_xarray_and_scikit_learn(gram):
    assert (
        gram.to_pandas().loc["s4", "s7"]
        == gram.to_xarray().sel(row="s4", column="s7")
        == gram[4, 7]
    )
    assert gram.to_xarray()["column_label"].values.tolist() == LABELS.tolist()
    assert cross_val_score(SVC(kernel="precomputed", C=10), gram, LABELS, cv=3).mean() > 0.9
    assert_array_equal(list(gram), gram)


def test_each_result_has_a_table_and_a_headline(store, gram, tmp_path):
    validation, scores = dpmk.cross_validate_svm(gram, refit=True), dpmk.evaluate_retrieval(gram)
    top, index = (
        dpmk.compute_neighbours(store, kernel=gram.grids, k=2),
        dpmk.build_index(store, n_bits=0),
    )
    explained, matching = dpmk.explain(validation.model, store, IDS[:2]), dpmk.match(*SETS[:2])
    best = gram[0, 1:].argmax() + 1
    expected = [
        (validation, 3, "score", validation.accuracy, f"accuracy {validation.accuracy:.3f} ("),
        (scores, 4, "baseline", scores.baseline["map"], f"mAP {scores.map:.3f} ("),
        (validation.predictions, 30, "label", "a", f"accuracy {validation.accuracy:.3f}"),
        (top, 60, "id", IDS[best], "the best 2 of each"),
        (dpmk.rank_neighbours(gram, k=3), 90, "score", gram[0, best], f"is 's{best}'"),
        (index.search(SETS[5:7], k=4), 8, "id", "s5", "is 's5', with 1.000"),
        (
            explained,
            store.sizes[:2].sum(),
            "share",
            explained[0].shares[0],
            "of 's0': predicted 'a'",
        ),
        (matching, min(store.sizes[:2]), "distance", matching.distances[0], "apart on average"),
        (dpmk.map_collection(gram, n_clusters=3), 30, "id", "s0", "in 3 clusters"),
        (store, 30, "size", len(SETS[0]), "30 sets"),
    ]
    for result, n_rows, column, first, words in expected:
        table = result.to_pandas()
        assert (len(table), table[column][0]) == (n_rows, first)
        assert words in repr(result) and len(repr(result)) < 200
    with pytest.raises(dpmk.InputError, match="only neighbours"):
        np.asarray(top)


def test_every_form_of_similarities_gives_the_same_answers(store, gram):
    forms = [gram.location.address, np.asarray(gram), gram.to_pandas(), gram.to_xarray()]
    forms += [gram[:].tolist(), SETS, store, store.location.path]
    scores, ranking = dpmk.evaluate_retrieval(gram), dpmk.rank_neighbours(gram)
    for given in forms:
        assert dpmk.evaluate_retrieval(given, LABELS).map == scores.map
        assert_array_equal(dpmk.rank_neighbours(given).positions, ranking.positions)
    validation = dpmk.cross_validate_svm(gram.to_xarray())
    assert validation.baseline is None and validation.predictions.ids.tolist() == IDS
    assert_array_equal(
        validation.predictions.scores, dpmk.cross_validate_svm(gram).predictions.scores
    )
    assert_array_equal(dpmk.map_collection(gram[:]).places, dpmk.map_collection(SETS).places)
    assert dpmk.plot_matrix(gram[:], labels=LABELS).axes


def test_every_form_of_sets_gives_the_same_answers(store, gram, tmp_path):
    for number, features in enumerate(SETS):
        np.save(tmp_path / f"{number}.npy", features)
    kernel = dpmk.AutoPMK(grids=gram.grids)
    for given in (SETS, store, store.location.address, tmp_path):
        assert_array_equal(kernel.fit_transform(given).astype(np.float32), gram)
        assert dpmk.SetClassifier(kernel=kernel, C=10).fit(given, LABELS).score(given, LABELS) == 1
    assert_array_equal(dpmk.compute_gram(SETS, kernel=kernel), gram)
    first, again = (dpmk.compute_gram(SETS, tmp_path / "g.zarr", kernel) for _ in range(2))
    assert (first.report.tiles_computed, again.report.tiles_computed) == (1, 0)
    found = dpmk.build_index(SETS, tmp_path / "i.zarr").search(SETS[3:4], 1, rerank="matching")
    assert found.positions.tolist() == [[3]]


def test_a_temporary_gram_goes_with_its_last_user():
    ranking = dpmk.rank_neighbours(SETS)
    places = ranking.result.location.path, ranking.result.store_location.path
    assert all(place.exists() for place in places)
    del ranking
    gc.collect()
    assert not any(place.exists() for place in places)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda K: 1 - K, "looks like distances"),
        (lambda K: K[:9], "square matrix"),
        (np.triu, "not symmetric"),
        (lambda K: K * np.nan, "NaN"),
    ],
)
def test_a_matrix_that_is_no_kernel_is_refused(gram, spoil, message):
    with pytest.raises(dpmk.InputError, match=message):
        dpmk.evaluate_retrieval(spoil(gram[:]), LABELS)


def test_a_plain_matrix_gives_no_model_and_no_metric(gram, tmp_path):
    with pytest.raises(dpmk.InputError, match="could not score new sets"):
        dpmk.train_svm(gram[:], LABELS)
    with pytest.raises(dpmk.InputError, match="needs a Gram"):
        dpmk.learn_metric(gram[:], tmp_path / "m", LABELS)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "seconds", "wanted", "is_shown"),
    [
        (Terminal, 0, True, True),
        (Terminal, 60, True, False),
        (Terminal, 0, False, False),
        (io.StringIO, 0, True, False),
    ],
)
def test_only_a_long_call_that_is_watched_shows_a_bar(
    gram, monkeypatch, stream, seconds, wanted, is_shown
):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_BARS", seconds)
    monkeypatch.setattr(sys, "stderr", screen := stream())
    dpmk.cross_validate_svm(gram, C=1, progress=wanted)
    assert ("0/5" in screen.getvalue()) == is_shown


def test_no_option_hides_in_keywords():
    public = [getattr(dpmk, name) for name in dpmk.__all__]
    for function in [
        *filter(inspect.isfunction, public),
        dpmk.Index.search,
        dpmk.Index.read_queries,
    ]:
        kinds = [one.kind for one in inspect.signature(function).parameters.values()]
        assert inspect.Parameter.VAR_KEYWORD not in kinds, function


def test_a_kernel_may_be_named_and_a_rerun_with_another_says_which_to_give(tmp_path):
    store = dpmk.write_store(tmp_path / "store", dpmk.make_slides(6)[0])
    assert dpmk.compute_gram(store, kernel="auto").grids == dpmk.AutoPMK().fit(store).grids_
    with pytest.raises(dpmk.StoreError, match="Go on with it by giving `kernel='auto'`"):
        dpmk.compute_gram(store)


def test_an_id_needs_no_ending_unless_two_files_share_its_name(tmp_path):
    ids = ["a.h5", "b.h5", "b.npz", "c.left"]
    store = dpmk.write_store(tmp_path / "store", np.arange(4.0).reshape(4, 1, 1), ids)
    assert store["a"].item() == 0
    for unclear in "bc":
        with pytest.raises(dpmk.InputError, match="Did you mean"):
            store[unclear]


def test_a_second_list_replaces_no_stored_sets(tmp_path):
    sets, out = dpmk.make_slides(8)[0], tmp_path / "index"
    dpmk.build_index(sets[:4], out)
    index = dpmk.build_index(sets[4:], out, append=True)
    assert index.search(sets, 1, rerank="matching").positions[:, 0].tolist() == list(range(8))
