import numpy as np
import pytest

import dpmk
from dpmk.evaluate.retrieval import expansion
from tests.evaluate.slow_retrieval import expanded, pooled, precisions_by_sklearn
from tests.evaluate.stores import gram_with_values, noisy_sets, small_kernel, write_noisy_store


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(expansion, "_VALUES_READ_AT_ONCE", 90 * 17)
    monkeypatch.setattr(expansion, "_VALUES_EXPANDED_AT_ONCE", 90 * 37)


@pytest.mark.parametrize("other_groups", [True, False])
@pytest.mark.parametrize("count", [1, 5, 200])
def test_a_query_is_joined_only_by_sets_that_it_may_retrieve(gram, other_groups, count):
    allowed = gram.groups[:, None] != gram.groups if other_groups else np.eye(90) == 0
    expected = expanded(gram.to_numpy(), gram.to_numpy(), allowed, count)
    np.fill_diagonal(expected, -1)
    found = dpmk.rank_neighbours(gram, k=89, expand=count, other_groups=other_groups)
    assert found.scores == pytest.approx(np.take_along_axis(expected, found.positions, 1), abs=1e-6)
    assert (np.diff(found.scores) <= 0).all()


def test_the_kernel_and_pooling_are_scored_with_the_same_expansion(gram, rectangle):
    sets, new = noisy_sets(90), noisy_sets(40, seed=1)
    cases = (
        (gram, sets, gram.groups[:, None] != gram.groups),
        (rectangle, new, np.ones((40, 90), bool)),
    )
    for result, queries, allowed in cases:
        found = dpmk.evaluate_retrieval(result, expand=True)
        for score, matrix, among in [
            (found.map, result.to_numpy(), gram.to_numpy()),
            (found.baseline["map"], pooled(queries, sets), pooled(sets, sets)),
        ]:
            matrix = expanded(matrix, among, allowed, 5)
            expected = precisions_by_sklearn(matrix, result.labels, gram.labels, allowed)
            assert score == pytest.approx(np.mean(expected), abs=1e-5)


def test_which_sets_have_labels_has_no_effect_on_who_joins(gram):
    labels, known = gram.labels.copy(), np.arange(90) % 2 == 0
    labels[~known] = ""
    allowed = gram.groups[:, None] != gram.groups
    matrix = expanded(gram.to_numpy(), gram.to_numpy(), allowed, 5)
    expected = precisions_by_sklearn(matrix[known], labels[known], labels, (allowed & known)[known])
    found = dpmk.evaluate_retrieval(gram, labels, expand=True)
    assert found.average_precision[known] == pytest.approx(expected)


def test_tied_sets_do_not_join_by_their_order(tmp_path):
    gram = gram_with_values(tmp_path, np.eye(30), np.arange(30) // 10)
    assert dpmk.evaluate_retrieval(gram, expand=True).map == pytest.approx(9 / 29)


def test_columns_that_have_grown_since_change_nothing(tmp_path, new_store):
    write_noisy_store(tmp_path / "s", 30)
    gram = dpmk.compute_gram(tmp_path / "s", kernel=small_kernel())
    rectangle = dpmk.compute_gram(new_store, tmp_path / "r", against=gram)
    before = dpmk.evaluate_retrieval(rectangle, expand=True)
    more = {"ids": list("abcde"), "labels": ["ant"] * 5}
    dpmk.write_store(tmp_path / "s", noisy_sets(5, seed=3), **more, append=True)
    assert len(dpmk.compute_gram(tmp_path / "s", kernel=small_kernel())) == 35
    after = dpmk.evaluate_retrieval(rectangle, expand=True)
    assert (after.map, after.baseline) == (before.map, before.baseline)


def test_lists_cannot_be_expanded(top_five, new_store, tmp_path):
    against_lists = dpmk.compute_gram(new_store, tmp_path / "r", against=top_five)
    for result in (top_five, against_lists):
        for function in (dpmk.evaluate_retrieval, dpmk.rank_neighbours):
            with pytest.raises(dpmk.InputError, match=r"Expanding queries needs.*`compute_gram`"):
                function(result, expand=True)
