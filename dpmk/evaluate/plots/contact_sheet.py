"""Queries' images beside those of their neighbours."""

from pathlib import Path
from typing import Any, NamedTuple

from dpmk.errors import InputError, import_extra
from dpmk.evaluate.plots.figures import caption, check_plot_destination, new_figure
from dpmk.evaluate.plots.pictures import load_picture
from dpmk.ingest.listing import Folder
from dpmk.storage.files.location import PathLike

MOST_IMAGES = 120
_PER_ROW, _THUMBNAIL = 6, 256
_QUERY, _SAME, _OTHER, _UNKNOWN = "Query", "The query's class", "Another class", "No label"
_SAME_AS_FIRST = "The class of #1"
_FRAMES = {_QUERY: "black", _SAME: "tab:blue", _SAME_AS_FIRST: "tab:green"}
_FRAMES |= {_OTHER: "tab:orange", _UNKNOWN: "lightgrey"}


class _Cell(NamedTuple):
    file: Path | None
    title: str
    set_id: Any
    label: str
    frame: str


def plot_neighbours(ranking: Any, path: "PathLike | None" = None, images: Folder = None) -> Any:
    """Draw each query's image beside its neighbours', and return the figure.

    It takes the result of `Index.search` or `rank_neighbours`. The frames show the classes. If the
    images have moved since they were ingested, give their folder as `images`.
    """
    queries, columns, (n_queries, k) = ranking.queries, ranking.columns, ranking.positions.shape
    check_sheet_size(n_queries, k)
    lists = [_cells(ranking, queries, columns, row, images) for row in range(n_queries)]
    if not any(files := [cell.file for cells in lists for cell in cells]):
        raise InputError(
            f"Found no image of {queries.ids.item(0)!r} or its neighbours. A contact sheet needs "
            "sets that came from images. If those are elsewhere now, give their folder with "
            "`images`."
        )
    check_plot_destination(path, queries, columns, *files)
    width = min(k + 1, _PER_ROW)
    n_lines = -(-(k + 1) // width)  # for each query
    with new_figure(path, max(1.7 * width, 5), 2.1 * n_lines * n_queries + 0.3) as figure:
        for row, cells in enumerate(lists):
            for number, cell in enumerate(cells, row * n_lines * width + 1):
                _draw(figure.add_subplot(n_lines * n_queries, width, number), cell)
        _explain_frames(figure, {cell.frame for cells in lists for cell in cells})
    return figure


def check_sheet_size(n_queries: int, k: int) -> None:
    if not 0 < n_queries * (k + 1) <= MOST_IMAGES:
        raise InputError(
            f"A contact sheet shows up to {MOST_IMAGES} images, and {n_queries:,} queries with "
            f"{k:,} neighbours each make {n_queries * (k + 1):,}. Ask for fewer."
        )


def _cells(ranking: Any, queries: Any, columns: Any, row: int, images: Folder) -> list[_Cell]:
    """Where the query has no label, the neighbours' classes are compared with the first one's."""
    label, positions = queries.label(row), ranking.positions[row].tolist()
    cells = [_Cell(queries.image(row, images), _QUERY, queries.ids.item(row), label, _QUERY)]
    same = _SAME
    if not label and positions:
        label, same = columns.label(positions[0]), _SAME_AS_FIRST
    for rank, (position, score) in enumerate(zip(positions, ranking.scores[row], strict=True), 1):
        other, file = columns.label(position), columns.image(position, images)
        frame = _UNKNOWN if not label or not other else same if other == label else _OTHER
        title = f"#{rank}  {score:#.4g}" if abs(score) >= 1 else f"#{rank}  {score:.3f}"
        cells.append(_Cell(file, title, columns.ids.item(position), other, frame))
    return cells


def _draw(axes: Any, cell: _Cell) -> None:
    if picture := load_picture(cell.file, _THUMBNAIL):
        picture.draw(axes)
    else:
        axes.text(0.5, 0.5, "no image", ha="center", va="center", color="grey")
        axes.set_box_aspect(1)
    axes.set(xticks=[], yticks=[])
    axes.set_title(f"{cell.title}  {caption(cell.label, 12)}".strip(), fontsize=9)
    axes.set_xlabel(caption(cell.set_id), fontsize=7)
    axes.spines[:].set(color=_FRAMES[cell.frame], linewidth=3)


def _explain_frames(figure: Any, used: set[str]) -> None:
    patch = import_extra("matplotlib.patches", "plot").Patch
    keys = [patch(label=n, edgecolor=c, fill=False, lw=2) for n, c in _FRAMES.items() if n in used]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
