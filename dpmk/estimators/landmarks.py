"""A landmark (Nystrom) feature map as a scikit-learn transformer: sets in, vectors out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dpmk.errors import InputError
from dpmk.estimators.base import SetTransformer, n_threads_of, sets_of
from dpmk.evaluate.svm.nystrom import DEFAULT_LANDMARKS, choose_landmarks, landmark_map
from dpmk.progress import as_progress
from dpmk.pyramid.fitting import fit_grids


@dataclass(eq=False, repr=False)
class LandmarkFeatures(SetTransformer):
    """Float32 vectors whose dot products approximate a kernel, with no n x n matrix.

    A dot product is exact if either set is a landmark.

    Parameters
    ----------
    kernel
        One of dpmk's kernels, `DAPMK()` by default. Its `n_jobs` applies.
    n_landmarks
        How many of the fitted sets to compare with, and so the vectors' length.
    random_state
        The seed of their choice.

    Examples
    --------
    >>> sets = [np.random.default_rng(m).normal(size=(m, 64)) for m in (30, 40, 50)]
    >>> LandmarkFeatures(n_landmarks=2).fit_transform(sets).shape
    (3, 2)
    """

    kernel: Any = None
    n_landmarks: int = DEFAULT_LANDMARKS
    random_state: Any = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the grids and the landmarks. Of a store, little more than those is read."""
        try:
            rng = np.random.default_rng(self.random_state)
        except (TypeError, ValueError) as error:
            raise InputError(f"`random_state={self.random_state!r}` is no seed: {error}") from error
        grids = fit_grids(self.kernel, sets := sets_of(X), n_threads=n_threads_of(self.kernel))
        positions = choose_landmarks(len(sets), self.n_landmarks, rng)
        self.grids_ = grids
        self.projection_ = landmark_map(grids, sets, positions, n_threads_of(self.kernel))
        self.landmark_indices_ = positions
        self.n_features_in_ = self.grids_.dimension
        self._n_features_out = len(positions)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The vectors (n, landmarks). A store is read a partition at a time."""
        check_is_fitted(self)
        return self.projection_.in_memory(sets_of(X), n_threads_of(self.kernel), as_progress(True))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
