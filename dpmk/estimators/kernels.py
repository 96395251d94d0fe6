"""The kernels as scikit-learn transformers: sets in, rows of a kernel matrix out."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dpmk.errors import InputError
from dpmk.estimators.base import SetTransformer, n_threads_of, seed_of, sets_of
from dpmk.progress import Progress, as_progress
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.grids.uniform import DAPMKParameters, PMKParameters
from dpmk.pyramid.matching.matrix import Columns, sign_sets

_PYRAMID_COUNTS = ("n_projections", "n_shifts", "n_trees", "n_vocabularies")


@dataclass(eq=False, repr=False, kw_only=True)
class SetKernel(SetTransformer):
    """What all the kernels share. Their parameters are named as their kind of grids names them."""

    PARAMETERS: ClassVar[type[KernelParameters]]
    if TYPE_CHECKING:  # each kernel takes these by position too
        normalize: bool = True
        grids: Grids | None = None
        random_state: Any = 0
    standardize: bool = False
    unit_length: bool = False
    max_features: int | None = None
    mass: str = "count"
    rarity: float = 0.0
    pooling: float | str = 0.0
    n_jobs: int | None = -1

    def request(self) -> KernelParameters | Grids:
        """The given grids, or else the checked parameters from which to choose them."""
        if self.grids is None:
            given = {"n_pyramids" if n in _PYRAMID_COUNTS else n: v for n, v in vars(self).items()}
            names = given.keys() & {field.name for field in fields(self.PARAMETERS)}
            return self.PARAMETERS(**{name: given[name] for name in names}, seed=seed_of(self))
        if not isinstance(self.grids, Grids):
            raise InputError("`grids` must be a fitted kernel's `grids_` or a Gram's `grids`.")
        return self.grids.with_normalize(getattr(self, "normalize", True))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the grids, unless they were given, and keep the sets' signatures."""
        return self._fit(X, as_progress(True))

    def _fit(self, X: Any, progress: Progress) -> Self:
        sets, n_threads = sets_of(X), n_threads_of(self)
        grids = fit_grids(self, sets, n_threads=n_threads)
        self.columns_ = Columns(grids, sign_sets(grids, sets, n_threads, progress), n_threads)
        self.grids_ = grids
        self.n_features_in_ = grids.dimension
        self._n_features_out = len(sets)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """The Gram matrix (n, n) of the sets."""
        progress = as_progress(True)
        return self._fit(X, progress).columns_.gram(progress=progress)

    def transform(self, X: Any) -> np.ndarray:
        """The kernel (n, n_train) between these sets and the fitted ones."""
        check_is_fitted(self)
        self.columns_.n_threads = n_threads = n_threads_of(self)
        rows = sign_sets(self.grids_, sets_of(X), n_threads, progress := as_progress(True))
        return self.columns_.match(rows, progress=progress)


@dataclass(eq=False, repr=False)
class DAPMK(SetKernel):
    """The Dimension Amnesic Pyramid Match Kernel: pyramid matches on random projections.

    Parameters
    ----------
    n_components
        The dimension k of each projection.
    n_projections
        The number H of pyramids that are averaged.
    n_levels
        The levels L of each pyramid. The last is a single bin.
    finest_side
        The side of the finest bins, or "auto" to estimate it from a sample.
    weights
        The worth of a match at each level; 1, 1/2, 1/4... by default.
    normalize
        Divide by sqrt(K(X, X) * K(Y, Y)).
    grids
        Grids to use as they are. Then only `normalize` and `n_jobs` still count.
    random_state
        The seed of the projections, shifts and samples.
    standardize
        First give each column mean 0 and deviation 1.
    unit_length
        Then scale each feature to length 1.
    max_features
        Use a seeded sample of this many features of any larger set.
    mass
        What a set's features in a bin are worth: "count", "share", "root" or "presence".
    rarity
        Weight each bin by log(sets / sets that hold it), to this power.
    pooling
        The share of the kernel that compares sets' means and deviations, or "auto".
    n_jobs
        Threads; -1 is one for each core.

    Examples
    --------
    >>> import numpy as np
    >>> sets = [np.random.default_rng(m).normal(size=(m, 64)) for m in (30, 40, 50)]
    >>> DAPMK().fit(sets[:2]).transform(sets).shape
    (3, 2)
    """

    PARAMETERS = DAPMKParameters

    n_components: int = 30
    n_projections: int = 10
    n_levels: int = 6
    finest_side: float | str = "auto"
    weights: Any = None
    normalize: bool = True
    grids: Grids | None = None
    random_state: Any = 0


@dataclass(eq=False, repr=False)
class PMK(SetKernel):
    """The pyramid match kernel, averaged over `n_shifts` random shifts; 0 is one unshifted grid.

    The other parameters are `DAPMK`'s.

    Examples
    --------
    >>> x, y = [[0], [4], [8], [12], [16]], [[0], [4], [9], [13], [18]]
    >>> PMK(n_shifts=0, n_levels=4, finest_side=1, normalize=False).fit([x]).transform([y])
    array([[3.25]])
    """

    PARAMETERS = PMKParameters

    n_shifts: int = 10
    n_levels: int = 6
    finest_side: float | str = "auto"
    weights: Any = None
    normalize: bool = True
    grids: Grids | None = None
    random_state: Any = 0
