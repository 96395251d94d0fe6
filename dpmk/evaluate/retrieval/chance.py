"""What a query scores, on average, if the right answers are dealt out at random.

The sets of a group tend to share a class and to be ranked side by side. Right answers that come in
such runs give a higher average precision than scattered ones, so groups are dealt out whole. With
no groups and no ties, this is the mean over all rankings.
"""

import numpy as np

from dpmk.pyramid.native.jit import compiled, read_only


def odds_of_hits(
    n_candidates: np.ndarray,
    n_relevant: np.ndarray,
    mate_pairs: np.ndarray,
    relevant_mate_pairs: np.ndarray,
) -> np.ndarray:
    """For each query, how likely to be right are: one set, two of one group, and two of two.

    The pairs are the ordered pairs of different candidates that share a group.
    """
    other_pairs = n_candidates * (n_candidates - 1) - mate_pairs
    relevant_other_pairs = n_relevant * (n_relevant - 1) - relevant_mate_pairs
    right = np.column_stack([n_relevant, relevant_mate_pairs, relevant_other_pairs])
    return right / np.column_stack([n_candidates, mate_pairs, other_pairs]).clip(1)


def expected_precisions(
    scores: np.ndarray, groups: np.ndarray, odds: np.ndarray, zeros: np.ndarray
) -> float:
    """The expected sum of the precisions at the right answers, of a ranking with its best first.

    `zeros` has one for each group. It is used for counting, and left as it was.
    """
    return _expected_precisions(read_only(scores), read_only(groups), read_only(odds), zeros)


@compiled
def _expected_precisions(
    scores: np.ndarray, groups: np.ndarray, odds: np.ndarray, n_retrieved: np.ndarray
) -> float:
    total, start = 0.0, 0
    for stop in range(1, len(scores) + 1):
        n_retrieved[groups[stop - 1]] += 1
        if stop == len(scores) or scores[stop] != scores[stop - 1]:  # ties are retrieved together
            for place in range(start, stop):
                n_own = n_retrieved[groups[place]]
                total += (odds[0] + (n_own - 1) * odds[1] + (stop - n_own) * odds[2]) / stop
            start = stop
    for place in range(len(groups)):
        n_retrieved[groups[place]] = 0
    return total
