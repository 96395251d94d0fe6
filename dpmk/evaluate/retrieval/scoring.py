"""The paper's evaluation: each set is a query, and the sets of its class are the right answers."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from dpmk.checks import whole_number
from dpmk.columns import NO_CODE, encode
from dpmk.evaluate.intervals import SHARE, intervals_of
from dpmk.evaluate.retrieval.expansion import Blocks, among_columns, expanded_blocks, n_joining
from dpmk.evaluate.retrieval.judging import Judge
from dpmk.evaluate.retrieval.pooling import pooled_blocks
from dpmk.evaluate.similarities import ResultLike, Similarities, open_scores
from dpmk.labels.joining import Labels
from dpmk.progress import Progress, ProgressLike, as_progress
from dpmk.tables import Table, Tabular, headline, score_table

log = logging.getLogger(__name__)

Rankings: TypeAlias = Iterator[tuple[int, np.ndarray, np.ndarray]]
"""Each query's row, the columns that it retrieves, and their scores."""

DEFAULT_KS = (1, 5, 10)
_QUERIES_BETWEEN_REPORTS = 512
_MOST_POOLED_PAIRS, _FEWEST_POOLED_QUERIES = 10**9, 1000
# With these, intervals cover chance for about 95% of shuffled labels. Where queries are also each
# other's answers, as in a square result, each pair counts twice.
_MUTUAL_WIDENING, _ONE_WAY_WIDENING = 1.6, 1.1


@dataclass(frozen=True, repr=False)
class Retrieval(Tabular):
    """What `evaluate_retrieval` measured. `to_pandas` gives the scores as a table.

    `map` is the mean average precision, and `precision_at` maps each k to the precision there. Each
    of `interval` (95%), `baseline` (mean pooling) and `chance` holds both. Of a top-k result, `map`
    covers only the first `depth` neighbours.
    """

    gram: str
    map: float
    precision_at: dict[int, float]
    interval: dict[str, Any] | None
    """None if all the queries are in one group."""
    baseline: dict[str, Any] | None
    """None if the sets' means cannot be read."""
    chance: dict[str, Any]
    pooling_wins: bool
    """Whether the baseline has the higher `map`, on the queries that both were given."""
    other_groups: bool
    expand: int
    depth: int | None
    n_queries: int
    n_baseline_queries: int
    n_groups: int
    """Among the queries. Copies share one, and a set without a group has its own."""
    n_unlabelled: int
    n_alone: int
    """Labelled sets that were no query, as there was no other set of their class to find."""
    n_seen_by_metric: int
    n_empty_lists: int
    """Sets that were no query, as their top-k list held nothing that they may retrieve."""
    n_short_lists: int
    """Queries whose top-k list held fewer such sets than the largest k."""
    per_class: dict[Any, dict[str, Any]]
    per_group: dict[Any, dict[str, Any]] | None
    recall: np.ndarray
    precision: np.ndarray
    baseline_curve: tuple[np.ndarray, np.ndarray] | None
    """Mean pooling's recall and precision."""
    average_precision: np.ndarray
    """Of each set; NaN if it was no query."""

    def __repr__(self) -> str:
        return f"<Retrieval by {self.n_queries:,} queries: {headline(self.table())}>"

    def table(self) -> Table:
        return score_table(*map(by_name, (vars(self), self.interval, self.baseline, self.chance)))


def by_name(measures: Mapping[str, Any] | None) -> dict[str, Any]:
    """With a name of its own for the precision at each k."""
    if measures is None:
        return {}
    precisions = {f"precision_at_{k}": value for k, value in measures["precision_at"].items()}
    return {"map": measures["map"]} | precisions


