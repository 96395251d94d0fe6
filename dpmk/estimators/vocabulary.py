"""The vocabulary-guided kernel as a scikit-learn transformer."""

from typing import Any

from dpmk.estimators.kernels import SetKernel
from dpmk.pyramid.grids import Grids


class VocabularyPMK(SetKernel):
    """The pyramid match on bins that hierarchical k-means finds in a sample of the features.

    Parameters
    ----------
    branching : the parts that each bin splits into at the next finer level.
    n_trees : the number of pyramids that are averaged, each from a sample of its own.
    n_levels : the levels of each pyramid. The last is a single bin.
    weights : the worth of a match at each level; by default from its median bin diameter.
    binarize : keep of each value only whether it is above its column's median.
    balance : divide each column by its spread to this power, from 0 to 1.

    The other parameters are `DAPMK`'s.

    Examples
    --------
    >>> import numpy as np
    >>> sets = [np.random.default_rng(m).normal(size=(m, 64)) for m in (30, 40, 50)]
    >>> VocabularyPMK().fit(sets[:2]).transform(sets).shape
    (3, 2)
    """

    def __init__(
        self,
        branching: int = 5,
        n_trees: int = 10,
        n_levels: int = 6,
        weights: Any = None,
        normalize: bool = True,
        grids: Grids | None = None,
        random_state: Any = 0,
        *,
        binarize: bool = False,
        balance: float = 0.0,
        standardize: bool = False,
        unit_length: bool = False,
        max_features: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.branching = branching
        self.n_trees = n_trees
        self.n_levels = n_levels
        self.weights = weights
        self.normalize = normalize
        self.grids = grids
        self.random_state = random_state
        self.binarize = binarize
        self.balance = balance
        self.standardize = standardize
        self.unit_length = unit_length
        self.max_features = max_features
        self.n_jobs = n_jobs

    def _own_parameters(self) -> dict[str, Any]:
        sizes = {"branching": self.branching, "n_pyramids": self.n_trees}
        return {"kind": "vocabulary", "binarize": self.binarize, "balance": self.balance, **sizes}
