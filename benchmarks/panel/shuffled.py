"""With labels that mean nothing, each way to validate should report chance."""

from typing import Any

import numpy as np

import dpmk
from benchmarks.paper.study import Study, print_table

N_SHUFFLES, GROUP_SIZE = 80, 4
ONE_CORE = dpmk.ClusterSettings(workers=1)


def report_shuffled(study: Study) -> None:
    store = dpmk.open_store(study.data / "musk1.zarr")
    auto, dapmk = (
        dpmk.compute_gram(store, study.work / f"musk1.{name}.zarr", kernel, ONE_CORE)
        for name, kernel in (("auto", dpmk.AutoPMK()), ("dapmk", dpmk.DAPMK()))
    )
    sets, groups = list(store), np.arange(len(store)) // GROUP_SIZE
    ways: dict[str, dict[str, Any]] = {
        "Store, choosing the kernel": {"source": sets},
        "Gram": {"source": dapmk},
        "Two Grams, a given split": {
            "source": [dapmk, auto],
            "split": np.where(groups % 3, "train", "test"),
        },
        "Landmarks": {"source": auto, "landmarks": 30},
        "Two repeats": {"source": auto, "repeats": 2},
        "Groups": {"source": auto, "groups": groups},
        "Leave one group out": {
            "source": auto,
            "groups": groups,
            "leave_one_group_out": True,
            "C": 10,
        },
        "A quantity": {"source": auto, "task": "regression"},
    }

    def measure(options: dict[str, Any]) -> dict[str, list[float]]:
        """Each measure's mean, that of chance, and the share of intervals that cover chance."""
        rng, found = np.random.default_rng(0), {}
        units = options.get("groups", np.arange(len(store)))
        for seed in range(N_SHUFFLES):
            labels = rng.permutation(units.max() + 1)[units]
            labels = labels if "task" in options else labels % 2
            result = dpmk.cross_validate_svm(labels=labels, seed=seed, client=ONE_CORE, **options)
            for name, (low, high) in result.interval.items():
                chance = result.chance[name]
                found.setdefault(name, []).append(
                    (result.measures[name], chance, low <= chance <= high)
                )
        return {name: np.mean(runs, axis=0).tolist() for name, runs in found.items()}

    rows = []
    for title, options in ways.items():
        found = study.once(["shuffled", title], measure, options)
        for name in ("r2", "correlation") if "task" in options else ("accuracy", "auroc"):
            mean, chance, covered = found[name]
            rows.append([title, name, f"{mean:.2f}", f"{chance:.2f}", f"{covered:.0%}"])
    print_table("Shuffled labels", ["Way", "Measure", "Mean", "Chance", "Covered"], rows)
