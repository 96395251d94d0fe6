"""Query expansion: a query's row becomes a weighted mean of it and its best neighbours' rows."""

from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np

from dpmk.checks import whole_number
from dpmk.errors import InputError
from dpmk.evaluate.retrieval.candidates import Candidates
from dpmk.evaluate.similarities import Similarities
from dpmk.storage.results.gram import Gram

Blocks: TypeAlias = Iterator[tuple[Any, np.ndarray]]
"""Some rows' numbers, and their float32 scores against every column."""

DEFAULT_NEIGHBOURS = 5
_MOST_NEIGHBOURS = 1000
_VALUES_READ_AT_ONCE = 2**23
# Each block of queries reads its neighbours from all over the matrix, so there should be few.
_VALUES_EXPANDED_AT_ONCE = 2**26


class Scores(Protocol):
    shape: tuple[int, int]

    def to_numpy(self, rows: Any, columns: Any) -> np.ndarray: ...


def n_joining(expand: bool | int) -> int:
    """How many neighbours `expand` asks for."""
    if isinstance(expand, bool):
        return DEFAULT_NEIGHBOURS * expand
    return whole_number(expand, "The number of neighbours that join a query", 0, _MOST_NEIGHBOURS)


def among_columns(similarities: Similarities, metric: Any) -> Scores:
    """The matrix whose first rows and columns compare a result's columns with each other."""
    similarities.require_matrix("Expanding queries")
    if similarities.stored.is_square:
        return similarities.values
    reference = similarities.stored.reference()
    if reference.plan.top_k or not reference.is_square:
        raise InputError(
            f"Expanding queries needs the columns' own square matrix, and {reference.location} is "
            "none. Compute one with `compute_gram`, and the queries `against` that."
        )
    return Similarities(Gram(reference.published), metric).values


def blocks_of(matrix: Scores, rows: np.ndarray, n_columns: int) -> Blocks:
    for some in _pieces(rows, _VALUES_READ_AT_ONCE // n_columns):
        yield some, matrix.to_numpy(some, slice(n_columns)).astype(np.float32, copy=False)


def expanded_blocks(
    matrix: Scores, among: Scores, rows: np.ndarray, candidates: Candidates, n_neighbours: int
) -> Blocks:
    """Each of `rows`, which ascend, is joined by the best neighbours that it may retrieve."""
    n_columns = matrix.shape[1]
    for queries in _pieces(rows, _VALUES_EXPANDED_AT_ONCE // n_columns):
        block = np.empty((len(queries), n_columns), np.float32)
        for some, values in blocks_of(matrix, queries, n_columns):
            block[queries.searchsorted(some)] = values
        joins: dict[int, list[tuple[np.ndarray, float]]] = {}
        for query, scores in zip(queries, block, strict=True):
            neighbours, weights = _weigh(scores, candidates.may_retrieve(query), n_neighbours)
            total = 1 + sum(weights)
            scores /= total
            for neighbour, weight in zip(neighbours, weights, strict=True):
                joins.setdefault(neighbour, []).append((scores, weight / total))
        for some, values in blocks_of(among, np.array(sorted(joins), int), n_columns):
            for neighbour, of_neighbour in zip(some.tolist(), values, strict=True):
                for scores, weight in joins[neighbour]:
                    scores += weight * of_neighbour
        yield queries, block


def _weigh(scores: np.ndarray, allowed: np.ndarray, count: int) -> tuple[list[int], list[float]]:
    """The best columns, with weights that fall evenly from the query's, which is 1, towards 0.

    Tied columns all take the last of their ranks, so the order of the sets has no effect.
    """
    columns = np.flatnonzero(allowed)
    if len(columns) > count:
        columns = columns[scores[columns] > np.partition(scores[columns], -count - 1)[-count - 1]]
    ranks = (scores[columns] >= scores[columns, None]).sum(axis=1)
    return columns.tolist(), (1 - ranks / (count + 1)).tolist()


def _pieces(rows: np.ndarray, length: int) -> Iterator[np.ndarray]:
    length = max(length, 1)
    return (rows[start : start + length] for start in range(0, len(rows), length))
