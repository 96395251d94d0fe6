"""A query's image beside those of its neighbours."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from dpmk.columns import as_text
from dpmk.errors import InputError, import_extra
from dpmk.evaluate.plots.figures import caption, check_plot_destination, new_figure
from dpmk.evaluate.retrieval.ranking import Ranking
from dpmk.ingest.options import SIFT
from dpmk.ingest.sources import find_image
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.publishing.header import read_header

MOST_IMAGES = 120
_PER_ROW = 6
_THUMBNAIL = (256, 256)
_COLOURS = {True: "tab:blue", False: "tab:orange", None: "lightgrey"}


def plot_neighbours(
    ranking: Ranking,
    path: "PathLike | None" = None,
    images: "str | os.PathLike[str] | None" = None,
) -> Any:
    """A contact sheet of a one-query ranking. Blue frames its class, and orange any other.

    Ids are paths below the folders that `ingest_files` read, or else below `images`.
    """
    if len(ranking.rows) != 1 or ranking.positions.shape[1] >= MOST_IMAGES:
        raise InputError(f"A contact sheet shows one query and under {MOST_IMAGES} neighbours.")
    query, *_ = ranking.query_ids.tolist()
    of_query, of_columns = _records(ranking, images)
    labels = ranking.row_labels
    label = None if labels is None else as_text(labels.item(ranking.rows[0]))
    cells = [(find_image(of_query, query), "Query", query, label, "black")]
    for _, rank, set_id, score, other, _ in ranking.records():
        colour = _COLOURS[label == as_text(other) if label and other is not None else None]
        title = f"#{rank}  {score:.3f}"
        cells.append((find_image(of_columns, set_id), title, set_id, other, colour))
    if not any(files := [cell[0] for cell in cells]):
        raise InputError(
            f"Found no image of {query!r} or its neighbours. A contact sheet needs sets that came "
            "from images. If those are elsewhere now, give their folder with `images`."
        )
    check_plot_destination(path, ranking.result, *files)
    shape = -(-len(cells) // _PER_ROW), min(len(cells), _PER_ROW)
    with new_figure(path, 1.7 * shape[1], 2.1 * shape[0]) as figure:
        for number, cell in enumerate(cells, 1):
            _draw(figure.add_subplot(*shape, number), *cell)
    return figure


def _records(ranking: Ranking, images: Any) -> tuple[Any, Any]:
    """Where to look for the query's image, and for its neighbours'."""
    result = ranking.result
    against = result.header.get("against")
    of_columns = (read_header(Location.of(against)) or {}) if against else result.header
    given = [] if images is None else [os.fspath(images)]

    def folders(record: Any) -> dict[str, Any]:
        own = record["sources"] if record and record.get("method") == SIFT else []
        return {"method": SIFT, "sources": [*own, *given]}

    return folders(result.extraction), folders(of_columns.get("extraction"))


def _draw(axes: Any, file: Path | None, title: str, set_id: Any, label: Any, colour: str) -> None:
    if (pixels := _thumbnail(file) if file else None) is None:
        axes.text(0.5, 0.5, "no image", ha="center", va="center", color="grey")
        axes.set_box_aspect(1)
    else:
        axes.imshow(pixels, cmap="gray")
    axes.set(xticks=[], yticks=[])
    axes.set_title(f"{title}  {caption(as_text(label), 12)}".strip(), fontsize=9)
    axes.set_xlabel(caption(set_id), fontsize=7)
    axes.spines[:].set(color=colour, linewidth=3)


def _thumbnail(file: Path) -> np.ndarray | None:
    pillow = import_extra("PIL.Image", "plot")  # which comes with matplotlib
    try:
        with pillow.open(file) as image:
            image.draft(None, _THUMBNAIL)
            upright = import_extra("PIL.ImageOps", "plot").exif_transpose(image)
            # RGB would clip the values of a 16-bit image.
            small = upright.convert("F" if image.mode[0] in "IF" else "RGB")
    except (OSError, ValueError, pillow.DecompressionBombError):
        return None
    small.thumbnail(_THUMBNAIL)
    return np.asarray(small)
