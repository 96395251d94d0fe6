"""The paper's six figures."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

import dpmk
from benchmarks.paper.scores import retrieval
from benchmarks.paper.study import Study, method_of, print_table, shown
from dpmk.evaluate.plots.figures import new_figure
from dpmk.evaluate.retrieval.precision import RECALL_STEPS
from dpmk.pyramid.bounds import best_n_components, distortion_bound

SET_SIZES = (50, 100, 200, 500, 1000)
KERNELS = ("DAPMK", "PMK, as published", "PMK, one shift", "PMK, ten shifts")
PUBLISHED_LEVELS = 10  # log2(range) + 1 for 8-bit values, whose range the shift doubles


def report_bounds(study: Study) -> None:
    ks, sizes = np.arange(5, 61), np.arange(50, 1001, 10)
    with new_figure(study.images / "paper-bounds.png", 9, 3.2) as figure:
        left, right = figure.subplots(1, 2)
        for size in SET_SIZES:
            left.plot(ks, [distortion_bound(k, size) for k in ks], label=f"{size:,} features")
        left.set(title="Figure 1: the distortion bound", xlabel="k", ylabel="wu / wl", ylim=(1, 20))
        left.legend()
        right.step(sizes, [best_n_components(size) for size in sizes], where="mid")
        right.set(
            title="Figure 2: the best k", xlabel="features in a set", ylabel="k", ylim=(9, 15)
        )
    rows = []
    for size in SET_SIZES:
        best = best_n_components(size)
        errors = [f"{k * distortion_bound(k, size):.2f}" for k in (best, best + 1)]
        rows.append([size, best, *errors, f"{distortion_bound(30, size):.2f}"])
    header = ["Features", "Best k", "k wu/wl there", "At the next k", "wu/wl at k = 30"]
    print_table("Figures 1 and 2", header, rows)


def _duplicated(times: int, features: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    return np.repeat(features / lengths.clip(min=1), times + 1, axis=1)


def _principal(n_axes: int, features: np.ndarray) -> np.ndarray:
    return PCA(n_axes, svd_solver="covariance_eigh").fit_transform(features)


EXPERIMENTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Raw SIFT": np.asarray,
    "Figure 3, normalised": partial(_duplicated, 0),
    **{f"Figure 4, duplicated, t = {t}": partial(_duplicated, t) for t in (1, 2, 3)},
    "Figure 5, PCA-10 against k = 10": partial(_principal, 10),
    "Figure 6, the PCA basis": partial(_principal, 128),
}


def report_retrieval(study: Study) -> None:
    results = {title: _experiment(study, title) for title in EXPERIMENTS}
    rows = [[title, *(shown(r, "map") for r in runs)] for title, runs in results.items()]
    print_table("Mean average precision on eth400", ["Features", *KERNELS], rows)
    del results["Raw SIFT"]  # OpenCV's SIFT has nearly one length, so this repeats Figure 3
    with new_figure(study.images / "paper-retrieval.png", 9, 5.8) as figure:
        panels = figure.subplots(2, 3, sharex=True, sharey=True).flat
        for axes, (title, per_kernel) in zip(panels, results.items(), strict=True):
            for name, runs in zip(KERNELS, per_kernel, strict=True):
                curves = np.array([run["precision"] for run in runs])
                axes.plot(RECALL_STEPS / 100, curves.mean(axis=0), label=name)
                axes.fill_between(RECALL_STEPS / 100, curves.min(0), curves.max(0), alpha=0.2)
            axes.set(title=title, xlim=(0, 1), ylim=(0, 1))
        figure.supxlabel("recall", size="medium")
        figure.supylabel("precision", size="medium")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)


def _experiment(study: Study, title: str) -> list[list[dict[str, Any]]]:
    """For each kernel, its retrieval with each seed."""

    @cache
    def changed() -> np.ndarray:
        cube = np.array(study.collection("eth400").sets, np.float32)
        return EXPERIMENTS[title](cube.reshape(-1, cube.shape[2])).reshape(*cube.shape[:2], -1)

    def measure(name: str, seed: int) -> dict[str, Any]:
        eth400 = study.collection("eth400")
        if name == "DAPMK" and "k = 10" in title:  # here projection stands in for PCA
            matrix = method_of(dpmk.DAPMK(10))(eth400.sets, seed)
        else:
            matrix = method_of(_kernel(name, changed()))(changed(), seed)
        return retrieval(matrix, eth400.classes)

    return [
        [study.once([title, name, seed], measure, name, seed) for seed in study.seeds]
        for name in KERNELS
    ]


def _kernel(name: str, features: np.ndarray) -> Any:
    if name == "PMK, as published":  # the values' range is 256 of the finest bins
        return dpmk.PMK(1, PUBLISHED_LEVELS, float(np.ptp(features, axis=(0, 1)).max()) / 256)
    return {"DAPMK": dpmk.DAPMK(), "PMK, one shift": dpmk.PMK(1), "PMK, ten shifts": dpmk.PMK()}[
        name
    ]
