"""The kernels whose bins come from k-means, as scikit-learn transformers."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from dpmk.estimators.kernels import SetKernel
from dpmk.pyramid.grids.auto import AutoParameters
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.spatial import SpatialParameters
from dpmk.pyramid.grids.vocabulary import VocabularyParameters


@dataclass(eq=False, repr=False)
class VocabularyPMK(SetKernel):
    """The pyramid match on bins that hierarchical k-means finds in a sample of the features.

    The parameters that are not listed here are `DAPMK`'s.

    Parameters
    ----------
    branching
        The parts that each bin splits into at the next finer level.
    n_trees
        The number of pyramids that are averaged, each from a sample of its own.
    n_levels
        The levels of each pyramid. The last is a single bin.
    weights
        The worth of a match at each level; by default from its median bin diameter.
    binarize
        Keep of each value only whether it is above its column's median.
    balance
        Divide each column by its spread to this power, from 0 to 1.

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


@dataclass(eq=False, repr=False)
class AutoPMK(SetKernel):
    """The kernel to use when in doubt. It chooses all that matters from the features alone.

    It matches the roots of sets' shares in the bins of k-means trees, gives rare bins more weight,
    and blends in a comparison of the sets' means and deviations. It scales the columns itself.

    The parameters that are not listed here are `DAPMK`'s.

    Parameters
    ----------
    n_trees
        The number of pyramids that are averaged. More are slower and a little better.
    use_positions
        Whether features match only near the same place in their sets. By default they do if
        they have positions, and if like features lie in like places.

    Examples
    --------
    >>> import numpy as np
    >>> sets = [np.random.default_rng(m).normal(size=(m, 64)) for m in (30, 40, 50)]
    >>> AutoPMK().fit_transform(sets).diagonal()
    array([1., 1., 1.])
    """

    PARAMETERS = AutoParameters

    n_trees: int = 10
    _: KW_ONLY
    grids: Grids | None = None
    random_state: Any = 0
    use_positions: bool | None = None
    mass: str = "root"
    rarity: float = 3.0
    pooling: float | str = "auto"


@dataclass(eq=False, repr=False)
class SpatialPMK(SetKernel):
    """The spatial pyramid kernel: features match if they are one word and lie in one cell.

    The sets need positions, as a store of images or a `FeatureSet` has.

    The parameters that are not listed here are `DAPMK`'s.

    Parameters
    ----------
    n_words
        The size of a vocabulary, which k-means finds in a sample of the features.
    n_vocabularies
        The number of pyramids that are averaged, each with its own vocabulary.
    n_levels
        The grids of cells. Three are the whole set, 2 x 2 and 4 x 4.

    Examples
    --------
    >>> import numpy as np, dpmk
    >>> words, corners = np.eye(2).repeat(4, axis=0), np.eye(2).repeat(4, axis=0)
    >>> sets = [dpmk.FeatureSet(words, corners), dpmk.FeatureSet(words, corners[::-1])]
    >>> SpatialPMK().fit_transform(sets)[0]
    array([1.  , 0.25])
    """

    PARAMETERS = SpatialParameters

    n_words: int = 200
    n_vocabularies: int = 4
    n_levels: int = 3
    weights: Any = None
    normalize: bool = True
    grids: Grids | None = None
    random_state: Any = 0
