"""From image files to explanations, matchings, contact sheets and maps."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import dpmk
from tests.cluster.jobs import assert_refused


def texture(seed, blur, side=64):
    values = gaussian_filter(np.random.default_rng(seed).normal(size=(side, side)), blur)
    return Image.fromarray(np.uint8((values - values.min()) / np.ptp(values) * 255))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, (name, blur) in enumerate([("fine", (0.7, 3)), ("wide", (3, 0.7))] * 5):
        (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        texture(number, blur).save(folder / "photos" / name / f"{number}.png")
    texture(99, (3, 0.7)).save(folder / "new.png")
    store = dpmk.ingest_files(folder / "photos", folder / "s.zarr", grid_points=16).store
    dpmk.train_svm(store, kernel=dpmk.AutoPMK(2), C=10).save(folder / "model")
    dpmk.build_index(store, kernel=dpmk.AutoPMK(2), n_bits=0)
    return folder


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_predict_takes_files_and_folders(made, cli):
    predict = "predict", "--model", made / "model", "--json"
    assert cli(*predict, made / "new.png").json["predicted"] == ["wide"]
    assert cli(*predict, made / "photos").json == cli(*predict, "--store", made / "s.zarr").json
    assert_refused(cli(*predict), "either as files or with --store")
    assert_refused(cli(*predict, made / "new.png", "--out", made / "new.png"), "Choose another")


def test_explain_writes_shares_and_draws_them_over_the_image(made, cli):
    explain = "explain", "--model", made / "model"
    (found,) = cli(*explain, made / "new.png", "--plot", "p.png", "--json").json["sets"]
    assert sum(found["shares"]) + found["intercept"] == pytest.approx(found["decision"])
    assert Path("p.png").exists() and found["positions"][0] == [8, 8]
    shown = cli(*explain, "--store", made / "s.zarr", "--id", "wide/1.png", "--out", "t.csv").out
    best = max(table("t.csv"), key=lambda row: float(row["share"]))
    assert shown.split("Row")[1].splitlines()[1].split()[0] == best["row"]
    assert "wide/9.png" in cli(*explain, "--store", made / "s.zarr").out
    assert_refused(cli(*explain, "--store", made / "s.zarr", "--plot", "q.png"), "one set", "--id")
    assert_refused(cli(*explain, "--store", made / "s.zarr", "--id", "1.png"), "'wide/1.png'?")

    (one,) = dpmk.explain(made / "model", made / "new.png")
    photo, heat = dpmk.plot_explanation(one).axes[1].images
    assert np.array_equal(photo.get_array(), Image.open(made / "new.png"))
    left, right, bottom, top = heat.get_extent()
    cells = (one.positions - [left, top]) / [right - left, bottom - top] * heat.get_array().shape
    assert np.array_equal(heat.get_array()[tuple(cells.astype(int).T[::-1])], one.shares)


def test_an_image_and_its_shifted_crop_pair_the_right_places(cli):
    whole = texture(0, 2, side=160)
    whole.save("whole.png"), whole.crop((40, 24, 152, 144)).save("crop.png")
    cli("ingest", "whole.png", "--store", "s.zarr", "--grid-step", 8)
    job = "match", "--store", "s.zarr", "whole.png", "crop.png"
    assert cli(*job, "--out", "t.csv", "--plot", "p.svg", "--json").json["exact"]
    rows = table("t.csv")
    shifts = [[float(row[f"{axis}_a"]) - float(row[f"{axis}_b"]) for axis in "xy"] for row in rows]
    assert len(rows) == 13 * 14 and np.mean([shift == [40, 24] for shift in shifts]) > 0.95
    assert Path("p.svg").read_text().count("<image") >= 2
    assert "256, the best possible" in cli("match", "whole.png", "crop.png").out
    assert_refused(cli(*job, "--plot", "crop.png"), "Choose another")


@pytest.mark.parametrize("dimension", [1, 2, 5])
def test_points_are_joined_in_one_plane(dimension):
    a, b = np.random.default_rng(0).normal(size=(2, 7, dimension))
    axes = dpmk.plot_matching(a, b[:4], found := dpmk.match(a, b[:4])).axes[0]
    ends = np.array(axes.collections[0].get_segments())[::-1]
    for side, dots in enumerate(axes.lines):
        rows = found.pairs[found.distances.argsort(), side]
        assert np.array_equal(ends[:, side], dots.get_xydata()[rows])


def test_search_draws_a_contact_sheet_with_a_key(made, cli):
    search = "search", "--index", made / "s.index.zarr", made / "new.png"
    found = cli(*search, "--top", 3, "--rerank", "matching", "--plot", "p.png", "--json").json
    assert found["results"][0]["labels"] == ["wide"] * 3 and Path(found["plot"]).exists()
    figure = dpmk.plot_neighbours(dpmk.open_index(made / "s.index.zarr").search(made / "new.png"))
    keys = [text.get_text() for text in figure.legends[0].texts]
    assert keys == ["Query", "The class of #1", "Another class"]
    assert np.array_equal(
        figure.axes[0].images[0].get_array()[..., 0], Image.open(made / "new.png")
    )
    assert_refused(cli(*search, made / "photos", "--plot", "q.png"), "up to 120 images")
    assert_refused(cli(*search, "--features", "x"), "belongs to --rerank")


def test_a_map_has_thumbnails_and_a_table(made, cli):
    gram = dpmk.compute_gram(made / "s.zarr")
    shown = cli(
        "map", "--gram", gram.location, "--clusters", 2, "--out", "t.csv", "--plot", "p.png"
    )
    assert "fine (100%)" in shown.out and Path("p.png").exists()
    assert len({(row["cluster"], row["label"]) for row in table("t.csv")}) == 2
    assert dpmk.plot_map(found := dpmk.map_collection(gram)).axes[0].images
    assert not dpmk.plot_map(found, thumbnails=False).axes[0].images
