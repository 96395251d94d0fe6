"""What all the estimators that take sets share."""

import numbers
import os
from typing import Any

import numpy as np
from joblib import cpu_count
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from dpmk.errors import InputError
from dpmk.progress import as_progress
from dpmk.pyramid.sets import Sets, as_sets


class SetEstimator(BaseEstimator):
    """`X` is a list of (m, d) arrays, an (n, m, d) array, a store, or a path to one or to files."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


class SetTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SetEstimator):
    pass


def sets_of(X: Any) -> Sets:
    items = X if isinstance(X, list | tuple) and X else [X]
    if not isinstance(items[0], str | os.PathLike):
        return as_sets(X)
    from dpmk.ingest.queries import open_sets  # which loads Zarr

    return open_sets(X, None, progress=as_progress(True))


def seed_of(estimator: Any) -> Any:
    """What an estimator's `random_state` gives."""
    state = estimator.random_state
    if state is None or isinstance(state, np.random.RandomState):
        return check_random_state(state).randint(2**31 - 1)
    return state.integers(2**31 - 1) if isinstance(state, np.random.Generator) else state


def n_threads_of(kernel: Any) -> int:
    """What a kernel's `n_jobs` asks for. Anything else gets every core."""
    n_jobs = getattr(kernel, "n_jobs", -1)
    if n_jobs == 0 or not isinstance(n_jobs, numbers.Integral | None):
        raise InputError(f"`n_jobs` must be a whole number other than 0, not {n_jobs!r}.")
    count = int(n_jobs or 1)
    return count if count > 0 else max(cpu_count() + 1 + count, 1)
