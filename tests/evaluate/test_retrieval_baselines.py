"""What stands beside a retrieval score: mean pooling, chance and an interval."""

import shutil
from itertools import permutations

import numpy as np
import pytest

import dpmk
from dpmk.evaluate import intervals
from dpmk.evaluate.retrieval import scoring
from dpmk.storage.results.result import Result
from tests.evaluate.slow_retrieval import pooled, precisions_by_sklearn
from tests.evaluate.stores import noisy_sets, small_kernel


def test_pooling_has_the_same_queries_and_candidates(gram):
    labels = np.where(np.arange(90) < 10, "", gram.labels)
    allowed = (gram.groups[:, None] != gram.groups) & (labels != "")
    matrix = pooled(noisy_sets(90), noisy_sets(90))
    expected = precisions_by_sklearn(matrix[10:], labels[10:], labels, allowed[10:])
    assert dpmk.evaluate_retrieval(gram, labels).baseline["map"] == pytest.approx(np.mean(expected))


@pytest.mark.parametrize(("scale", "offset", "constant"), [(1, 1e9, 0), (1e-12, 0, 1e9 + 0.1)])
def test_pooling_bears_offsets_constants_and_empty_sets(tmp_path, scale, offset, constant):
    sets, labels = noisy_sets(30), np.arange(30) % 3
    moved = [np.column_stack([s * scale + offset, np.full(len(s), constant)]) for s in sets]
    dpmk.write_store(tmp_path / "s", moved, labels=labels)
    found = dpmk.evaluate_retrieval(dpmk.compute_gram(tmp_path / "s", kernel=small_kernel()))
    expected = precisions_by_sklearn(pooled(sets, sets), labels, labels, np.eye(30) == 0)
    assert found.baseline["map"] == pytest.approx(np.mean(expected))


def test_poolings_lists_are_as_long_as_the_kernels(top_five):
    labels = np.where(np.arange(90) == 2, "", top_five.labels)  # the empty set is all ties
    allowed = (top_five.groups[:, None] != top_five.groups) & (labels != "")
    matrix, expected = np.where(allowed, pooled(noisy_sets(90), noisy_sets(90)), -9), []
    for row in np.flatnonzero(labels != ""):
        depth = allowed[row, top_five.positions[row]].sum()
        expected.append((labels[np.argsort(-matrix[row])[:depth]] == labels[row]).mean())
    found = dpmk.evaluate_retrieval(top_five, labels)
    assert found.n_short_lists > 0
    assert found.baseline["precision_at"][5] == pytest.approx(np.mean(expected))


def test_only_a_large_top_k_result_gets_pooling_on_a_sample(gram, top_five, monkeypatch, cli):
    monkeypatch.setattr(scoring, "_MOST_POOLED_PAIRS", 90 * 20)
    monkeypatch.setattr(scoring, "_FEWEST_POOLED_QUERIES", 10)
    found, again, whole = map(dpmk.evaluate_retrieval, (top_five, top_five, gram))
    assert (found.n_baseline_queries, whole.n_baseline_queries) == (20, 90)
    assert found.baseline == again.baseline
    assert "sample of 20 queries" in cli("retrieve", "--gram", top_five.location).out


def test_a_result_without_means_is_scored_without_pooling(gram, monkeypatch, notes):
    monkeypatch.setattr(Result, "means", lambda self: None)
    found = dpmk.evaluate_retrieval(gram)
    assert (found.baseline, found.pooling_wins) == (None, False)
    assert "Run `compute_gram` on it again" in notes.text


def test_a_result_whose_reference_is_gone_is_scored_without_pooling(
    store, new_store, tmp_path, cli
):
    gram = dpmk.compute_gram(store, tmp_path / "g", kernel=small_kernel())
    rectangle = dpmk.compute_gram(new_store, tmp_path / "r", against=gram)
    expected = dpmk.evaluate_retrieval(rectangle).map
    shutil.rmtree(tmp_path / "g")
    outcome = cli("retrieve", "--gram", rectangle.location, "--json")
    assert (outcome.json["map"], outcome.json["baseline"]) == (expected, None)
    assert "Both are skipped" in outcome.err


@pytest.mark.parametrize("depth", [None, 4])
@pytest.mark.parametrize(("size", "other_groups"), [(1, False), (1, True), (2, True)])
def test_chance_is_the_mean_over_all_ways_to_label_the_groups(tmp_path, depth, size, other_groups):
    rng, groups = np.random.default_rng(0), np.arange(6 * size) // size
    sets = rng.normal(size=(6, 200, 3))[groups] + 0.1 * rng.normal(size=(len(groups), 200, 3))
    dpmk.write_store(tmp_path / "s", list(sets), groups=groups)
    result = (
        dpmk.compute_neighbours(tmp_path / "s", k=depth)
        if depth
        else dpmk.compute_gram(tmp_path / "s")
    )
    every = [
        dpmk.evaluate_retrieval(result, np.array(labels)[groups], ks=[2], other_groups=other_groups)
        for labels in set(permutations([0, 0, 0, 1, 1, 1]))
    ]
    assert every[0].chance["map"] == pytest.approx(np.mean([one.map for one in every]))
    at_two = np.mean([one.precision_at[2] for one in every])
    assert every[0].chance["precision_at"][2] == pytest.approx(at_two)


@pytest.mark.parametrize("n_copies", [1, 2])
@pytest.mark.parametrize("kind", ["square", "rectangular", "top-k"])
def test_with_shuffled_labels_the_interval_covers_chance(tmp_path, monkeypatch, kind, n_copies):
    monkeypatch.setattr(intervals, "_MOST_RESAMPLES", 200)
    rng, owners = np.random.default_rng(0), np.arange(40).repeat(n_copies)
    ids = {name: [f"{name}{i}" for i in range(len(owners))] for name in "ab"}
    for name in ids:
        sets = rng.normal(size=(40, 50, 6)) + rng.normal(size=(40, 1, 6)) / 2
        dpmk.write_store(tmp_path / name, list(sets[owners]), ids=ids[name])
    if kind == "top-k":
        result = dpmk.compute_neighbours(tmp_path / "a", k=10)
    else:
        result = dpmk.compute_gram(tmp_path / "a")
    if kind == "rectangular":
        result = dpmk.compute_gram(tmp_path / "b", against=result)
    excess, is_covered = [], []
    for _ in range(80):
        labels = np.concatenate([rng.permutation(40)[owners] % 4 for _ in ids])
        found = dpmk.evaluate_retrieval(result, dict(zip(ids["a"] + ids["b"], labels, strict=True)))
        low, high = found.interval["map"]
        excess.append(found.map - found.chance["map"])
        is_covered.append(low <= found.chance["map"] <= high)
    assert abs(np.mean(excess)) < 3 * np.std(excess) / np.sqrt(len(excess))
    assert np.mean(is_covered) >= 0.88
    assert high - low < 9 * np.std(excess)
