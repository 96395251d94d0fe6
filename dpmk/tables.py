"""Results as tables: named columns, from which both DataFrames and CSV files are made."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from dpmk.errors import import_extra

Table: TypeAlias = dict[str, np.ndarray]


class Tabular:
    @abstractmethod
    def table(self) -> Table:
        """The columns of `to_pandas`, as NumPy arrays."""

    def to_pandas(self) -> Any:
        """As a pandas DataFrame. A missing label or group is None or NaN."""
        columns = {name: with_none(column) for name, column in self.table().items()}
        return import_extra("pandas", "pandas").DataFrame(columns)


def table_of(**columns: np.ndarray | None) -> Table:
    return {name: column for name, column in columns.items() if column is not None}


def with_none(column: np.ndarray) -> np.ndarray:
    """dpmk keeps a missing text as an empty one."""
    return np.where(column == "", None, column) if column.dtype == object else column  # type: ignore[call-overload]


def rows_of(table: Table) -> Iterator[tuple[Any, ...]]:
    """Float32 stays so, since it prints with fewer digits."""
    cells = (own if own.dtype == np.float32 else own.tolist() for own in table.values())
    return zip(*cells, strict=True)


def neighbour_table(queries: Any, columns: Any, positions: np.ndarray, scores: np.ndarray) -> Table:
    """A row for each query and neighbour. `queries` and `columns` have `ids` and `labels`."""
    (n_queries, k), found = positions.shape, positions.ravel()
    return table_of(
        query=queries.ids.repeat(k),
        rank=np.tile(np.arange(1, k + 1), n_queries),
        id=columns.ids[found],
        score=scores.ravel(),
        label=None if columns.labels is None else columns.labels[found],
        query_label=None if queries.labels is None else queries.labels.repeat(k),
    )


def describe_neighbours(name: str, found: Any) -> str:
    """The repr of a result that has `positions`, `scores`, `ids` and `queries`."""
    n_queries, k = found.positions.shape
    text = f"{name}: {k:,} neighbours of {n_queries:,} set(s)"
    if n_queries and k:
        query, best = found.queries.ids.item(0), found.ids.item(0)
        text += f"; the best for {query!r} is {best!r}, with {found.scores[0, 0]:.3f}"
    return f"<{text}>"


def score_table(
    scores: Mapping[str, Any],
    interval: Mapping[str, Any],
    baseline: Mapping[str, Any],
    chance: Mapping[str, Any],
) -> Table:
    """A row for each measure: its score, the ends of its interval, and its two rivals."""
    ends = np.array([interval.get(name) or (None, None) for name in scores], float).reshape(-1, 2)
    own, of_pooling, by_chance = (
        np.array([values.get(name) for name in scores], float)
        for values in (scores, baseline, chance)
    )
    names = np.array(list(scores), object)
    return table_of(
        measure=names,
        score=own,
        low=ends[:, 0],
        high=ends[:, 1],
        baseline=of_pooling,
        chance=by_chance,
    )


def headline(table: Table) -> str:
    """The first row of a `score_table`, for a repr."""
    name, score, low, high, baseline, chance = next(rows_of(table))
    name = "mAP" if name == "map" else name
    text = f"{name} {score:.3f}" + ("" if np.isnan(low) else f" ({low:.3f} to {high:.3f})")
    rivals = {"mean pooling": baseline, "chance": chance}
    return text + "".join(
        f", {n} {value:.3f}" for n, value in rivals.items() if not np.isnan(value)
    )
