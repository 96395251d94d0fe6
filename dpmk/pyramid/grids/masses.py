"""What a set's features in one bin are worth in a match, if not simply their count."""

from dataclasses import dataclass

import numpy as np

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
        if not len(self.keys):
            return np.full(len(keys), self.other_weight, np.float32)
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        is_listed = self.keys[places] == keys
        return np.where(is_listed, self.weights[places], np.float32(self.other_weight))
