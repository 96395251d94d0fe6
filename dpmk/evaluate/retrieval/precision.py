"""How well one query ranks the sets of its class. No measure depends on the order of tied sets."""

from typing import NamedTuple

import numpy as np

RECALL_STEPS = np.arange(1, 101)


class QueryScores(NamedTuple):
    average_precision: float
    precision_at: np.ndarray  # at each k
    recall: np.ndarray  # with `precision`, the points of a curve
    precision: np.ndarray


def score_ranking(scores: np.ndarray, relevant: np.ndarray, ks: np.ndarray) -> QueryScores:
    """From the scores of all sets and of the relevant ones, both ascending.

    As in scikit-learn, tied sets are retrieved together. The curve has a point for each percent.
    """
    n_hits = len(relevant) - relevant.searchsorted(relevant)
    precision = n_hits / (len(scores) - scores.searchsorted(relevant))
    needed = -(-RECALL_STEPS * len(relevant) // 100)
    ks = np.minimum(ks, len(scores))
    at_k = _expected_hits(scores, relevant, ks) / ks
    return QueryScores(precision.mean(), at_k, RECALL_STEPS / 100, precision[-needed])


def _expected_hits(scores: np.ndarray, relevant: np.ndarray, ks: np.ndarray) -> np.ndarray:
    """Among the best k, on average over all orders of the sets that tie with the last."""
    last = scores[-ks]
    start, stop = scores.searchsorted(last), scores.searchsorted(last, "right")
    first_hit, past_hits = relevant.searchsorted(last), relevant.searchsorted(last, "right")
    share_taken = (ks - (len(scores) - stop)) / (stop - start)
    return len(relevant) - past_hits + (past_hits - first_hit) * share_taken


def score_list(
    scores: np.ndarray,
    hits: np.ndarray,
    ranks: np.ndarray,
    ks: np.ndarray,
    n_relevant: int,
    n_candidates: int,
    is_tie_cut: bool,
) -> QueryScores:
    """From only the best few sets, best first. The curve has a point for each of `ranks`."""
    ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True)) + 1
    edges, found = np.append(0, ends), np.append(0.0, hits.cumsum()[ends - 1])
    if is_tie_cut:
        # The store's order decided which of the last tied sets got in. So cap their precision at
        # that of the sets before them, or at chance if the whole list is one tie.
        rate = found[-2] / edges[-2] if edges[-2] else n_relevant / n_candidates
        found[-1] = min(found[-1], found[-2] + (edges[-1] - edges[-2]) * rate)
    average = np.diff(found) @ (found[1:] / ends) / min(n_relevant, len(scores))
    ks, ranks = np.minimum(ks, len(scores)), np.minimum(ranks, len(scores))
    at_ranks = np.interp(ranks, edges, found)
    return QueryScores(
        average, np.interp(ks, edges, found) / ks, at_ranks / n_relevant, at_ranks / ranks
    )
