import numpy as np
import pytest
from PIL import Image

import dpmk
from dpmk.evaluate.plots import scores as plots
from dpmk.evaluate.plots.contact_sheet import plot_neighbours
from dpmk.evaluate.retrieval.ranking import rank_neighbours
from dpmk.evaluate.retrieval.scoring import evaluate_retrieval
from dpmk.evaluate.svm.validation import cross_validate_svm

AWKWARD = [r"$\nocommand{$", "_hidden", "<b>&"]


def test_pooling_and_chance_are_drawn_where_the_results_share_them(gram):
    found = evaluate_retrieval(gram)
    *_, pooling, chance = plots.plot_precision_recall([found, found]).axes[0].lines
    assert pooling.get_ydata().mean() == pytest.approx(found.baseline["map"], abs=0.01)
    assert chance.get_ydata()[0] == pytest.approx(27 / 87)


def test_each_result_has_a_curve_under_its_own_name(gram, top_five, rectangle, tmp_path):
    results = [evaluate_retrieval(result) for result in (gram, top_five, rectangle)]
    named = dict(zip(AWKWARD, results, strict=True))
    (axes,) = plots.plot_precision_recall(named, tmp_path / "p.svg").axes
    assert [text.get_text().split(" (")[0] for text in axes.get_legend().texts] == AWKWARD
    assert np.array_equal(axes.lines[1].get_ydata(), results[1].precision)
    assert plots.short_names(["/a/b/x.gram.zarr", "/a/c/x.gram.zarr"]) == ["b/x", "c/x"]


@pytest.mark.parametrize("cell", [1, 3])
def test_the_matrix_is_ordered_by_class_and_averaged_down(gram, monkeypatch, cell):
    monkeypatch.setattr(plots, "_MOST_CELLS_A_SIDE", 90 // cell)
    order = np.argsort(gram.labels, kind="stable")
    expected = gram.to_numpy(order, order).reshape(90 // cell, cell, -1, cell).mean(axis=(1, 3))
    shown = plots.plot_matrix(gram).axes[0].images[0].get_array()
    assert np.asarray(shown) == pytest.approx(expected, abs=1e-6)


def test_class_names_stay_text_in_a_confusion_matrix(gram, tmp_path):
    predictions = cross_validate_svm(gram, AWKWARD * 30, C=1).predictions
    axes = plots.plot_predictions(predictions, tmp_path / "c.png").axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == sorted(AWKWARD)
    assert sum(int(text.get_text()) for text in axes.texts) == 90


def test_a_regression_is_plotted_against_the_truth(gram):
    predictions = cross_validate_svm(gram, np.linspace(0, 1, 90), C=1).predictions
    points = plots.plot_predictions(predictions).axes[0].lines[0].get_xydata()
    assert np.array_equal(points.T, [np.linspace(0, 1, 90), predictions.predicted])


def test_a_contact_sheet_finds_the_images_also_after_they_moved(tmp_path):
    for number, name in enumerate(["a/0.png", "a/1.png", "b/2.png", "b/3.png"]):
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "images" / name)
    store = dpmk.ingest_files(tmp_path / "images", tmp_path / "s", grid_points=4).store
    ranking = rank_neighbours(dpmk.compute_gram(store), "a/1.png")
    with pytest.raises(dpmk.InputError, match="Choose another path"):
        plot_neighbours(ranking, tmp_path / "images/a/0.png")
    cells = plot_neighbours(ranking).axes
    for axes, name in zip(cells, ["a/1.png", *ranking.ids[0]], strict=True):
        assert np.array_equal(axes.images[0].get_array(), Image.open(tmp_path / "images" / name))

    moved = (tmp_path / "images").rename(tmp_path / "moved")
    with pytest.raises(dpmk.InputError, match="`images"):
        plot_neighbours(ranking)
    (moved / "b/2.png").write_text("no image any more")
    assert sum(len(axes.images) for axes in plot_neighbours(ranking, images=moved).axes) == 3