def evaluate_retrieval(
    gram: ResultLike,
    labels: Labels = None,
    *,
    ks: Iterable[int] = DEFAULT_KS,
    other_groups: bool = True,
    expand: bool | int = False,
    metric: Any = None,
    progress: ProgressLike = True,
) -> Retrieval:
    """Measure how often a set's neighbours share its label, and return a `Retrieval`.

    Each labelled set is a query in turn. The scores stand beside those of mean pooling and chance.

    Parameters
    ----------
    gram
        A Gram or a top-k result, or its path; a square matrix; or sets, which the auto kernel
        then compares.
    labels
        One for each set, a mapping from ids, or a table (a path or a `LabelTable`). By default
        the stored ones.
    ks
        The numbers of neighbours at which to measure precision.
    other_groups
        Leave a query's own group and its copies out of its answers.
    expand
        Search with each query and its best neighbours together: five if True, or else this
        many.
    metric
        A learned `Metric`, or its path.
    progress
        Whether to show progress bars, or a function to report to.
    """
    progress, n_neighbours = as_progress(progress), n_joining(expand)
    similarities = Similarities(open_scores(gram, progress), metric)
    stored, judge = similarities.stored, Judge(similarities, labels, other_groups)
    at = np.array([whole_number(k, "Each k", 1) for k in ks], np.int64)
    at = np.unique(at.clip(1, judge.depth or stored.plan.n_columns - stored.is_square))
    queries, own, chance = judge.queries, _Tally(judge, at), np.empty((len(stored), 2))
    rankings = _rankings(similarities, metric, judge, n_neighbours)
    for ranking in _reporting(rankings, len(queries), "queries", progress):
        own.add(*ranking)
        chance[ranking[0]] = judge.chance(*ranking)
    by_chance = chance[queries].mean(axis=0).repeat([1, len(at)])
    pooled = _score_pooling(judge, at, n_neighbours, progress)
    if n_short_lists := judge.n_short_lists(at.max(initial=0)):
        log.warning(
            f"In {stored.location}, {n_short_lists:,} queries have fewer than {at[-1]} neighbours "
            "that they may retrieve, and are scored on those that they have. Keep more with "
            "`compute_neighbours`."
        )
    groups, per_group = judge.candidates.row_groups[queries], None
    if judge.named_groups is not None:
        names, (codes,) = encode(judge.named_groups)
        per_group = own.means_by(names, codes)
    return Retrieval(
        gram=str(stored.location),
        **own.means(queries),
        interval=_interval(own.measures[queries], groups, judge.candidates.column_groups, at),
        baseline=pooled.means(pooled.rows) if pooled else None,
        chance=_named(by_chance.tolist(), at),
        pooling_wins=pooled is not None and pooled.beats(own),
        other_groups=bool(other_groups),
        expand=n_neighbours,
        depth=judge.depth,
        n_queries=len(queries),
        n_baseline_queries=len(pooled.rows) if pooled else 0,
        n_groups=len(np.unique(groups)),
        **judge.left_out,
        n_short_lists=n_short_lists,
        per_class=own.means_by(judge.names, judge.classes),
        per_group=per_group,
        recall=own.curve()[0],
        precision=own.curve()[1],
        baseline_curve=pooled.curve() if pooled else None,
        average_precision=own.measures[:, 0],
    )


