from types import SimpleNamespace

import numpy as np
import pytest

import dpmk
from dpmk.pyramid.matching.matrix import sign_sets
from dpmk.pyramid.sets import as_sets
from dpmk.pyramid.signing.by_set import split
from dpmk.search.codes import Projector
from tests.search.samples import KERNEL, best_of, distracted_sets

SETS, CLASSES = distracted_sets(300)
SETS[299] = np.empty((0, 5))
KNOWN, UNSEEN = slice(120), slice(120, None)
PARTIAL = np.where(np.arange(300) < 120, CLASSES, np.nan)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metric")
    store = dpmk.write_store(folder / "sets.zarr", SETS, labels=PARTIAL)
    gram = dpmk.compute_gram(store, kernel=KERNEL)
    dpmk.learn_metric(gram, folder / "metric.zarr")
    metric = dpmk.open_metric(folder / "metric.zarr")
    learned = dpmk.apply_metric(gram, metric)
    return SimpleNamespace(store=store, gram=gram, metric=metric, learned=learned)


def accuracy(gram):
    return np.mean(CLASSES[gram.to_numpy(UNSEEN, KNOWN).argmax(axis=1)] == CLASSES[UNSEEN])


def test_partial_labels_teach_a_metric_that_helps_unseen_sets(run):
    assert accuracy(run.learned) > accuracy(run.gram) + 0.1
    assert run.learned.seen.tolist() == [True] * 120 + [False] * 180
    assert dpmk.verify(run.metric.location) == []


def test_the_learned_matrix_is_a_normalised_kernel(run):
    matrix = run.learned.to_numpy()
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-5)
    np.testing.assert_allclose(matrix.diagonal(), 1, atol=1e-5)
    assert np.linalg.eigvalsh(matrix).min() > -1e-4
    assert matrix[299].tolist() == [0] * 299 + [1]
    bands = np.vstack([band for _, band in run.learned.row_blocks()])
    np.testing.assert_allclose(bands, matrix, atol=1e-5)


def test_bits_agree_as_often_as_the_learned_angle_says(run):
    chosen = slice(105, 135)
    parts = sign_sets(run.metric.grids, as_sets(SETS[chosen]))
    projector = Projector(run.metric.grids, 2**15, run.metric)
    bits = projector.project(split(parts[0]), run.metric.embed(parts)[0]) >= 0
    angles = np.arccos(run.learned.to_numpy(chosen, chosen))
    np.testing.assert_allclose((bits[:, None] == bits).mean(axis=2), 1 - angles / np.pi, atol=0.02)


def test_an_index_ranks_by_the_metric(run, tmp_path):
    index = dpmk.build_index(run.store, tmp_path / "index", metric=run.metric.location, n_bits=2048)
    expected = best_of(run.learned.to_numpy(slice(110, 130)), 5)[1]
    for method, memory in (("exact", 0), ("exact", None), ("hash", None)):
        opened = dpmk.open_index(index.location, memory=memory)
        found = opened.search(SETS[110:130], 5, method, candidates=50)
        np.testing.assert_allclose(found.scores, expected, atol=1e-5)
        assert found.seen.tolist() == [True] * 10 + [False] * 10
    assert index.calibration.recall_at(64) > 0.9
    with pytest.raises(dpmk.InputError, match="decides the whole kernel"):
        dpmk.build_index(run.store, tmp_path / "other", dpmk.PMK(), metric=run.metric)


def test_recall_is_not_measured_on_sets_that_the_metric_saw(run, tmp_path):
    store = dpmk.write_store(tmp_path / "known", SETS[:130])
    assert dpmk.build_index(store, metric=run.metric, n_bits=64).calibration is None


def test_seen_sets_are_known_in_another_store_whatever_their_id_and_order(run, tmp_path):
    sets = [SETS[200], SETS[7][::-1], SETS[201]]
    store = dpmk.write_store(tmp_path / "new", sets)
    learned = dpmk.apply_metric(dpmk.compute_gram(store, against=run.gram), run.metric)
    assert learned.seen.tolist() == [False, True, False]
    np.testing.assert_array_equal(learned.column_seen, run.learned.seen)
    np.testing.assert_allclose(learned.to_numpy(), run.learned.to_numpy([200, 7, 201]), atol=1e-5)
    with pytest.raises(dpmk.InputError, match="`grids"):
        dpmk.apply_metric(dpmk.compute_gram(store, kernel=KERNEL), run.metric)


