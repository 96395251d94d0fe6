"""Making and saving matplotlib figures, with no display and none of pyplot's global state."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dpmk.errors import InputError, import_extra
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.spreadsheet import check_destination

log = logging.getLogger(__name__)

FORMATS = ("png", "svg", "pdf")
# A "$" in a user's label must not start a formula.
_STYLE = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "savefig.dpi": 130}


def check_plot_destination(path: "PathLike | None", *inputs: Any) -> None:
    """Refuse, before the work, a plot that could not be saved."""
    if path is not None:
        import_extra("matplotlib", "plot")
        if _format_of(path) not in FORMATS:
            raise InputError(f"A plot's name must end in .{', .'.join(FORMATS)}, unlike {path}.")
        check_destination(path, *inputs)


@contextmanager
def new_figure(path: "PathLike | None", width: float, height: float) -> Iterator[Any]:
    """A figure, which is saved at the block's end if there is a path."""
    check_plot_destination(path)
    with import_extra("matplotlib", "plot").rc_context(_STYLE):
        figure = import_extra("matplotlib.figure", "plot").Figure((width, height))
        figure.set_layout_engine("constrained")
        yield figure
        if path is not None:
            _save(figure, path)


def _save(figure: Any, path: PathLike) -> None:
    content, kind = io.BytesIO(), _format_of(path)
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        maker = "Software" if kind == "png" else "Creator"
        figure.savefig(content, format=kind, metadata={maker: "dpmk"})
    if any("missing from" in str(complaint.message) for complaint in complaints):
        log.info("The plot's font lacks some characters. Set font.family in your matplotlibrc.")
    Location.of(path).write(content.getvalue())


def _format_of(path: PathLike) -> str:
    return Location.of(path).address.rpartition(".")[2].lower()


def caption(value: Any, most: int = 28) -> str:
    """Users' text on one short line. Ids and paths differ most at their end."""
    text = "".join(c if c.isprintable() else "?" for c in str(value))
    return text if len(text) <= most else "…" + text[1 - most :]
