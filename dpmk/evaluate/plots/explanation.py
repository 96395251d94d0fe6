"""Which features decided: a heat map over their positions, and a ranked list."""

from typing import Any

import numpy as np

from dpmk.errors import InputError, import_extra
from dpmk.evaluate.plots.figures import caption, check_plot_destination, new_figure
from dpmk.evaluate.plots.pictures import Picture, load_picture
from dpmk.evaluate.svm.explanations import Explanation
from dpmk.ingest.listing import Folder
from dpmk.storage.files.location import PathLike

_COLOURS = "RdBu_r"
_N_HIGHEST, _N_LOWEST, _N_MARKED = 14, 6, 3
_PIXELS = 700  # along the heat map's longer side
_SPACINGS_SAMPLED = 2000
_STRONG_PIXELS = 5  # the least width of a place whose share is among the strongest


def plot_explanation(
    explanation: "Explanation | list[Explanation]",
    path: "PathLike | None" = None,
    images: Folder = None,
) -> Any:
    """Draw one set's `Explanation`, and return the figure.

    It shows the highest and lowest shares and, if the set has positions, a heat map. That lies over
    the set's image, if it has one. If the images have moved, give their folder as `images`.
    """
    if isinstance(explanation, list):
        check_one_set(len(explanation))
        explanation = explanation[0]
    if not isinstance(explanation, Explanation):
        raise InputError("Plot what dpmk.explain(model, [one_set]) gives, not the bare shares.")
    if not len(explanation.shares):
        raise InputError(f"Set {explanation.id!r} has no features to plot.")
    has_map, file = explanation.positions is not None, explanation.listing.image(0, images)
    check_plot_destination(path, explanation.listing, file)
    with new_figure(path, 10 if has_map else 6, 5.2) as figure:
        figure.suptitle(_headline(explanation), wrap=True)
        places = figure.add_gridspec(1, 1 + has_map, width_ratios=[2.4, 1][-1 - has_map :])
        _draw_list(figure.add_subplot(places[-1]), explanation)
        if has_map:
            _draw_map(figure, places[0], explanation, load_picture(file, 1024, in_grey=True))
    return figure


def check_one_set(n_sets: int) -> None:
    if n_sets != 1:
        raise InputError(f"A plot explains one set, not {n_sets:,}. Choose it with `ids`.")


def _headline(one: Explanation) -> str:
    predicted = f"{one.predicted:.4g}" if one.towards is None else caption(one.predicted)
    aim = "Prediction" if one.towards is None else f"Decision for class {caption(one.towards)}:"
    parts = f"intercept {one.intercept:.3g}, and {one.shares.sum():+.3g} from the features"
    return f"Set {caption(one.id, 50)}: predicted {predicted}\n{aim} {one.decision:.3g} ({parts})"


def _meaning(one: Explanation) -> str:
    if one.towards is None:
        return "Share (red raises the prediction)"
    return f"Share (red speaks\nfor {caption(one.towards)})"


