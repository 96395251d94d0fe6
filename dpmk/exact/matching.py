"""The best partial matching of two sets' features."""

import logging
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.exact.approximate import match_by_pyramid
from dpmk.exact.assignment import match_rows
from dpmk.exact.vectors import as_real, paired_distances
from dpmk.pyramid.sets import as_set, check_dimension, first_non_finite_row
from dpmk.tables import Table, Tabular

log = logging.getLogger(__name__)

PAIRS_SOLVED_EXACTLY = 5000**2
MOST_PAIRS = 20_000**2  # 5 GB, and minutes


class Matching(tuple[np.ndarray, np.ndarray], Tabular):
    """Unpacks as `pairs, distances`. A pair is a row of the first set and a row of the second.

    `is_exact` is False if the sets were so large that a slightly cheaper matching may exist.
    """

    pairs = property(lambda self: self[0])
    distances = property(lambda self: self[1])
    is_exact = True

    def __repr__(self) -> str:
        mean = f", {self.distances.mean():.4g} apart on average" if len(self.pairs) else ""
        quality = "" if self.is_exact else ", approximate"
        return f"<Matching of {len(self.pairs):,} pairs{mean}{quality}>"

    def table(self) -> Table:
        return {"row_a": self.pairs[:, 0], "row_b": self.pairs[:, 1], "distance": self.distances}


def match(a: Any, b: Any, *, exact: bool = False) -> Matching:
    """Give each feature of the smaller set its own partner, for the least total Euclidean distance.

    `pairs` is (min(len(a), len(b)), 2), in the order of `a`'s rows. Positions and weights play no
    part. Past 25 million possible pairs the answer is approximate, unless `exact` is set.

    >>> pairs, distances = match([[0, 0], [9, 9]], [[9, 8], [5, 5], [0, 2]])
    >>> pairs.tolist(), distances.tolist()
    ([[0, 2], [1, 0]], [2.0, 1.0])
    """
    a, b = _checked(a, "The first set"), _checked(b, "The second set")
    if not len(a) or not len(b):
        return Matching((np.empty((0, 2), np.int64), np.empty(0)))
    check_dimension(b.shape[1], a.shape[1], "The second set")
    if exact:
        check_solvable(len(a), len(b), "Drop `exact`.")
    is_exact, order = exact or len(a) * len(b) <= PAIRS_SOLVED_EXACTLY, -1 if len(a) > len(b) else 1
    if not is_exact:
        log.info(
            f"Sets of {len(a):,} and {len(b):,} features are matched a part at a time, so the "
            "result is approximate. For the very best one, give `exact=True`."
        )
    one, other = as_real(a), as_real(b)

    solver = match_rows if is_exact else match_by_pyramid
    partners = solver(*(one, other)[::order])
    pairs = np.column_stack((np.arange(len(partners)), partners)[::order])
    pairs = pairs[pairs[:, 0].argsort()]
    found = Matching((pairs, paired_distances(one[pairs[:, 0]], other[pairs[:, 1]])))
    found.is_exact = is_exact
    return found


def check_solvable(size: int, other_size: int, cure: str) -> None:
    if int(size) * int(other_size) > MOST_PAIRS:
        raise InputError(
            f"Sets of {size:,} and {other_size:,} features are too large to match exactly: the "
            f"limit is {MOST_PAIRS:,} possible pairs. {cure}"
        )


def _checked(values: Any, name: str) -> np.ndarray:
    features = np.asarray(as_set(values, name))
    if (row := first_non_finite_row(features)) is not None:
        raise InputError(f"{name} holds NaN or an infinite value in row {row}. Drop or fill it.")
    return features
