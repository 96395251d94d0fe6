"""Some sets against others, with the panels on whichever side is worth them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.matching.panels import Panels, build_panels
from dpmk.pyramid.matching.tiles import Matcher
from dpmk.pyramid.signing.signatures import Signatures

Others: TypeAlias = Panels | Sequence[Signatures]


class Pairing:
    """Each method gives (rows, others), as `Matcher`'s does.

    Panels that would serve only a few rows are not worth building. Give the others' signatures
    instead, and the rows get the panels.
    """

    def __init__(self, grids: Grids, rows: Signatures, others: Others) -> None:
        self._rows, self._others = rows, others
        self._matcher = Matcher(
            grids, others if isinstance(others, Panels) else build_panels([rows])
        )

    def values(self) -> np.ndarray:
        return self._table(self._matcher.values)

    def intersections(self, level: int) -> np.ndarray:
        return self._table(partial(self._matcher.intersections, level=level))

    def cosines(self) -> np.ndarray:
        return self._table(self._matcher.cosines)

    def _table(self, measure: Callable[[Signatures], np.ndarray]) -> np.ndarray:
        if isinstance(self._others, Panels):
            return measure(self._rows)
        return np.vstack([measure(part) for part in self._others]).T.copy()