def _draw_list(axes: Any, one: Explanation) -> None:
    rows = one.highest(len(one.shares))
    names, shares = [f"row {row}" for row in rows[:_N_HIGHEST]], one.shares[rows]
    if (n_between := len(rows) - _N_HIGHEST - _N_LOWEST) > 0:
        names += [f"({n_between:,} more)", *(f"row {row}" for row in rows[-_N_LOWEST:])]
        shares = np.concatenate([shares[:_N_HIGHEST], [0], shares[-_N_LOWEST:]])
    else:
        names += [f"row {row}" for row in rows[_N_HIGHEST:]]
    axes.barh(names, shares, color=np.where(shares > 0, "#c43c3c", "#3a7ab8"))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(xlabel=_meaning(one), ylim=(max(len(names), 8) - 0.4, -0.6))
    axes.locator_params(axis="x", nbins=4)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_map(figure: Any, place: Any, one: Explanation, picture: Picture | None) -> None:
    assert one.positions is not None
    # Features in one place, such as a keypoint's orientations, are drawn as their sum.
    places, owners = np.unique(one.positions, axis=0, return_inverse=True)
    sums = np.bincount(owners.ravel(), one.shares)
    most = abs(sums).max() or 1.0
    style = {"cmap": _COLOURS, "vmin": -most, "vmax": most}
    if places.shape[1] == 3:
        axes = figure.add_subplot(place, projection="3d", xlabel="x", ylabel="y", zlabel="z")
        axes.computed_zorder, is_strong = False, abs(sums) > most / 4
        for some, least in (~is_strong, 0.3), (is_strong, 8):  # the strong ones in front
            sizes = np.clip(20_000 / len(places), 1, 30) * (0.3 + 2 * abs(sums[some]) / most)
            dots = {"c": sums[some], "s": sizes.clip(least), "linewidths": 0, "rasterized": True}
            drawn = axes.scatter(*places[some].T, depthshade=False, **dots, **style)
        axes.set_facecolor("white")
        for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
            axis.set_pane_color("0.75")
    else:
        axes = figure.add_subplot(place, facecolor="0.75", xlabel="x", ylabel="y")
        heat, extent = _heat(places, sums)
        if picture and picture.holds(places):
            picture.draw(axes)
            opacity = 0.85 * np.sqrt(abs(heat.filled(0)) / most)
            drawn = axes.imshow(heat, extent=extent, alpha=opacity, **style)
            axes.set(xlim=(0, picture.width), ylim=(picture.height, 0))
        else:
            drawn = axes.imshow(heat, extent=extent, **style)
        _mark_highest(axes, one)
    figure.colorbar(
        drawn, ax=axes, label=_meaning(one), shrink=0.8, pad=0.02 * places.shape[1] ** 1.5
    )


def _heat(places: np.ndarray, sums: np.ndarray) -> tuple[Any, tuple[float, ...]]:
    """A square for each place, as wide as their usual spacing; and the pixels' extent.

    Where squares are tiny, the strongest places are enlarged, so that none that matters is lost.
    """
    from scipy.spatial import KDTree

    tree, span = KDTree(places), np.ptp(places, axis=0).max() or 1.0
    some = places[:: len(places) // _SPACINGS_SAMPLED + 1]
    gaps = tree.query(some, k=[2, 4], p=np.inf)[0]
    spacing = np.median(gaps[:, 1]) if len(places) > 16 else min(gaps[:, 0].min(), span / 8)
    reach = np.clip(spacing * 0.505, span / _PIXELS, span / 8)
    low, high = places.min(axis=0) - reach, places.max(axis=0) + reach
    pixel = (high - low).max() / _PIXELS
    xs, ys = (np.arange(a + pixel / 2, b, pixel) for a, b in zip(low, high, strict=True))
    centres = np.stack(np.meshgrid(xs, ys), axis=-1)
    nearest = tree.query(centres, p=np.inf, distance_upper_bound=reach)[1]
    heat, order = np.append(sums, np.nan)[nearest], abs(sums).argsort()
    columns, rows = ((places[order] - low) // pixel).astype(int).T
    heat[rows.clip(max=len(ys) - 1), columns.clip(max=len(xs) - 1)] = sums[order]
    if 2 * reach < _STRONG_PIXELS * pixel:
        strong = abs(sums[order]) > abs(sums).max() / 4
        for row, column, value in zip(
            rows[strong], columns[strong], sums[order][strong], strict=True
        ):
            top, left = max(row - _STRONG_PIXELS // 2, 0), max(column - _STRONG_PIXELS // 2, 0)
            heat[top : top + _STRONG_PIXELS, left : left + _STRONG_PIXELS] = value
    right, bottom = low + pixel * np.array([len(xs), len(ys)])
    return np.ma.masked_invalid(heat), (low[0], right, bottom, low[1])


def _mark_highest(axes: Any, one: Explanation) -> None:
    assert one.positions is not None
    halo = [import_extra("matplotlib.patheffects", "plot").withStroke(linewidth=2, foreground="w")]
    rows = one.highest(_N_MARKED)
    rows = rows[one.shares[rows] > 0]
    # From left to right, the labels point left, up and right, so that they never meet.
    sides = [((-9, 0), "right"), ((0, 12), "center"), ((9, 0), "left")]
    for row, (offset, side) in zip(rows[one.positions[rows, 0].argsort()], sides, strict=False):
        axes.plot(*one.positions[row], "o", color="black", fillstyle="none", markersize=11)
        style = {"textcoords": "offset points", "path_effects": halo, "fontsize": 8}
        axes.annotate(str(row), one.positions[row], offset, ha=side, va="center", **style)
