"""What a set's features in one bin are worth in a match, if not simply their count."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpmk.pyramid.native.jit import read_only
from dpmk.pyramid.native.keys import find_keys, table_of

COUNT, SHARE, ROOT, PRESENCE = MASSES = "count", "share", "root", "presence"

UNITS = 4
"""What a usual bin's mass is rounded to. More is finer, and is matched more slowly."""


@dataclass(frozen=True, eq=False)
class Masses:
    """A bin's mass is its count, the root of that, or 1, times the bin's weight, times a factor.

    With `has_one_total`, the factor brings each level of each pyramid to `scale` in all.
    Otherwise it is `scale` itself. Masses are then rounded, but never down to 0.
    """

    scale: float
    keys: np.ndarray  # ascending: the bins that have a weight of their own
    weights: np.ndarray
    other_weight: float = 1.0
    has_one_total: bool = False

    def weights_of(self, keys: np.ndarray) -> np.ndarray:
        places = find_keys(self._table, read_only(self.keys), keys)
        return self._every_weight[places]

    @cached_property
    def _table(self) -> np.ndarray:
        return table_of(read_only(self.keys))

    @cached_property
    def _every_weight(self) -> np.ndarray:
        """The last is for a key that is not found."""
        return np.append(self.weights, np.float32(self.other_weight))
