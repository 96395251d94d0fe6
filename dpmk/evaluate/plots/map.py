"""The picture of a collection's map."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from dpmk.columns import NO_CODE, as_numbers, encode, with_blanks
from dpmk.errors import InputError, import_extra
from dpmk.evaluate.mapping import Map
from dpmk.evaluate.plots.figures import caption, check_plot_destination, new_figure
from dpmk.evaluate.plots.pictures import load_picture
from dpmk.ingest.listing import Folder
from dpmk.storage.files.location import PathLike

_MOST_IN_LEGEND, _MOST_NAMED = 20, 120
_THUMBNAILS_ACROSS, _THUMBNAIL_PIXELS = 18, 96
_MOST_IMAGES_MISSED, _ENOUGH_THUMBNAILS, _MOST_SETS_TRIED = 20, 100, 5000
_STEPS = sorted(product(range(-2, 3), repeat=2), key=np.linalg.norm)[:-4]  # to nearby cells
_BLANK = (0.8, 0.8, 0.8, 1.0)


def plot_map(
    collection: Map,
    path: "PathLike | None" = None,
    colour_by: str | None = None,
    images: Folder = None,
    thumbnails: bool = True,
) -> Any:
    """Draw a `Map`, and return the figure.

    `colour_by` is "label" or "cluster"; by default the labels, if there are any. Sets that came
    from images are shown as thumbnails. If the images have moved, give their folder as `images`.
    """
    places, labels = collection.places, with_blanks(collection.labels)
    by_label = colours_by_label(colour_by, labels)
    side = np.ptp(places, axis=0).max() / _THUMBNAILS_ACROSS or 1.0
    files = _spread_images(collection, images, side) if thumbnails else {}
    check_plot_destination(path, collection.listing, *(file for _, file in files.values()))
    with new_figure(path, *((10.5, 9) if files else (8, 6.5))) as figure:
        axes = figure.add_subplot(aspect="equal", adjustable="datalim")
        values = labels if by_label and labels is not None else collection.clusters
        colours, names = _draw_points(axes, places, values, "Label" if by_label else "Cluster")
        width = side * (0.8 if names else 0.9)
        for cell, (row, file) in files.items():
            _draw_thumbnail(
                axes, file, np.multiply(cell, side), width, colours[row], names.get(row)
            )
        if names and not files:
            _write_names(axes, places, encode(values)[1][0], names)
        axes.update_datalim([places.min(axis=0) - side / 2, places.max(axis=0) + side / 2])
        axes.use_sticky_edges = False
        axes.margins(0.01)
        axes.autoscale()
        axes.set_axis_off()
    return figure


def colours_by_label(colour_by: str | None, labels: np.ndarray | None) -> bool:
    if colour_by not in (None, "label", "cluster"):
        raise InputError(f"`colour_by` must be label or cluster, not {colour_by!r}.")
    if colour_by == "label" and labels is None:
        raise InputError("The sets have no labels to colour by. Give them with `labels`.")
    return labels is not None and colour_by != "cluster"


def _draw_points(
    axes: Any, places: np.ndarray, values: np.ndarray, title: str
) -> tuple[np.ndarray, dict[int, str]]:
    """Gives each set's colour and, where the classes are too many for a legend, its class."""
    matplotlib, (names, (codes,)) = import_extra("matplotlib", "plot"), encode(values)
    style = {"s": np.clip(12_000 / len(places), 1, 30), "linewidths": 0, "rasterized": True}
    numbers = as_numbers(values)
    if numbers is not None and len(names) > _MOST_IN_LEGEND and np.nansum(numbers % 1):
        shades = matplotlib.colormaps["viridis"].with_extremes(bad=_BLANK)
        dots = axes.scatter(*places.T, c=numbers, cmap=shades, plotnonfinite=True, **style)
        axes.figure.colorbar(dots, label=title, shrink=0.6)
        return dots.to_rgba(numbers), {}
    palette = matplotlib.colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
    colours = np.where(codes[:, None] == NO_CODE, _BLANK, palette[codes % len(palette)])
    axes.scatter(*places.T, c=colours, **style)
    texts = [caption(name, 20) for name in names.tolist()]
    if len(names) > _MOST_IN_LEGEND:
        axes.set_title(f"Coloured by {title.lower()}. There are {len(names):,}, so colours repeat.")
        return colours, {row: texts[code] for row, code in enumerate(codes) if code != NO_CODE}
    keys = [*zip(texts, palette, strict=False), *[("(none)", _BLANK)] * (NO_CODE in codes)]
    dots = [axes.plot([], "o", color=colour)[0] for _, colour in keys]
    shown = [text for text, _ in keys]
    axes.figure.legend(dots, shown, title=title, loc="outside right center")
    return colours, {}


def _write_names(axes: Any, places: np.ndarray, codes: np.ndarray, names: dict[int, str]) -> None:
    """Each of the largest classes is named at its middle set, unless another name is there."""
    room, taken = np.ptp(places, axis=0) * [0.09, 0.02], np.empty((0, 2))
    for code in np.argsort(-np.bincount(codes[codes != NO_CODE]), kind="stable")[:_MOST_NAMED]:
        rows = np.flatnonzero(codes == code)
        row = rows[np.square(places[rows] - np.median(places[rows], axis=0)).sum(axis=1).argmin()]
        if not (abs(taken - places[row]) < room).all(axis=1).any():
            taken = np.vstack([taken, places[row]])
            axes.text(*places[row] + [0, room[1] / 2], names[row], fontsize=6, ha="center")


def _spread_images(
    collection: Map, images: Folder, side: float
) -> dict[tuple[int, int], tuple[int, Path]]:
    """A set and its image for cells of a grid. On a sparse map, sets spill into cells nearby."""
    waiting = np.random.default_rng(0).permutation(len(collection.places))[:_MOST_SETS_TRIED]
    homes = dict(zip(waiting, (collection.places[waiting] / side).round().tolist(), strict=True))
    files, n_missed = dict[tuple[int, int], tuple[int, Path]](), 0
    for right, up in _STEPS:
        for row, (x, y) in list(homes.items()):
            if (cell := (x + right, y + up)) not in files:
                del homes[row]
                if file := collection.listing.image(row, images):
                    files[cell] = row, file
                elif not files and (n_missed := n_missed + 1) >= _MOST_IMAGES_MISSED:
                    return files
        if len(files) >= _ENOUGH_THUMBNAILS:
            break
    return files


def _draw_thumbnail(
    axes: Any, file: Path, place: np.ndarray, side: float, colour: Any, name: str | None
) -> None:
    if not (picture := load_picture(file, _THUMBNAIL_PIXELS)):
        return
    size = np.array([picture.width, picture.height]) * side / max(picture[1:])
    (left, bottom), (right, top) = place - size / 2, place + size / 2
    axes.imshow(picture.pixels, cmap="gray", extent=(left, right, bottom, top), zorder=2)
    frame = [left, right, right, left], [bottom, bottom, top, top]
    axes.fill(*frame, fill=False, edgecolor=colour, linewidth=2, zorder=3)
    if name:
        axes.text(place[0], bottom - side / 40, name[:13], fontsize=5, ha="center", va="top")
