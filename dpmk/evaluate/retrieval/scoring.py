"""The paper's evaluation: each set is a query, and the sets of its class are the right answers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpmk.checks import whole_number
from dpmk.columns import NO_CODE, as_numbers, encode
from dpmk.errors import InputError
from dpmk.evaluate.retrieval.precision import QueryScores, score_list, score_ranking
from dpmk.evaluate.similarities import ResultLike, Similarities
from dpmk.labels.joining import Labelling, Labels, labels_of_both
from dpmk.progress import Progress, silent

DEFAULT_KS = (1, 5, 10)
_MOST_FRACTIONAL_CLASSES = 20
_ROWS_BETWEEN_REPORTS = 4096


class NothingToScoreError(InputError):
    """The labels allow no evaluation. Neighbours can still be listed."""


@dataclass(frozen=True)
class Retrieval:
    """Means over the queries. Of a top-k result, `map` covers only the first `depth` ranks."""

    gram: str
    map: float
    precision_at: dict[int, float]
    depth: int | None
    n_queries: int
    n_unlabelled: int
    n_alone: int
    """Labelled sets that were no query, as there was no other set of their class to find."""
    n_seen_by_metric: int
    per_class: dict[Any, dict[str, Any]] = field(repr=False)
    recall: np.ndarray = field(repr=False)
    precision: np.ndarray = field(repr=False)
    average_precision: np.ndarray = field(repr=False)
    """Of each set; NaN if it was no query."""


def evaluate_retrieval(
    gram: ResultLike,
    labels: Labels = None,
    *,
    ks: Iterable[int] = DEFAULT_KS,
    other_groups: bool = False,
    metric: Any = None,
    progress: Progress = silent,
) -> Retrieval:
    """Score each labelled row's ranking of the labelled columns, itself left out.

    `gram` is a square, rectangular or top-k result, read a block of rows at a time.
    With `other_groups`, the sets of a query's own group are left out too.
    """
    similarities = Similarities(gram, metric)
    stored, judge = similarities.stored, _Judge(similarities, labels, other_groups)
    depth = similarities.values.scores.shape[1] if similarities.is_top_k else None
    at = np.array(sorted({whole_number(k, "Each k", 1) for k in ks}), np.int64)
    at = np.unique(np.minimum(at, depth or stored.plan.n_columns - stored.is_square).clip(1))
    per_query = np.full((len(stored), 1 + len(at)), np.nan)
    recall, precision = 0.0, 0.0
    scored = judge.score_lists if similarities.is_top_k else judge.score_rows
    for row, scores in scored(at, progress):
        per_query[row, 0], per_query[row, 1:] = scores.average_precision, scores.precision_at
        recall, precision = recall + scores.recall, precision + scores.precision  # type: ignore[assignment]
    is_scored = ~np.isnan(per_query[:, 0])
    if not (n_queries := int(is_scored.sum())):
        raise NothingToScoreError(
            "No query has another set of its class to find. Retrieval needs classes of two or "
            f"more sets{', in different groups' if other_groups else ''}."
        )
    codes, per_scored = judge.classes[is_scored], per_query[is_scored]
    counts = np.bincount(codes)
    sums = np.column_stack([np.bincount(codes, column) for column in per_scored.T])
    names = judge.names.tolist()
    is_labelled = judge.classes != NO_CODE
    return Retrieval(
        gram=str(stored.location),
        **_means(per_scored.sum(axis=0), n_queries, at),
        depth=depth,
        n_unlabelled=int((~is_labelled).sum()),
        n_alone=int(judge.is_query.sum()) - n_queries,
        n_seen_by_metric=int((is_labelled & judge.seen).sum()),
        per_class={names[c]: _means(sums[c], counts[c], at) for c in np.flatnonzero(counts)},
        recall=np.asarray(recall) / n_queries,
        precision=np.asarray(precision) / n_queries,
        average_precision=per_query[:, 0],
    )


def _means(sums: np.ndarray, n_queries: int, ks: np.ndarray) -> dict[str, Any]:
    average, *at_k = (sums / n_queries).tolist()
    precision_at = dict(zip(ks.tolist(), at_k, strict=True))
    return {"map": average, "precision_at": precision_at, "n_queries": int(n_queries)}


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


class _Judge:
    """Knows which columns each query may retrieve, and which of those it should."""

    def __init__(self, similarities: Similarities, labels: Labels, other_groups: bool) -> None:
        self._values, stored = similarities.values, similarities.stored
        sides = labels_of_both(stored, labels)
        self.names, (self.classes, self._column_classes) = class_codes(stored, sides)
        self.seen = similarities.seen_among(sides[0].groups, sides[1].groups)
        self.is_query = (self.classes != NO_CODE) & ~self.seen
        if self.seen.any() and not self.is_query.any():
            raise NothingToScoreError(
                "The metric saw the labels of all these sets, so none can be scored. Learn it "
                "with `holdout`, or score new sets in a run `against` these."
            )
        self._unlabelled = np.flatnonzero(self._column_classes == NO_CODE)
        self._members = _members(self._column_classes, len(self.names))
        self._is_square, self._groups = stored.is_square, np.full(len(stored), NO_CODE)
        if other_groups:
            groups = sides[0].groups, sides[1].groups
            if groups[0] is None or groups[1] is None:
                raise InputError("The sets have no groups. Give a `labels` table with some.")
            names, (self._groups, of_columns) = encode(groups[0], groups[1])
            self._group_members = _members(of_columns, len(names))

    def _barred(self, row: int) -> np.ndarray:
        """The labelled columns that a query may not retrieve."""
        if self._groups[row] == NO_CODE:
            return np.arange(row, row + self._is_square)
        columns = self._group_members[self._groups[row]]
        return columns[self._column_classes[columns] != NO_CODE]

    def score_rows(self, ks: np.ndarray, progress: Progress) -> Iterator[tuple[int, QueryScores]]:
        for rows, block in self._values.row_blocks():
            block[:, self._unlabelled] = -np.inf
            for row, scores in zip(rows, block, strict=True):
                if self.is_query[row]:
                    scores[self._barred(row)] = -np.inf
                    relevant = _ascending(scores[self._members[self.classes[row]]])
                    if len(relevant):
                        yield row, score_ranking(_ascending(scores), relevant, ks)
            progress("queries", rows.stop, len(self.classes))

    def score_lists(self, ks: np.ndarray, progress: Progress) -> Iterator[tuple[int, QueryScores]]:
        positions, scores = self._values.positions, self._values.scores
        ranks = np.arange(1, scores.shape[1] + 1)
        allowed = self._column_classes != NO_CODE
        n_labelled = np.count_nonzero(allowed)
        for row in np.flatnonzero(self.is_query).tolist():
            own, barred = self.classes[row], self._barred(row)
            allowed[barred] = False
            kept = allowed[positions[row]]
            allowed[barred] = True
            n_barred = np.count_nonzero(self._column_classes[barred] == own)
            n_relevant = len(self._members[own]) - n_barred
            hits = self._column_classes[positions[row, kept]] == own
            if n_relevant and len(hits):
                totals = int(n_relevant), int(n_labelled) - len(barred)
                yield row, score_list(scores[row, kept], hits, ranks, ks, *totals)
            elif n_relevant:  # the list holds nothing that it may retrieve, so it found nothing
                yield row, QueryScores(0.0, 0.0 * ks, 0.0 * ranks, 0.0 * ranks)
            if row % _ROWS_BETWEEN_REPORTS == 0:
                progress("queries", row, len(self.classes))
        progress("queries", len(self.classes), len(self.classes))


def _members(codes: np.ndarray, n_codes: int) -> list[np.ndarray]:
    order = np.argsort(codes, kind="stable")
    return np.split(order, codes[order].searchsorted(np.arange(n_codes)))[1:]


def _ascending(scores: np.ndarray) -> np.ndarray:
    """Sorts in place, and drops what is barred."""
    scores.sort()
    return scores[scores.searchsorted(scores.dtype.type(-np.inf), "right") :]
