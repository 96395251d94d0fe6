import csv
from itertools import permutations

import numpy as np
import pytest

import dpmk
from dpmk.evaluate.retrieval.precision import score_ranking
from dpmk.evaluate.retrieval.ranking import rank_neighbours
from dpmk.evaluate.retrieval.scoring import evaluate_retrieval
from tests.evaluate.slow_retrieval import precisions_by_sklearn
from tests.evaluate.stores import gram_with_values, noisy_sets, small_kernel


def test_average_precision_is_scikit_learns(gram):
    expected = precisions_by_sklearn(gram.to_numpy(), gram.labels, gram.labels, np.eye(90) == 0)
    found = evaluate_retrieval(gram.location, other_groups=False)
    assert found.average_precision == pytest.approx(expected, abs=1e-12)
    assert found.map == pytest.approx(np.mean(expected), abs=1e-12)
    assert found.per_class["bee"]["map"] == pytest.approx(np.mean(expected[1::3]))
    assert found.precision.mean() == pytest.approx(found.map, abs=0.01)
    assert (found.recall[0], found.recall[-1]) == pytest.approx((0.01, 1))


def test_a_rectangular_result_leaves_no_column_out(rectangle):
    labels, everything = (rectangle.labels, rectangle.column_labels), np.ones((40, 90), bool)
    expected = precisions_by_sklearn(rectangle.to_numpy(), *labels, everything)
    assert evaluate_retrieval(rectangle).average_precision == pytest.approx(expected)


def test_a_querys_own_group_is_left_out(gram):
    allowed = gram.groups[:, None] != gram.groups
    expected = precisions_by_sklearn(gram.to_numpy(), gram.labels, gram.labels, allowed)
    assert evaluate_retrieval(gram).average_precision == pytest.approx(expected)


def test_copies_in_another_order_and_dtype_are_left_out_like_a_group(tmp_path):
    sets, labels = noisy_sets(24)[3:], np.arange(42) % 3
    copies = [features[::-1].astype(np.float32) for features in sets]
    for name, content in {"sets": sets, "copies": copies, "both": sets + copies}.items():
        dpmk.write_store(tmp_path / name, content, labels=labels[: len(content)])
    square = dpmk.compute_gram(tmp_path / "both", kernel=small_kernel())
    reference = dpmk.compute_gram(tmp_path / "sets", kernel=small_kernel())
    for result in (square, dpmk.compute_gram(tmp_path / "copies", against=reference)):
        allowed = np.arange(len(result))[:, None] % 21 != np.arange(len(result)) % 21
        expected = precisions_by_sklearn(result.to_numpy(), result.labels, result.labels, allowed)
        found = evaluate_retrieval(result)
        assert found.average_precision == pytest.approx(expected)
        assert (found.n_groups, found.per_group) == (21, None)
        assert evaluate_retrieval(result, other_groups=False).precision_at[1] == 1


def test_each_group_has_its_scores(gram):
    found = evaluate_retrieval(gram)
    assert len(found.per_group) == 30
    assert found.per_group["g7"]["n_queries"] == 3
    assert found.per_group["g7"]["map"] == pytest.approx(found.average_precision[7::30].mean())


def test_classes_of_one_group_are_refused_with_the_cure(gram):
    with pytest.raises(dpmk.InputError, match="`other_groups=False`"):
        evaluate_retrieval(gram, gram.groups)
    assert evaluate_retrieval(gram, gram.groups, other_groups=False).n_queries == 90


def test_lists_that_the_own_group_fills_are_counted(tmp_path, notes):
    sizes = [4, 4, 2, 2, 1, 1, 1, 1]
    sets = [one for one, size in zip(noisy_sets(11)[3:], sizes, strict=True) for _ in range(size)]
    dpmk.write_store(tmp_path / "s", sets, labels=np.repeat([0, 1] * 4, sizes))
    lists = dpmk.compute_neighbours(tmp_path / "s", kernel=small_kernel(), k=3)
    found = evaluate_retrieval(lists)
    assert (found.n_empty_lists, found.n_short_lists, found.n_queries) == (8, 4, 8)
    assert "4 queries have fewer than 3" in notes.text
    with pytest.raises(dpmk.InputError, match="Keep more neighbours"):
        evaluate_retrieval(lists, [0] * 8 + [None] * 8)


def test_unlabelled_and_lone_sets_are_left_out_and_counted(gram):
    labels = np.arange(90.0) % 3 - 1  # -1 is a class
    labels[:10], labels[10] = np.nan, 7
    matrix, rest = gram.to_numpy()[11:, 10:], labels[10:]
    expected = precisions_by_sklearn(matrix, rest[1:], rest, np.eye(80)[1:] == 0)
    found = evaluate_retrieval(gram, labels, other_groups=False)
    assert (found.n_queries, found.n_unlabelled, found.n_alone) == (79, 10, 1)
    assert found.map == pytest.approx(np.mean(expected))
    assert list(found.per_class) == [-1, 0, 1]


