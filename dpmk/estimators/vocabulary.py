"""The vocabulary-guided kernel as a scikit-learn transformer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from dpmk.estimators.kernels import SetKernel
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.vocabulary import VocabularyParameters


@dataclass(eq=False, repr=False)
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

    PARAMETERS = VocabularyParameters

    branching: int = 5
    n_trees: int = 10
    n_levels: int = 6
    weights: Any = None
    normalize: bool = True
    grids: Grids | None = None
    random_state: Any = 0
    _: KW_ONLY
    binarize: bool = False
    balance: float = 0.0
