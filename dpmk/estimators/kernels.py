"""The kernels as scikit-learn transformers: sets in, rows of a kernel matrix out."""

import numbers
from typing import Any, Self

import numpy as np
from joblib import cpu_count
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from dpmk.errors import InputError
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.matrix import Columns, sign_sets
from dpmk.pyramid.parameters import KernelParameters
from dpmk.pyramid.sets import as_sets

_SHARED = ("n_levels", "weights", "normalize", "standardize", "unit_length", "max_features")


class SetKernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """What all the kernels share. `X` is a list of (m, d) arrays, an (n, m, d) array or a store."""

    grids: Grids | None
    normalize: bool
    random_state: Any
    n_jobs: int | None

    def _own_parameters(self) -> dict[str, Any]:
        raise NotImplementedError

    def request(self) -> KernelParameters | Grids:
        """The given grids, or else the checked parameters from which to choose them."""
        if self.grids is None:
            shared = {name: getattr(self, name) for name in _SHARED if hasattr(self, name)}
            return KernelParameters(**self._own_parameters(), **shared, seed=self._seed())
        if not isinstance(self.grids, Grids):
            raise InputError("`grids` must be a fitted kernel's `grids_` or a Gram's `grids`.")
        return self.grids.with_normalize(self.normalize)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the grids, unless they were given, and keep the sets' signatures."""
        request, sets = self.request(), as_sets(X)
        if not len(sets):
            raise InputError("There are no sets to fit.")
        grids = fit_grids(request, sets)
        self.columns_ = Columns(grids, sign_sets(grids, sets, self._n_threads()), self._n_threads())
        self.grids_ = grids
        self.n_features_in_ = grids.dimension
        self._n_features_out = len(sets)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """The Gram matrix (n, n) of the sets."""
        return self.fit(X).columns_.gram()

    def transform(self, X: Any) -> np.ndarray:
        """The kernel (n, n_train) between these sets and the fitted ones."""
        check_is_fitted(self)
        self.columns_.n_threads = self._n_threads()
        return self.columns_.match(sign_sets(self.grids_, as_sets(X), self._n_threads()))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    def _seed(self) -> Any:
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState):
            return check_random_state(self.random_state).randint(2**31 - 1)
        if isinstance(self.random_state, np.random.Generator):
            return self.random_state.integers(2**31 - 1)
        return self.random_state

    def _n_threads(self) -> int:
        if self.n_jobs == 0 or not isinstance(self.n_jobs, numbers.Integral | None):
            raise InputError(f"n_jobs must be a whole number other than 0, not {self.n_jobs!r}.")
        if self.n_jobs is None or self.n_jobs > 0:
            return self.n_jobs or 1
        return max(cpu_count() + 1 + self.n_jobs, 1)


class DAPMK(SetKernel):
    """The Dimension Amnesic Pyramid Match Kernel: pyramid matches on random projections.

    Parameters
    ----------
    n_components : the dimension k of each projection.
    n_projections : the number H of pyramids that are averaged.
    n_levels : the levels L of each pyramid. The last is a single bin.
    finest_side : the side of the finest bins, or "auto" to estimate it from a sample.
    weights : the worth of a match at each level; 1, 1/2, 1/4... by default.
    normalize : divide by sqrt(K(X, X) * K(Y, Y)).
    grids : grids to use as they are. Then only `normalize` and `n_jobs` still count.
    random_state : the seed of the projections, shifts and samples.
    standardize : first give each column mean 0 and deviation 1.
    unit_length : then scale each feature to length 1.
    max_features : use a seeded sample of this many features of any larger set.
    n_jobs : threads; -1 is one for each core.

    Examples
    --------
    >>> import numpy as np
    >>> sets = [np.random.default_rng(m).normal(size=(m, 64)) for m in (30, 40, 50)]
    >>> DAPMK().fit(sets[:2]).transform(sets).shape
    (3, 2)
    """

    def __init__(
        self,
        n_components: int = 30,
        n_projections: int = 10,
        n_levels: int = 6,
        finest_side: float | str = "auto",
        weights: Any = None,
        normalize: bool = True,
        grids: Grids | None = None,
        random_state: Any = 0,
        *,
        standardize: bool = False,
        unit_length: bool = False,
        max_features: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.n_projections = n_projections
        self.n_levels = n_levels
        self.finest_side = finest_side
        self.weights = weights
        self.normalize = normalize
        self.grids = grids
        self.random_state = random_state
        self.standardize = standardize
        self.unit_length = unit_length
        self.max_features = max_features
        self.n_jobs = n_jobs

    def _own_parameters(self) -> dict[str, Any]:
        sizes = {"n_components": self.n_components, "n_pyramids": self.n_projections}
        return {"kind": "dapmk", "finest_side": self.finest_side, **sizes}


class PMK(SetKernel):
    """The pyramid match kernel, averaged over `n_shifts` random shifts; 0 is one unshifted grid.

    The other parameters are `DAPMK`'s.

    Examples
    --------
    >>> x, y = [[0], [4], [8], [12], [16]], [[0], [4], [9], [13], [18]]
    >>> PMK(n_shifts=0, n_levels=4, finest_side=1, normalize=False).fit([x]).transform([y])
    array([[3.25]])
    """

    def __init__(
        self,
        n_shifts: int = 10,
        n_levels: int = 6,
        finest_side: float | str = "auto",
        weights: Any = None,
        normalize: bool = True,
        grids: Grids | None = None,
        random_state: Any = 0,
        *,
        standardize: bool = False,
        unit_length: bool = False,
        max_features: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_shifts = n_shifts
        self.n_levels = n_levels
        self.finest_side = finest_side
        self.weights = weights
        self.normalize = normalize
        self.grids = grids
        self.random_state = random_state
        self.standardize = standardize
        self.unit_length = unit_length
        self.max_features = max_features
        self.n_jobs = n_jobs

    def _own_parameters(self) -> dict[str, Any]:
        return {"kind": "pmk", "n_pyramids": self.n_shifts, "finest_side": self.finest_side}
