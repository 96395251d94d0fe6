"""The images that sets came from, made small enough to draw."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dpmk.errors import import_extra

_ORIENTATION, _FIRST_SIDEWAYS = 0x0112, 5  # in EXIF


class Picture(NamedTuple):
    pixels: np.ndarray
    width: int  # of the upright original, in whose pixels positions are given
    height: int

    def draw(self, axes: Any, left: float = 0, scale: float = 1, **style: Any) -> None:
        extent = left, left + self.width * scale, self.height * scale, 0
        axes.imshow(self.pixels, cmap="gray", extent=extent, **style)

    def holds(self, positions: np.ndarray) -> bool:
        """Whether these can be places in it."""
        size = np.array([self.width, self.height])
        return positions.shape[1] == 2 and bool((abs(positions - size / 2) <= size / 2 + 1).all())


def load_picture(file: Path | None, most_side: int, in_grey: bool = False) -> Picture | None:
    """None if there is no such image, or if it cannot be read."""
    if file is None:
        return None
    pillow = import_extra("PIL.Image", "plot")  # which comes with matplotlib
    try:
        with pillow.open(file) as image:
            is_sideways = image.getexif().get(_ORIENTATION, 1) >= _FIRST_SIDEWAYS
            size = image.size[::-1] if is_sideways else image.size
            image.draft(None, (most_side, most_side))
            upright = import_extra("PIL.ImageOps", "plot").exif_transpose(image)
            # RGB would clip the values of a 16-bit image.
            small = upright.convert("F" if in_grey or image.mode[0] in "IF" else "RGB")
    except (OSError, ValueError, pillow.DecompressionBombError):
        return None
    small.thumbnail((most_side, most_side))
    return Picture(np.asarray(small), *size)
