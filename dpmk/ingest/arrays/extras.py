"""Finding the positions and weights that lie beside an array of features."""

from collections.abc import Mapping
from typing import Any

from dpmk.errors import InputError
from dpmk.ingest.options import EXTRA_OPTIONS, Options
from dpmk.pyramid.feature_set import ROW_SHAPES
from dpmk.pyramid.sets import REAL_KINDS

POSITION_NAMES = ("coords", "keypoints", "positions")


def extra_names(arrays: Mapping[str, Any], key: str, options: Options) -> dict[str, list[str]]:
    """For each extra, the arrays that may hold it: the one that was named, or the usual ones."""
    names = {extra: [name] for extra in EXTRA_OPTIONS if (name := options.source_of(extra))}
    if options.positions is None:
        names["positions"] = [name for name in POSITION_NAMES if name in arrays and name != key]
    return names


def fitting_extras(
    offered: Mapping[str, list[Any]], rows: tuple[int, ...], options: Options
) -> dict[str, Any]:
    """Of the arrays offered for each extra, the first that fits features in `rows`."""
    found = {}
    for extra, arrays in offered.items() if all(rows) else ():
        if fitting := [array for array in arrays if fits(array, extra, rows)]:
            array, shape = fitting[0], rows + _row_shape(fitting[0], extra)
            found[extra] = array if array.shape == shape else array[:].reshape(shape)
        elif name := options.source_of(extra):
            needed = " or ".join(str(rows + row_shape) for row_shape in ROW_SHAPES[extra])
            raise InputError(
                f"`{EXTRA_OPTIONS[extra]}={name!r}` holds {arrays[0].dtype} in shape "
                f"{arrays[0].shape}, but its features need numbers in shape {needed}."
            )
    return found


def fits(array: Any, extra: str, rows: tuple[int, ...]) -> bool:
    """Axes of length 1 do not count, since MATLAB has no vectors and batches of one are common."""
    row_shape = _row_shape(array, extra)
    found, needed = ([n for n in shape if n != 1] for shape in (array.shape, rows + row_shape))
    is_numbers = array.dtype.kind in REAL_KINDS and bool(array.shape)
    return is_numbers and row_shape in ROW_SHAPES[extra] and found == needed


def _row_shape(array: Any, extra: str) -> tuple[int, ...]:
    return tuple(array.shape[-1:]) if extra == "positions" else ()
