"""Each table of the panel. dpmk gets no option but the seed."""

import functools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import dpmk
from benchmarks.panel.rivals import RIVALS, Features, rival_accuracy
from benchmarks.paper.study import Study, mean_of, print_table, shown

CLASSIFIED = ("musk1", "musk2", "elephant", "ucsb", "eth400", "caltech", "news", "dino")
RETRIEVED = ("eth400", "news", "dino")
ONE_CORE = dpmk.ClusterSettings(workers=1)


def _store(study: Study, name: str) -> dpmk.FeatureStore:
    return dpmk.open_store(study.data / f"{name}.zarr")


def _validate(study: Study, name: str, seed: int, **options: Any) -> dict[str, Any]:
    started = time.perf_counter()
    found = dpmk.cross_validate_svm(_store(study, name), seed=seed, client=ONE_CORE, **options)
    return {
        **{measure: found.measures[measure] for measure in ("accuracy", "auroc")},
        "baseline": found.baseline,
        "chosen": found.chosen,
        "folds": found.predictions.notes["fold"].tolist(),
        "seconds": time.perf_counter() - started,
    }


def _seeds(study: Study, name: str) -> range:
    """Accuracy on a hundred bags varies much from seed to seed, and they are quick."""
    return range(len(study.seeds) * (3 if name in CLASSIFIED[:4] else 1))


def _ours(study: Study, name: str) -> list[dict[str, Any]]:
    return [study.once(["svm", name, s], _validate, study, name, s) for s in _seeds(study, name)]


def report_classes(study: Study, names: tuple[str, ...] = CLASSIFIED) -> None:
    @functools.lru_cache(1)
    def features(name: str) -> Features:
        return Features.of(_store(study, name))

    def rival(name: str, title: str, seed: int) -> float:
        return rival_accuracy(_store(study, name), features(name), title, seed)

    rows: dict[str, list[float]] = {title: [] for title in ("dpmk", *RIVALS, "dpmk's baseline")}
    for name in names:
        runs = _ours(study, name)
        rows["dpmk"].append(mean_of(runs, "accuracy"))
        rows["dpmk's baseline"].append(mean_of([run["baseline"] for run in runs], "accuracy"))
        for title in RIVALS:
            found = [
                study.once([title, name, s], rival, name, title, s) for s in _seeds(study, name)
            ]
            rows[title].append(float(np.mean(found)))
    cells = [
        [title, *(f"{100 * v:.1f}" for v in (*row, np.mean(row)))] for title, row in rows.items()
    ]
    print_table("Accuracy", ["Method", *names, "Mean"], cells)


def report_slides(study: Study) -> None:
    from benchmarks.panel.attention import attention_auroc

    def attention(folds: list[int], seed: int) -> dict[str, float]:
        started = time.perf_counter()
        auroc = attention_auroc(_store(study, "slides"), folds, seed)
        return {"auroc": auroc, "seconds": time.perf_counter() - started}

    ours = _ours(study, "slides")
    pairs = zip(ours, study.seeds, strict=True)
    theirs = [study.once(["attention", seed], attention, run["folds"], seed) for run, seed in pairs]
    rows = [
        [title, shown(runs, "auroc"), f"{mean_of(runs, 'seconds'):.0f}"]
        for title, runs in (("dpmk", ours), ("Gated attention MIL", theirs))
    ]
    rows.append(["Mean + RBF", shown([run["baseline"] for run in ours], "auroc"), ""])
    print_table("Slides", ["Method", "AUROC", "Seconds"], rows)


def report_retrieval(study: Study) -> None:
    def measure(name: str, kernel: Any, seed: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            seeded = kernel(random_state=seed)
            gram = dpmk.compute_gram(_store(study, name), Path(folder) / "g", seeded, ONE_CORE)
            plain, expanded = (
                dpmk.evaluate_retrieval(gram, other_groups=False, expand=expand)
                for expand in (False, True)
            )
        return {
            **{"plain": plain.map, "expanded": expanded.map},
            **{"pooling": plain.baseline["map"], "pooling expanded": expanded.baseline["map"]},
        }

    def row(title: str, kernel: Any, score: str) -> list[str]:
        def runs(name: str) -> list[dict[str, float]]:
            return [
                study.once([kernel.__name__, name, s], measure, name, kernel, s)
                for s in study.seeds
            ]

        return [title, *(shown(runs(name), score) for name in RETRIEVED)]

    rows = [
        row("Auto", dpmk.AutoPMK, "plain"),
        row("DAPMK", dpmk.DAPMK, "plain"),
        row("Cosine of centred means", dpmk.AutoPMK, "pooling"),
        row("Auto, expanded", dpmk.AutoPMK, "expanded"),
        row("Cosine of centred means, expanded", dpmk.AutoPMK, "pooling expanded"),
    ]
    print_table("Mean average precision", ["Method", *RETRIEVED], rows)


def report_images(study: Study) -> None:
    name = "caltech-images"

    def measure(kernel: Any, seed: int) -> dict[str, Any]:
        return _validate(
            study, name, seed, train_per_class=15, kernel=kernel and kernel(random_state=seed)
        )

    rows = []
    for title, kernel in {"Chosen": None, "Auto": dpmk.AutoPMK, "Spatial": dpmk.SpatialPMK}.items():
        runs = [study.once([name, title, seed], measure, kernel, seed) for seed in study.seeds]
        rows.append([title, shown(runs, "accuracy")])
    rows.append(["Mean + RBF", shown([run["baseline"] for run in runs], "accuracy")])
    print_table("Caltech-101's images, 15 of each class to train", ["Kernel", "Accuracy"], rows)


def report_search(study: Study) -> None:
    def indexed(name: str, seed: int, folder: str) -> dpmk.Index:
        kernel = dpmk.AutoPMK(random_state=seed)
        return dpmk.build_index(_store(study, name), Path(folder) / "i", kernel, ONE_CORE)

    def own_first(seed: int) -> dict[str, float]:
        queries = _store(study, "queries")
        with tempfile.TemporaryDirectory() as folder:
            index = indexed("passages", seed, folder)
            found = {
                way: index.search(queries, 1, whole=way == "whole") for way in ("default", "whole")
            }
        return {way: np.mean(one.positions[:, 0] == queries.labels) for way, one in found.items()}

    def precision(name: str, seed: int) -> dict[str, float]:
        """Each set is a query of ordinary size, and finds itself first."""
        store = _store(study, name)
        with tempfile.TemporaryDirectory() as folder:
            index = indexed(name, seed, folder)
            found = {
                way: index.search(store, 11, whole=way == "whole") for way in ("default", "whole")
            }
        labels = store.labels
        return {
            way: np.mean(labels[one.positions[:, 1:]] == labels[:, None])
            for way, one in found.items()
        }

    runs = {
        "passages: its own is first": [
            study.once(["passages", s], own_first, s) for s in study.seeds
        ]
    }
    runs["news: precision at 10"] = [
        study.once(["search", "news", s], precision, "news", s) for s in study.seeds
    ]
    rows = [[title, shown(own, "default"), shown(own, "whole")] for title, own in runs.items()]
    print_table("Search", ["Queries", "Default", "Whole sets only"], rows)
