"""The similarities that a stage reads: a stored result, as it is or under a learned metric."""

from typing import Any, TypeAlias, cast

import numpy as np

from dpmk.columns import is_among
from dpmk.errors import InputError
from dpmk.metric.applying import apply_metric
from dpmk.storage.files.location import PathLike
from dpmk.storage.results.gram import Gram, open_result
from dpmk.storage.results.neighbours import Neighbours
from dpmk.storage.results.result import Result

ResultLike: TypeAlias = "PathLike | Result"


class Similarities:
    """`stored` says what the sets are, and `values` gives their scores.

    `seen` marks the rows whose labels the metric saw. They are never scored.
    """

    def __init__(self, result: ResultLike, metric: Any = None) -> None:
        self.stored = open_result(result)
        self.stored.check_up_to_date()
        self.is_top_k = isinstance(self.stored, Neighbours)
        self.values: Any = self.stored
        self.seen = np.zeros(len(self.stored), bool)
        if metric is not None:
            self.require_matrix("A metric")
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
