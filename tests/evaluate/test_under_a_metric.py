import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from dpmk.evaluate.retrieval.ranking import rank_neighbours
from dpmk.evaluate.retrieval.scoring import evaluate_retrieval
from dpmk.evaluate.svm.validation import cross_validate_svm
from dpmk.labels.side_table import LabelTable
from dpmk.metric.applying import apply_metric
from dpmk.metric.learning import learn_metric
from tests.evaluate.slow_retrieval import expanded


@pytest.fixture(scope="module")
def metric(gram, folder):
    return learn_metric(gram, folder / "metric.zarr", holdout=0.5, validate=False).location


def test_only_unseen_sets_are_queries(gram, metric):
    learned, found = (
        apply_metric(gram, metric),
        evaluate_retrieval(gram, metric=metric, other_groups=False),
    )
    assert np.array_equal(np.isnan(found.average_precision), learned.seen)
    assert 0 < found.n_seen_by_metric == learned.seen.sum() == 90 - found.n_queries
    row = np.flatnonzero(~learned.seen)[-1]
    scores, others = learned.to_numpy()[row], np.arange(90) != row
    expected = average_precision_score(gram.labels[others] == gram.labels[row], scores[others])
    assert found.average_precision[row] == pytest.approx(expected)
    best = rank_neighbours(gram, gram.ids[row], metric=metric).scores[0]
    assert best == pytest.approx(np.sort(scores[others])[::-1][:10])


def test_a_table_of_groups_keeps_the_kin_of_seen_sets_from_being_queries(
    gram, rectangle, metric, tmp_path
):
    seen = apply_metric(gram, metric).seen
    kin = [gram.ids[seen][0], gram.ids[~seen][0], rectangle.ids[0]]
    rows = [
        f"{set_id},{label},{'one' if set_id in kin else set_id}"
        for result in (gram, rectangle)
        for set_id, label in zip(result.ids, result.labels, strict=True)
    ]
    (tmp_path / "kin.csv").write_text("\n".join(["id,label,patient", *rows]))
    table = LabelTable(tmp_path / "kin.csv", group_column="patient")
    for result in (gram, rectangle):
        plain = evaluate_retrieval(result, metric=metric)
        found = evaluate_retrieval(result, table, metric=metric)
        assert found.n_seen_by_metric == plain.n_seen_by_metric + 1
        assert np.isnan(found.average_precision[np.isin(result.ids, kin)]).all()


def test_queries_are_expanded_under_the_metric(gram, rectangle, metric):
    among = apply_metric(gram, metric).to_numpy()
    everything = np.ones(rectangle.shape, bool)
    expected = expanded(apply_metric(rectangle, metric).to_numpy(), among, everything, 5)
    found = rank_neighbours(rectangle, metric=metric, expand=True)
    assert found.scores == pytest.approx(-np.sort(-expected)[:, :10], abs=1e-5)


def test_only_unseen_sets_are_tested(gram, metric):
    learned, found = apply_metric(gram, metric), cross_validate_svm(gram, C=1, metric=metric)
    assert found.predictions.ids.tolist() == gram.ids[~learned.seen].tolist()
    in_first = found.predictions.notes["fold"] == 0
    test = np.isin(gram.ids, found.predictions.ids[in_first])
    svm = OneVsRestClassifier(SVC(kernel="precomputed"))
    svm.fit(learned.to_numpy(~test, ~test), gram.labels[~test])
    expected = svm.decision_function(learned.to_numpy(test, ~test))
    assert found.predictions.scores[in_first] == pytest.approx(expected, abs=0.01)


def test_what_a_metric_cannot_serve_is_refused(cli, store, gram, top_five, metric):
    for arguments, message in [
        (("svm", "--gram", gram.location, "--model", "m"), "cannot hold a learned metric"),
        (("svm", "--store", store.location), "needs a Gram"),
        (("retrieve", "--gram", top_five.location), "whole matrix"),
    ]:
        outcome = cli(*arguments, "--metric", metric)
        assert outcome.code == 1 and message in outcome.err


def test_a_metric_that_saw_every_label_scores_nothing(cli, gram):
    metric = learn_metric(gram, "all.zarr", validate=False).location
    for command in ("retrieve", "svm"):
        outcome = cli(command, "--gram", gram.location, "--metric", metric)
        assert outcome.code == 1 and "saw the labels of all" in outcome.err
