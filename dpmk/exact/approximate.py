"""Matching sets that are too large for the solver, a bin of a pyramid at a time.

Each level of the pyramid cuts its bins in two, until a bin is small enough to solve. That gives a
first matching. Further pyramids, with other cuts, then mend the pairs that a cut had parted.
"""

from collections.abc import Iterator

import numpy as np

from dpmk.exact.assignment import match_rows
from dpmk.exact.vectors import paired_distances
from dpmk.pyramid.grids.kmeans import grow_tree
from dpmk.pyramid.grids.trees import Points
from dpmk.pyramid.native.jit import read_only

_BIN_SIDE = 1024
_ROUNDS = 6
_VOTERS = 256
_ROWS_AT_ONCE = 2**14

Rows = tuple[np.ndarray, np.ndarray]


def match_by_pyramid(small: np.ndarray, large: np.ndarray) -> np.ndarray:
    """As `match_rows`."""
    rng, every = np.random.default_rng(0), np.arange(len(small))
    partners = np.empty(len(small), np.int64)

    def rematch(bins: Iterator[Rows]) -> None:
        for rows, columns in bins:
            own = match_rows(read_only(small[rows]), read_only(large[columns]))
            partners[rows] = columns[own]

    rematch(_bins_of_features(small, large, every, np.arange(len(large)), rng))
    for number in range(_ROUNDS):
        # Near copies that a cut has parted are among the worst pairs, and find each other there.
        distances, before = paired_distances(small, large[partners]), partners.copy()
        worst = distances.argsort()[len(small) - len(small) // (2 << number % 3) :]
        columns = np.setdiff1d(np.arange(len(large)), np.delete(partners, worst))
        rematch(_bins_of_features(small, large, worst, columns, rng))
        if paired_distances(small[worst], large[partners[worst]]).sum() > distances[worst].sum():
            partners[:] = before
        rematch(_bins_of_pairs(small, large, partners, rng))
    return partners


def _bins_of_features(
    small: np.ndarray,
    large: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[Rows]:
    """The larger set's cut moves, if it must, so that each bin has a partner for each row."""
    if len(rows) < 2 or len(rows) * len(columns) <= _BIN_SIDE**2:
        yield from [(rows, columns)] if len(rows) else []
        return
    direction, n_low = _choose_cut(small, rows, rng)
    (rows, own), (columns, others) = (
        _sorted_along(direction, *side) for side in ((small, rows), (large, columns))
    )
    cut = np.clip(others.searchsorted(own[n_low]), n_low, len(columns) - len(rows) + n_low)
    yield from _bins_of_features(small, large, rows[:n_low], columns[:cut], rng)
    yield from _bins_of_features(small, large, rows[n_low:], columns[cut:], rng)


def _bins_of_pairs(
    small: np.ndarray, large: np.ndarray, partners: np.ndarray, rng: np.random.Generator
) -> Iterator[Rows]:
    """A pair goes whole to the bin of its midpoint, so solving a bin can only lower the cost."""
    points, owners = large.copy(), np.full(len(large), -1)
    points[partners], owners[partners] = (small + large[partners]) / 2, np.arange(len(small))
    waiting = [np.arange(len(large))]
    while waiting:
        columns = waiting.pop()
        rows = owners[columns][owners[columns] >= 0]
        if len(rows) * len(columns) > _BIN_SIDE**2:
            direction, n_low = _choose_cut(points, columns, rng)
            waiting += np.split(_sorted_along(direction, points, columns)[0], [n_low])
        elif len(rows):
            yield rows, columns


def _choose_cut(
    points: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """The direction between two means, and how many of the rows go on the low side."""
    voters = points[rng.choice(rows, _VOTERS)]
    voters -= voters.mean(axis=0)
    voters /= abs(voters).max() or 1  # a tree's centres are float32
    centres = grow_tree(Points.of(voters), np.arange(_VOTERS), 2, 1).centres
    return centres[-1] - centres[0], max(int(len(rows) * rng.uniform(0.35, 0.65)), 1)


def _sorted_along(direction: np.ndarray, points: np.ndarray, rows: np.ndarray) -> Rows:
    bands = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
    heights = np.concatenate([points[band] @ direction for band in bands])
    order = heights.argsort()
    return rows[order], heights[order]