class _Tally:
    """`measures` has each query's average precision, and then its precision at each k."""

    def __init__(self, judge: Judge, ks: np.ndarray) -> None:
        self._judge, self._ks = judge, ks
        self.measures = np.full((len(judge.classes), 1 + len(ks)), np.nan)
        self._recall: Any = 0.0
        self._precision: Any = 0.0

    def add(self, row: int, columns: np.ndarray, scores: np.ndarray) -> None:
        found = self._judge.score(row, columns, scores, self._ks)
        self.measures[row, 0], self.measures[row, 1:] = found.average_precision, found.precision_at
        self._recall += found.recall
        self._precision += found.precision

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.measures[:, 0]))

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        return self._recall / len(self.rows), self._precision / len(self.rows)

    def means(self, rows: np.ndarray) -> dict[str, Any]:
        return _named([float(column.mean()) for column in self.measures[rows].T], self._ks)

    def means_by(self, names: np.ndarray, codes: np.ndarray) -> dict[Any, dict[str, Any]]:
        rows = self.rows[codes[self.rows] != NO_CODE]
        present, places, counts = np.unique(codes[rows], return_inverse=True, return_counts=True)
        means = np.column_stack(
            [np.bincount(places, one) / counts for one in self.measures[rows].T]
        )
        parts = zip(names[present].tolist(), means.tolist(), counts.tolist(), strict=True)
        return {name: _named(own, self._ks) | {"n_queries": count} for name, own, count in parts}

    def beats(self, other: "_Tally") -> bool:
        return self.means(self.rows)["map"] > other.means(self.rows)["map"]


def _named(values: list[Any], ks: np.ndarray) -> dict[str, Any]:
    return {"map": values[0], "precision_at": dict(zip(ks.tolist(), values[1:], strict=True))}


def _rankings(similarities: Similarities, metric: Any, judge: Judge, n_neighbours: int) -> Rankings:
    values, queries = similarities.values, judge.queries
    if n_neighbours:
        among = among_columns(similarities, metric)
        blocks = expanded_blocks(values, among, queries, judge.candidates, n_neighbours)
        yield from _rankings_in(blocks, judge)
    elif not similarities.is_top_k:
        yield from _rankings_in(values.row_blocks(), judge)
    else:
        for row in queries.tolist():
            kept = judge.allowed(row, values.positions[row])
            yield row, values.positions[row, kept], values.scores[row, kept]


def _rankings_in(blocks: Blocks, judge: Judge) -> Rankings:
    """To compare with a top-k result, each is cut to the length of that query's list."""
    queries = set(judge.queries.tolist())
    for rows, block in blocks:
        for row, scores in zip(rows, block, strict=True):
            if row in queries:
                columns = np.flatnonzero(judge.allowed(row))
                if judge.depth:
                    depth = judge.depths[row]
                    columns = columns[scores[columns].argpartition(-depth)[-depth:]]
                    columns = columns[scores[columns].argsort()[::-1]]
                yield row, columns, scores[columns]


def _reporting(rankings: Rankings, total: int, stage: str, progress: Progress) -> Rankings:
    for n_done, ranking in enumerate(rankings, 1):
        yield ranking
        if n_done % _QUERIES_BETWEEN_REPORTS == 0 or n_done == total:
            progress(stage, n_done, total)


def _score_pooling(
    judge: Judge, ks: np.ndarray, n_neighbours: int, progress: Progress
) -> _Tally | None:
    """Pooling compares all pairs, so beside a large top-k result it scores only a sample."""
    rows, n_columns = judge.queries, judge.candidates.stored.plan.n_columns
    most = max(_MOST_POOLED_PAIRS // n_columns, _FEWEST_POOLED_QUERIES)
    if judge.depth and len(rows) > most:
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    if (blocks := pooled_blocks(judge.candidates, rows, n_neighbours)) is None:
        return None
    tally = _Tally(judge, ks)
    for ranking in _reporting(_rankings_in(blocks, judge), len(rows), "pooling", progress):
        tally.add(*ranking)
    return tally


def _interval(
    measures: np.ndarray, groups: np.ndarray, column_groups: np.ndarray, ks: np.ndarray
) -> dict[str, Any] | None:
    names = ["map", *map(str, ks)]

    def means(weights: np.ndarray) -> dict[str, float]:
        return dict(zip(names, (weights @ measures / weights.sum()).tolist(), strict=True))

    widening = _MUTUAL_WIDENING if np.isin(groups, column_groups).any() else _ONE_WAY_WIDENING
    ends = intervals_of(means, groups, dict.fromkeys(names, SHARE), widening)
    return _named([ends[name] for name in names], ks) if ends else None
