"""The similarities that a stage reads: a result or a matrix, as it is or under a learned metric."""

from typing import Any, TypeAlias, cast

import numpy as np

from dpmk.columns import is_among
from dpmk.errors import InputError
from dpmk.evaluate.given_matrix import GivenMatrix, is_matrix
from dpmk.ingest.queries import holds_sets, is_path, open_sets
from dpmk.metric.applying import LearnedGram, apply_metric
from dpmk.progress import Progress, as_progress
from dpmk.storage.results.gram import Gram, open_result
from dpmk.storage.results.neighbours import Neighbours
from dpmk.storage.results.result import Result

ResultLike: TypeAlias = Any
"""A stored result or its path, a square matrix, or sets in any form."""


def open_scores(given: ResultLike, progress: Progress, k: int | None = None) -> Any:
    """Sets are compared now, by the auto kernel. With `k`, only so many neighbours are kept."""
    if isinstance(given, LearnedGram):
        raise InputError("Give the plain Gram, and its metric as `metric`.")
    if isinstance(given, Result | GivenMatrix):
        return given
    if is_matrix(given):
        return GivenMatrix(given)
    if is_path(given) and not holds_sets(given):
        return open_result(given)
    from dpmk.cluster.gram.api import scratch_result

    return scratch_result(open_sets(given, None, progress=progress), k, progress)


class Similarities:
    """`stored` says what the sets are, and `values` gives their scores.

    `seen` marks the rows whose labels the metric saw. They are never scored.
    """

    def __init__(self, result: ResultLike, metric: Any = None) -> None:
        self.stored = open_scores(result, as_progress(True))
        self.stored.check_up_to_date()
        self.is_top_k = isinstance(self.stored, Neighbours)
        self.values: Any = self.stored
        self.seen = np.zeros(len(self.stored), bool)
        if metric is not None:
            self.require_matrix("A metric")
            if isinstance(self.stored, GivenMatrix):
                raise InputError("A metric needs a Gram from `compute_gram`, not a plain matrix.")
            self.values = apply_metric(cast(Gram, self.stored), metric)
            self.seen = self.values.seen

    def seen_among(self, groups: np.ndarray | None, column_groups: np.ndarray | None) -> np.ndarray:
        """`seen`, and each row that shares one of these groups with a seen row or column."""
        if groups is None or self.values is self.stored:
            return self.seen
        seen = self.seen | is_among(groups, groups[self.seen])
        if column_groups is not None:
            seen |= is_among(groups, column_groups[self.values.column_seen])
        return seen

    def require_matrix(self, user: str) -> None:
        if self.is_top_k:
            raise InputError(
                f"{user} needs a whole matrix, but {self.stored.location} holds only neighbours. "
                "Compute the whole matrix with `compute_gram`."
            )
