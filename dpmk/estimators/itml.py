"""Information-theoretic metric learning on plain vectors, as a scikit-learn transformer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from dpmk.checks import whole_number
from dpmk.columns import as_column, encode, number_groups, with_blanks
from dpmk.errors import InputError
from dpmk.metric.spaces import VectorSpace
from dpmk.metric.supervision import ByLabels, ByPairs, Supervision, checked_pairs
from dpmk.metric.validation import Trainer

MAX_DIMENSION = 4096
MAX_BITS = 2**16


@dataclass(eq=False, repr=False)
class ITML(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learns a linear map under which similar vectors are close and dissimilar ones are far.

    Parameters
    ----------
    bounds
        The squared distances that similar pairs should stay below and others above, as
        multiples of the median. Chosen by validation if None.
    slack
        The cost of missing a bound; larger fits harder. Chosen by validation if None.
    n_constraints
        The most pairs to use; by default 40 for each vector, up to 80,000.
    validate
        Keep the identity unless a metric beats it on vectors that were left out.
    random_state
        The seed of the sampled pairs, the folds and the hyperplanes of `hash`.

    Attributes
    ----------
    components_
        The map G, of shape (d, d). The Mahalanobis matrix is `matrix_` = G'G.
    bounds_, slack_
        Those that were used, or None if G is the identity.
    validation_
        The validated score without the metric and with it.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> ITML().fit(X, y).transform(X).shape
    (178, 13)
    """

    bounds: tuple[float, float] | None = None
    slack: float | None = None
    n_constraints: int | None = None
    validate: bool = True
    random_state: Any = 0

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        similar: Any = None,
        dissimilar: Any = None,
        groups: Any = None,
    ) -> Self:
        """Learn from labels `y`, or from (pairs, 2) arrays of positions.

        None, NaN and "" mark unlabelled vectors, as does -1 among two or more other classes.
        `groups` keeps related vectors on one side of each validation split.
        """
        self._seed = check_random_state(self.random_state).randint(2**31 - 1)
        trainer = Trainer(self.bounds, self.slack, self.n_constraints, self.validate, self._seed)
        X = self._checked(X, reset=True, ensure_min_samples=2)
        if X.shape[1] > MAX_DIMENSION:
            raise InputError(
                f"The vectors have dimension {X.shape[1]:,}; the limit is {MAX_DIMENSION:,}. "
                "Reduce it first, for example with PCA."
            )
        known = _supervision(len(X), y, similar, dissimilar, groups)
        # The map does not depend on the unit, and squares of extreme values would overflow.
        learned = trainer.train(VectorSpace(X / (abs(X).max() or 1)), known)
        self.components_ = np.eye(X.shape[1]) if learned.model is None else learned.model
        self.matrix_ = self.components_.T @ self.components_
        self.bounds_ = learned.setting.bounds if learned.setting else None
        self.slack_ = learned.setting.slack if learned.setting else None
        self.validation_ = learned.score_before, learned.score_after
        self._n_features_out = X.shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Gx for each vector: their Euclidean distances are the learned ones."""
        check_is_fitted(self)
        return self._checked(X, reset=False) @ self.components_.T

    def hash(self, X: Any, n_bits: int = 256) -> np.ndarray:
        """The bits sign(r'Gx), as (n, n_bits) booleans. `np.packbits` makes them codes for faiss.

        Two vectors agree on a bit with probability 1 - angle / pi, under the learned metric.
        """
        mapped = np.asarray(self.transform(X))
        n_bits = whole_number(n_bits, "`n_bits`", 1, MAX_BITS)
        # Unlike the newer generators', this stream is frozen, so saved codes stay valid.
        normals = np.random.RandomState(self._seed).standard_normal((n_bits, mapped.shape[1]))
        return mapped @ normals.T >= 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _checked(self, X: Any, **options: Any) -> np.ndarray:
        try:
            return validate_data(self, X, dtype=np.float64, **options)
        except ValueError as error:
            raise InputError(str(error)) from error


def _supervision(n: int, y: Any, similar: Any, dissimilar: Any, groups: Any) -> Supervision:
    groups = number_groups(None if groups is None else _column(groups, "groups", n), n)[1]
    if similar is not None or dissimilar is not None:
        if y is not None:
            raise InputError("Give labels or pairs, not both.")
        return ByPairs(checked_pairs(similar, dissimilar, n), groups)
    if y is None:
        raise InputError("ITML requires y to be passed, but the target y is None. Or give pairs.")
    classes, is_marked = encode(_column(y, "labels", n))[1][0], np.asarray(y) == -1
    if len(np.unique(classes[~is_marked & (classes >= 0)])) > 1:  # else -1 is one of two classes
        classes[is_marked] = -1
    return ByLabels(classes, groups)


def _column(values: Any, name: str, n: int) -> np.ndarray:
    column = as_column(np.asarray(values) if hasattr(values, "__array__") else values, name)
    if len(column) != n:
        raise InputError(f"There are {len(column):,} {name} for {n:,} vectors. Give one each.")
    return np.full(n, np.nan) if (known := with_blanks(column)) is None else known
