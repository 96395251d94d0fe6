"""The automatic finest side against a sweep over powers of two."""

import math

import dpmk
from benchmarks.datasets import BAGS, CLOUDS
from benchmarks.paper.study import Study, mean_of, print_table
from dpmk.evaluate.plots.figures import new_figure

# The sweep's octaves around the automatic side, and the most seeds: large collections get fewer.
SWEEPS = {
    "eth400": (range(-3, 4), 5),
    "caltech": (range(-2, 3), 2),
    **dict.fromkeys(BAGS, (range(-3, 4), 5)),
    **dict.fromkeys(CLOUDS, (range(-2, 6), 3)),
}
MEASURES = {"accuracy": "SVM accuracy", "map": "mean average precision"}


def report(study: Study) -> None:
    rows = []
    with new_figure(study.images / "paper-side.png", 9, 5) as figure:
        for axes, (name, sweep) in zip(figure.subplots(2, 3).flat, SWEEPS.items(), strict=True):
            rows += _sweep(study, name, *sweep, axes)
        figure.supxlabel("finest side (a star marks the automatic one)", size="medium")
        figure.supylabel("%", size="medium")
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2
        )
    header = ["Data", "Measure", "Automatic", "Best of the sweep", "Shortfall"]
    print_table("The automatic side, in percent", header, rows)


def _sweep(study: Study, name: str, octaves: range, most_seeds: int, axes) -> list[list[str]]:
    seeds = study.seeds[:most_seeds]
    chosen = study.once(["side", name], _automatic_side, study, name)
    sides = [2.0 ** (round(math.log2(chosen)) + octave) for octave in octaves]
    automatic = study.scores(name, dpmk.DAPMK(), seeds)
    swept = [study.scores(name, dpmk.DAPMK(finest_side=side), seeds) for side in sides]
    rows = []
    for measure in (measure for measure in MEASURES if measure in automatic[0]):
        own, curve = 100 * mean_of(automatic, measure), [100 * mean_of(r, measure) for r in swept]
        (line,) = axes.plot(sides, curve, marker=".", label=MEASURES[measure])
        axes.plot(chosen, own, "*", color=line.get_color(), markersize=12, markeredgecolor="black")
        figures = own, max(curve), max(curve) - own
        rows.append([name, MEASURES[measure], *(f"{value:.1f}" for value in figures)])
    axes.set_xscale("log", base=2)
    axes.set_xticks(sides[::2], [f"{side:g}" for side in sides[::2]])
    axes.set_title(name)
    return rows


def _automatic_side(study: Study, name: str) -> float:
    collection = study.collection(name)
    sets = collection.sets if collection.train is None else collection.some(collection.train)
    return dpmk.DAPMK(n_jobs=1).fit(sets).grids_.finest_side
