"""A matching, as lines between two images or two sets of points."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dpmk.errors import InputError, import_extra
from dpmk.evaluate.plots.figures import caption, check_plot_destination, new_figure
from dpmk.evaluate.plots.pictures import Picture, load_picture
from dpmk.exact.matching import Matching
from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.sets import as_set
from dpmk.storage.files.location import PathLike

_MOST_LINES_ACROSS, _MOST_LINES_AMONG = 40, 1000
_GAP = 0.08  # between the two sides, of their height
_MOST_POINTS_FOR_AXES = 4096
_SET_COLOURS = "tab:blue", "tab:orange"


def plot_matching(
    a: Any,
    b: Any,
    matching: Matching,
    path: "PathLike | None" = None,
    *,
    names: Sequence[Any] = ("a", "b"),
    images: Sequence[Any] = (None, None),
) -> Any:
    """Draw the closest pairs of `match(a, b)`.

    Sets with positions stand side by side, over their `images` if those files are given. Others
    share one plane: their own two columns, or else their first two principal components.
    """
    sets, (pairs, distances) = (as_set(a, "The first set"), as_set(b, "The second set")), matching
    if not len(pairs):
        raise InputError("One of the sets has no features, so there is no matching to plot.")
    check_plot_destination(path, *images)
    places = [extras_of(own).get("positions") for own in sets]
    is_across = all(own is not None for own in places)
    lots = np.random.default_rng(0).random(len(pairs))  # by row, tied pairs would come in a bunch
    shown = np.lexsort((lots, distances))[: _MOST_LINES_ACROSS if is_across else _MOST_LINES_AMONG]
    least, most = distances[shown].min(), distances[shown].max()
    scale = (least, most) if least < most else (0, distances.max() or 1)
    with new_figure(path, 10 if is_across else 7, 5.2) as figure:
        axes = figure.subplots()
        if is_across:
            pictures = [load_picture(file and Path(file), 1024) for file in images]
            points = _side_by_side(axes, places, pictures, names)
        else:
            points = _in_one_plane(axes, sets, names)
        ends = np.stack([own[rows] for own, rows in zip(points, pairs[shown].T, strict=True)], 1)
        lines = import_extra("matplotlib.collections", "plot").LineCollection(
            ends[::-1], array=distances[shown][::-1], cmap="cool", clim=scale, linewidths=0.9
        )
        figure.colorbar(axes.add_collection(lines), label="Distance of the features", shrink=0.7)
        if is_across:
            colours = lines.to_rgba(np.repeat(distances[shown], 2))
            axes.scatter(*ends.reshape(-1, 2).T, c=colours, s=10, zorder=3)
        some = f"The {len(shown):,} closest of" if len(shown) < len(pairs) else "All"
        kind = "" if getattr(matching, "is_exact", True) else " (approximate)"
        axes.set_title(f"{some} {len(pairs):,} pairs; mean distance {distances.mean():.4g}{kind}")
    return figure


def _side_by_side(
    axes: Any, places: list[Any], pictures: list[Picture | None], names: Sequence[Any]
) -> list[np.ndarray]:
    """Both at one scale, unless one would then be less than half as large as the other."""
    pictures = [p if p and p.holds(own) else None for p, own in zip(pictures, places, strict=True)]
    lows, sizes = np.zeros((2, 2, 2))
    for side, (own, picture) in enumerate(zip(places, pictures, strict=True)):
        if picture:
            sizes[side] = picture.width, picture.height
        else:
            lows[side], sizes[side] = own[:, :2].min(axis=0), np.ptp(own[:, :2], axis=0)
    spans = np.where(sizes.any(axis=1), sizes.max(axis=1), 1)
    scales = np.maximum(1 / spans.max(), 0.5 / spans)
    left, points = 0.0, []
    for own, picture, name, low, size, scale in zip(
        places, pictures, names, lows, sizes, scales, strict=True
    ):
        points.append((own[:, :2] - low) * scale + [left, 0])
        if picture:
            picture.draw(axes, left, scale)
        else:
            axes.plot(*points[-1].T, ".", color="0.7", markersize=3, rasterized=True, zorder=1)
        width, below = max(size[0] * scale, 0.3), size[1] * scale + 0.03
        axes.text(left + width / 2, below, caption(name, 40), ha="center", va="top")
        left += width + _GAP
    height = (sizes[:, 1] * scales).max()
    axes.set(xlim=(-0.02, left - _GAP + 0.02), ylim=(height + 0.08, -0.02), aspect="equal")
    axes.set_axis_off()
    return points


def _in_one_plane(axes: Any, sets: Sequence[np.ndarray], names: Sequence[Any]) -> list[np.ndarray]:
    points, d = [np.asarray(own, np.float64) for own in sets], sets[0].shape[1]
    if d == 1:
        points = [np.column_stack([own, np.full(len(own), 1 - n)]) for n, own in enumerate(points)]
        axes.set(xlabel="Column 0", yticks=[])
    elif d == 2:
        axes.set(xlabel="Column 0", ylabel="Column 1")
    else:
        some = np.vstack([own[:: len(own) // _MOST_POINTS_FOR_AXES + 1] for own in points])
        centre = some.mean(axis=0)
        components = np.linalg.svd(some - centre, full_matrices=False)[2][:2]
        points = [(own - centre) @ components.T for own in points]
        axes.set(xlabel="First principal component", ylabel="Second principal component")
    for own, colour in zip(points, _SET_COLOURS, strict=True):
        size = np.clip(120 / np.sqrt(len(own)), 1, 8)
        axes.plot(*own.T, ".", color=colour, markersize=size, rasterized=True)
    axes.legend(axes.lines, [caption(name, 40) for name in names])
    return points