def test_heavy_ties_score_as_in_scikit_learn(tmp_path):
    values, labels = np.random.default_rng(0).integers(3, size=(30, 30)), np.arange(30) // 10
    expected = precisions_by_sklearn(values, labels, labels, np.eye(30) == 0)
    found = evaluate_retrieval(gram_with_values(tmp_path, values, labels))
    assert found.average_precision == pytest.approx(expected)


def test_precision_at_k_is_the_mean_over_all_orders_of_tied_sets():
    scores, hits = np.array([3.0, 2, 2, 2, 1, 1]), np.array([0, 1, 1, 0, 1, 0], bool)
    ks = np.arange(1, 7)
    orders = [sorted(order, key=lambda i: -scores[i]) for order in permutations(range(6))]
    expected = (hits[orders].cumsum(axis=1) / ks).mean(axis=0)
    found = score_ranking(np.sort(scores), np.sort(scores[hits]), ks)
    assert found.precision_at == pytest.approx(expected)


def test_equal_sets_sorted_by_class_score_no_better_than_chance(tmp_path):
    dpmk.write_store(tmp_path / "s", [np.ones((3, 2))] * 40, labels=[0] * 30 + [1] * 10)
    chance = (30 * 29 + 10 * 9) / 40 / 39
    whole = evaluate_retrieval(dpmk.compute_gram(tmp_path / "s"), other_groups=False)
    assert [whole.map, *whole.precision_at.values()] == pytest.approx([chance] * 4)
    cut = evaluate_retrieval(dpmk.compute_neighbours(tmp_path / "s", k=5), other_groups=False)
    assert max(cut.map, *cut.precision_at.values()) <= chance


@pytest.mark.parametrize("other_groups", [False, True])
def test_a_top_k_result_with_all_neighbours_scores_as_the_matrix(store, gram, other_groups):
    labels = ["" if i % 7 == 0 else label for i, label in enumerate(store.labels)]
    everyone = dpmk.compute_neighbours(store, kernel=small_kernel(), k=89)
    found, expected = (
        evaluate_retrieval(result, labels, other_groups=other_groups) for result in (everyone, gram)
    )
    assert found.average_precision == pytest.approx(expected.average_precision, nan_ok=True)
    assert found.precision_at == pytest.approx(expected.precision_at)
    assert found.chance["map"] == pytest.approx(expected.chance["map"])
    assert found.baseline["map"] == pytest.approx(expected.baseline["map"])


def test_a_top_k_result_is_scored_to_its_depth(top_five, gram):
    found = evaluate_retrieval(top_five, other_groups=False)
    hits = top_five.labels[top_five.positions] == top_five.labels[:, None]
    expected = (hits * hits.cumsum(axis=1) / np.arange(1, 6)).mean(axis=1)
    untied = (np.diff(top_five.scores) < 0).all(axis=1)
    assert found.average_precision[untied] == pytest.approx(expected[untied])
    assert (found.depth, list(found.precision_at), untied.sum() > 70) == (5, [1, 5], True)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.linspace(0, 1, 90), "not classes"),
        (np.arange(90), "No query has another set"),
        ([""] * 90, "no labels"),
        ([1, 2], "2 labels for 90 sets"),
    ],
)
def test_labels_that_allow_no_evaluation_are_refused(gram, labels, message):
    with pytest.raises(dpmk.InputError, match=message):
        evaluate_retrieval(gram, labels)


def test_neighbours_are_the_same_from_a_matrix_and_from_a_top_k_result(gram, top_five):
    ranking = rank_neighbours(gram, k=5)
    assert np.array_equal(ranking.positions, top_five.positions)
    assert np.array_equal(ranking.scores, top_five.scores)
    for result in (gram, top_five):
        assert np.array_equal(rank_neighbours(result, "s0-40", k=3).ids, ranking.ids[40:41, :3])


def test_there_are_no_more_neighbours_than_other_sets(gram, rectangle):
    assert sorted(rank_neighbours(gram, "s0-0", k=500).positions[0]) == list(range(1, 90))
    assert rank_neighbours(rectangle, k=500).positions.shape == (40, 90)


def test_neighbours_are_exported_with_their_labels(rectangle, tmp_path):
    rank_neighbours(rectangle, k=2).to_csv(tmp_path / "n.csv")
    rows = list(csv.DictReader((tmp_path / "n.csv").read_text().splitlines()))
    scores = rectangle.to_numpy()[39]
    best = scores.argmax()
    assert len(rows) == 80
    assert np.float32(rows[-2].pop("score")) == scores[best]
    expected = "s1-39", "1", f"s0-{best}", rectangle.column_labels[best], "ant"
    assert tuple(rows[-2].values()) == expected


def test_an_unknown_query_gets_a_suggestion(gram):
    with pytest.raises(dpmk.InputError, match="Did you mean 's0-17'"):
        rank_neighbours(gram, "s0_17")
