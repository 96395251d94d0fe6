"""A classifier and a regressor of sets that choose their own kernel, for scikit-learn."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from dpmk.cluster.settings import ClusterSettings
from dpmk.errors import InputError
from dpmk.estimators.base import SetEstimator, n_threads_of, seed_of, sets_of
from dpmk.evaluate.svm.outcome import CLASSIFICATION, REGRESSION
from dpmk.evaluate.svm.validation import train_svm
from dpmk.storage.files.location import PathLike


@dataclass(eq=False, repr=False, kw_only=True)
class SetMachine(SetEstimator):
    TASK: ClassVar[str]

    kernel: Any = None
    C: float | None = None
    landmarks: int | None = None
    max_features: int | None = None
    random_state: Any = 0
    n_jobs: int | None = -1

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Choose the kernel and C by validation that keeps `groups` whole, and train on all sets.

        A store's own labels and groups serve where none are given.
        """
        options = self.get_params(deep=False)
        del options["random_state"], options["n_jobs"]
        options |= {"seed": seed_of(self), "client": ClusterSettings(workers=n_threads_of(self))}
        self.model_ = model = train_svm(sets_of(X), y, groups, task=self.TASK, **options)
        self.kernel_, self.C_, self.n_features_in_ = model.chosen, model.C, model.grids.dimension
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._fitted().predict(X)

    def explain(self, one_set: Any) -> np.ndarray:
        """Each feature's share of the decision: (m, classes), or (m,) for two or for a quantity.

        The shares and `intercept_` add up to the decision value, or to the predicted quantity.
        """
        return self._fitted().explain(one_set)

    @property
    def intercept_(self) -> np.ndarray:
        return self._fitted().intercepts

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model for `dpmk.open_model` and `dpmk predict`. It holds no pickle."""
        self._fitted().save(path, overwrite)

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.model_


@dataclass(eq=False, repr=False, kw_only=True)
class SetClassifier(ClassifierMixin, SetMachine):
    """A support vector classifier of sets that needs no tuning.

    After `fit`, `kernel_` names the kernel that it chose, and `C_` is its cost.

    Parameters
    ----------
    kernel
        One of dpmk's kernels, to use instead of choosing one.
    C
        The cost of a margin error, to use instead of choosing one.
    class_weight
        "balanced", or a mapping from classes to weights.
    landmarks
        Compare with only this many sets. By default it is exact if that fits in memory.
    max_features
        Use a seeded sample of this many features of any larger set.
    random_state
        The seed of all sampling.
    n_jobs
        Threads for `fit`; -1 is one for each core.

    Examples
    --------
    >>> rng, widths = np.random.default_rng(0), [1, 2] * 15
    >>> sets = [rng.normal(size=(40, 8)) * width for width in widths]
    >>> SetClassifier().fit(sets[4:], widths[4:]).predict(sets[:4])
    array([1, 2, 1, 2])
    """

    TASK = CLASSIFICATION

    class_weight: Any = None

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        values = np.asarray(y)
        if values.dtype.kind == "f" and len(np.unique(values[values % 1 > 0])) > 2:
            raise InputError("The labels are a quantity, not classes. Use dpmk.SetRegressor.")
        return super().fit(X, y, groups)

    @property
    def classes_(self) -> np.ndarray:
        return self._fitted().classes

    def decision_function(self, X: Any) -> np.ndarray:
        """(sets, classes), or (sets,) for two classes."""
        return self._fitted().decision_function(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(sets, classes): probabilities that were calibrated on sets held out of training."""
        return self._fitted().predict_proba(X)


@dataclass(eq=False, repr=False, kw_only=True)
class SetRegressor(RegressorMixin, SetMachine):
    """A support vector regressor of sets that needs no tuning. See `SetClassifier`."""

    TASK = REGRESSION
