"""Which of the sets that a query retrieves are right, and what its ranking scores."""

from functools import cached_property
from typing import Any

import numpy as np

from dpmk.columns import NO_CODE, as_numbers, encode
from dpmk.errors import InputError
from dpmk.evaluate.retrieval.candidates import Candidates
from dpmk.evaluate.retrieval.chance import expected_precisions, odds_of_hits
from dpmk.evaluate.retrieval.precision import QueryScores, score_list, score_ranking
from dpmk.evaluate.similarities import Similarities
from dpmk.labels.joining import Labelling, Labels, labels_of_both

_MOST_FRACTIONAL_CLASSES = 20


class NothingToScoreError(InputError):
    """The labels allow no evaluation. Neighbours can still be listed."""


def class_codes(
    stored: Any, sides: tuple[Labelling, Labelling]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The classes, and those of the rows and of the columns as positions in them."""
    of_rows, of_columns = (side.labels for side in sides)
    if of_rows is None or of_columns is None:
        raise NothingToScoreError(
            f"The {'sets' if of_rows is None else 'columns'} of {stored.location} have no labels. "
            "Give them with `labels`, or list neighbours with `rank_neighbours`."
        )
    names, codes = encode(of_rows, of_columns)
    numbers = as_numbers(names)
    if numbers is not None and len(names) > _MOST_FRACTIONAL_CLASSES and (numbers % 1).any():
        raise NothingToScoreError(
            f"The labels are {len(names):,} different numbers, not classes. Give classes with "
            "`labels`, or use `cross_validate_svm`, which regresses."
        )
    return names, codes


class Judge:
    """Scores one query's ranking at a time. `queries` are the rows that can be scored.

    Of a top-k result, `depths` says how many sets of each row's list it may retrieve.
    """

    def __init__(self, similarities: Similarities, labels: Labels, other_groups: bool) -> None:
        stored = similarities.stored
        sides = labels_of_both(stored, labels)
        self.names, (self.classes, self._column_classes) = class_codes(stored, sides)
        self.named_groups = sides[0].groups
        self.candidates = candidates = Candidates(stored, sides, other_groups)
        self._is_labelled = self._column_classes != NO_CODE
        self._groups = candidates.column_groups
        self._zeros = np.zeros(self._groups.max() + 1, np.int64)
        self._has_mates = np.bincount(self._groups).max() > 1
        self._n_candidates, mate_pairs = self._count(0 * self.classes, self._is_labelled - 1)
        self._n_relevant, relevant_pairs = self._count(self.classes, self._column_classes)
        self._odds = odds_of_hits(self._n_candidates, self._n_relevant, mate_pairs, relevant_pairs)
        self.depth, self.depths = None, self._n_candidates
        if similarities.is_top_k:
            lists = similarities.values.positions
            self.depth = lists.shape[1]
            self.depths = np.array([self.allowed(*one).sum() for one in enumerate(lists)])
        seen = similarities.seen_among(candidates.row_groups, self._groups)
        self.queries, self.left_out = self._choose_queries(seen)

    def allowed(self, row: int, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self._is_labelled[columns] & self.candidates.may_retrieve(row, columns)

    def score(
        self, row: int, columns: np.ndarray, scores: np.ndarray, ks: np.ndarray
    ) -> QueryScores:
        """Of all the allowed columns in any order or, of a top-k result, of a list of the best."""
        hits = self._column_classes[columns] == self.classes[row]
        if self.depth is None:
            return score_ranking(np.sort(scores), np.sort(scores[hits]), ks)
        last_tied = self._kin[columns[scores == scores[-1]]]
        is_tie_cut = len(scores) < self._n_candidates[row] and (last_tied != last_tied[0]).any()
        totals = self._n_relevant[row], self._n_candidates[row]
        return score_list(scores, hits, np.arange(1, self.depth + 1), ks, *totals, is_tie_cut)

    def chance(self, row: int, columns: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
        """The average precision, and the precision at any k, that `score` gives by chance."""
        if self.depth is None and self._has_mates:
            order = scores.argsort()[::-1]
            columns, scores = columns[order], scores[order]
        elif self.depth is None:  # faster, and the order of the groups does not matter
            scores = np.sort(scores)[::-1]
        total = expected_precisions(scores, self._groups[columns], self._odds[row], self._zeros)
        return total / min(self._n_relevant[row], len(scores)), self._odds[row, 0]

    @cached_property
    def _kin(self) -> np.ndarray:
        """Numbers that only the columns of a one-class group share. Cutting their tie is fair."""
        some_class = np.empty_like(self._zeros)
        some_class[self._groups] = self._column_classes
        mixed = self._groups[some_class[self._groups] != self._column_classes]
        return np.where(np.isin(self._groups, mixed), ~np.arange(len(self._groups)), self._groups)

    def n_short_lists(self, k: int) -> int:
        """How many queries' lists end before rank k, though there was more to retrieve."""
        return int((self.depths < self._n_candidates.clip(max=k))[self.queries].sum())

    def _count(self, kinds: np.ndarray, column_kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, its candidates of its own kind, and their ordered pairs within groups."""
        known, n_kinds = column_kinds != NO_CODE, len(self.names)
        kinds, column_kinds = kinds.clip(0), column_kinds[known]

        def n_sharing(numbers: np.ndarray, own: np.ndarray, of_columns: np.ndarray) -> np.ndarray:
            keys = np.sort(of_columns[known] * n_kinds + column_kinds)
            wanted = numbers * n_kinds + own
            return keys.searchsorted(wanted, "right") - keys.searchsorted(wanted)

        n_barred = n_sharing(self.candidates.row_bars, kinds, self.candidates.column_bars)
        n_in_group = n_sharing(self.candidates.row_groups, kinds, self._groups)
        n_mates = n_sharing(self._groups[known], column_kinds, self._groups) - 1
        barred_pairs = n_barred * (2 * n_in_group - n_barred - 1)  # the barred are all in its group
        return (
            np.bincount(column_kinds, minlength=n_kinds)[kinds] - n_barred,
            np.bincount(column_kinds, n_mates, n_kinds)[kinds] - barred_pairs,
        )

    def _choose_queries(self, seen: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Also counts the other rows, each under the first reason that holds for it."""
        reasons = {
            "n_unlabelled": (self.classes == NO_CODE, "None of the sets has a label."),
            "n_seen_by_metric": (
                seen,
                "The metric saw the labels of all these sets, so none can be scored. Learn it "
                "with `holdout`, or score new sets in a run `against` these.",
            ),
            "n_alone": (self._n_relevant == 0, self._why_all_are_alone()),
            "n_empty_lists": (
                self.depths == 0,
                "Every list holds only unlabelled sets or the query's own group. Keep more "
                "neighbours with `compute_neighbours`, or give `other_groups=False`.",
            ),
        }
        is_query, counts = np.ones(len(seen), bool), {}
        for name, (is_out, message) in reasons.items():
            counts[name] = int((is_query & is_out).sum())
            is_query &= ~is_out
            if not is_query.any():
                raise NothingToScoreError(message)
        return np.flatnonzero(is_query), counts

    def _why_all_are_alone(self) -> str:
        sizes = np.bincount(self._column_classes[self._is_labelled], minlength=len(self.names))
        has_others = sizes[self.classes[self.classes != NO_CODE]] > self.candidates.stored.is_square
        if self.candidates.other_groups and has_others.any():
            return (
                "Each query's class lies wholly within its own group, or among its copies, which "
                "are left out. To count those as right answers, give `other_groups=False`."
            )
        return (
            "No query has another set of its class to find. Retrieval needs classes of two or "
            "more sets."
        )