def test_a_holdout_keeps_groups_whole_and_their_sets_unseen(tmp_path):
    groups = np.arange(120) % 40
    store = dpmk.write_store(tmp_path / "sets", SETS[:120], labels=CLASSES[:120], groups=groups)
    gram = dpmk.compute_gram(store, kernel=KERNEL)
    metric = dpmk.learn_metric(gram, tmp_path / "half", holdout=0.5)
    seen = dpmk.apply_metric(gram, metric).seen
    assert np.bincount(CLASSES[:120][seen]).tolist() == [15] * 4
    assert not set(groups[seen]) & set(groups[~seen])
    assert metric.facts["held_out_after"] > metric.facts["held_out_before"]
    few = dpmk.learn_metric(gram, tmp_path / "few", max_basis=30)
    seen = dpmk.apply_metric(gram, few).seen
    assert len(few.basis) == 30 < seen.sum()
    assert not set(groups[seen]) & set(groups[~seen])


def test_pairs_teach_a_metric(run, tmp_path):
    ends = np.random.default_rng(0).integers(120, size=(2500, 2))
    pairs = [(a, b, CLASSES[a] == CLASSES[b]) for a, b in ends]
    metric = dpmk.learn_metric(run.gram, tmp_path / "metric", pairs=pairs)
    assert accuracy(dpmk.apply_metric(run.gram, metric)) > accuracy(run.gram) + 0.1


def test_a_metric_that_validates_worse_than_none_changes_nothing(run, tmp_path):
    by_neighbourhood = run.gram.to_numpy(KNOWN, slice(0, 12)).argmax(axis=1)
    labels = dict(enumerate(by_neighbourhood))
    options = {"bounds": (1e3, 1e6), "slack": 100, "n_constraints": 30}
    metric = dpmk.learn_metric(run.gram, tmp_path / "metric", labels, **options)
    assert not metric.facts["learned"]
    reopened = dpmk.apply_metric(run.gram, tmp_path / "metric")
    np.testing.assert_array_equal(reopened.to_numpy(), run.gram.to_numpy())
    index = dpmk.build_index(run.store, tmp_path / "index", metric=metric, n_bits=512)
    assert index.search(SETS[:1], 1, "hash").scores == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [1] * 300}, "two or more classes"),
        ({"labels": {0: "a", 1: "a", 2: "b"}, "holdout": 0.999}, "nothing to learn"),
        ({"pairs": []}, "nothing to learn"),
        ({"pairs": [(0, 999, 1)]}, "'999', which is no set"),
        ({"pairs": [(0, 1, "maybe")]}, "1 for similar"),
        ({"pairs": [(0, 1, 1), (1, 0, 0)]}, "both kinds"),
        ({"holdout": 1}, "hold out"),
        ({"max_basis": 10**6}, "basis"),
        ({"bounds": (2, 1)}, "smaller first"),
        ({"slack": 0}, "slack"),
    ],
)
def test_bad_requests_are_refused_and_write_nothing(run, tmp_path, options, message):
    with pytest.raises(dpmk.InputError, match=message):
        dpmk.learn_metric(run.gram, tmp_path / "metric", **options)
    assert not list(tmp_path.iterdir())


def test_only_a_metric_is_replaced_and_only_when_asked(run, tmp_path):
    first = dpmk.learn_metric(run.gram, tmp_path / "metric", max_basis=20)
    with pytest.raises(dpmk.StoreError, match="`overwrite"):
        dpmk.learn_metric(run.gram, first.location)
    dpmk.learn_metric(run.gram, first.location, max_basis=30, overwrite=True)
    assert len(dpmk.open_metric(first.location).basis) == 30
    with pytest.raises(dpmk.StoreError, match="left alone"):
        dpmk.learn_metric(run.gram, run.store.location, overwrite=True)


def test_groups_from_a_table_are_remembered(run, tmp_path):
    rows = [f"{n},{CLASSES[n]},patient{n // 4}" for n in range(120)]
    (tmp_path / "labels.csv").write_text("\n".join(["id,label,group", *rows]))
    table = dpmk.LabelTable(tmp_path / "labels.csv", label_column="label", group_column="group")
    metric = dpmk.learn_metric(run.gram, tmp_path / "metric", table)
    later = np.array(["patient3", "patient99"], object)
    assert metric.has_seen(None, np.arange(2), later).tolist() == [True, False]
