"""The paper's matching cost."""

from dataclasses import replace
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.estimators.base import sets_of
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.uniform import UniformGrids
from dpmk.pyramid.matching.matrix import Columns, sign_sets


def matching_cost(sets: Any, others: Any = None, *, grids: Grids) -> np.ndarray:
    """Estimates of the L1 cost of the best matching, in the binned space: (sets, others).

    A pair first matched at level i costs `dimension * finest_side * 2**i`, averaged over the
    pyramids. This is no kernel and no metric, and means something only for sets of equal size.
    """
    if not isinstance(grids, UniformGrids) or grids.masses or grids.pooling:
        raise InputError("The matching cost needs the `grids_` of a fitted DAPMK or PMK of counts.")
    # Powers of two differ exactly, so the bins' side is multiplied in only at the end.
    costs = 2.0 ** np.arange(grids.n_levels)
    costing = replace(grids.with_normalize(False), weights=costs)
    rows = sign_sets(costing, sets_of(sets))
    columns = Columns(costing, rows if others is None else sign_sets(costing, sets_of(others)))
    matrix = columns.gram() if others is None else columns.match(rows)
    return matrix * (grids.shifts.shape[1] * grids.finest_side)
