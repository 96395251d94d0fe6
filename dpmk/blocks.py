"""Grouping consecutive items into blocks of a bounded size."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike


def group_into_blocks(*limits: tuple[ArrayLike, float]) -> Iterator[slice]:
    """Each limit is a size for each item, and the most that one block's sizes may add up to.

    An item that is too large for any block gets one of its own.
    """
    totals = [(offsets_of(sizes), most) for sizes, most in limits]
    start = 0
    while start < len(totals[0][0]) - 1:
        fitting = min(sums.searchsorted(sums[start] + int(most), "right") for sums, most in totals)
        stop = max(int(fitting) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def offsets_of(sizes: ArrayLike) -> np.ndarray:
    """Where each of a run of pieces starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
