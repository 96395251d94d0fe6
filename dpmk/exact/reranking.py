"""Ordering a query's candidates by an exact measure. Cheap ceilings spare most of the work."""

import logging
import math
from bisect import insort
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dpmk.errors import InputError
from dpmk.exact.assignment import match_rows, mean_distance_floors
from dpmk.exact.matching import check_solvable
from dpmk.exact.maxsim import maxsim, maxsim_ceilings
from dpmk.exact.promise import like_matching, like_maxsim
from dpmk.exact.vectors import as_real, paired_distances, squared_lengths
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.matching.pairing import Others
from dpmk.pyramid.signing.signatures import Signatures

log = logging.getLogger(__name__)

MATCHING, MAXSIM = "matching", "maxsim"
_SMALL_SET, _MOST_WIDENING = 64, 16
_MOST_LENGTH_RATIO = 1.5
_LENGTHS_SAMPLED = 4096


@dataclass(frozen=True)
class Measure:
    """A higher score is better. The functions take sets that are not empty."""

    name: str
    score: Callable[[np.ndarray, np.ndarray], float]
    ceilings: Callable[[np.ndarray, Sequence[np.ndarray], int], np.ndarray]
    """Scores that others cannot exceed. They need be close only for the best so many."""
    promise: Callable[[Grids, Signatures, Others, np.ndarray, np.ndarray], np.ndarray]
    """The tile by which candidates are picked."""
    usual_candidates: int
    """For ten neighbours."""

    def n_candidates(self, k: int, usual_size: float) -> int:
        """By default. Small sets get more: their bins say less, and they cost less to score."""
        widening = np.clip((_SMALL_SET / max(usual_size, 1)) ** 2, 1, _MOST_WIDENING)
        growth = (max(k, 10) / 10) ** 0.75  # since longer lists miss a smaller share
        return max(round(self.usual_candidates * int(widening) * growth), 2 * k)

    def note_if_unsuited(self, features: np.ndarray) -> None:
        if self.name == MAXSIM and len(features):
            lengths = np.sqrt(squared_lengths(as_real(features[:_LENGTHS_SAMPLED])))
            if np.quantile(lengths, 0.95) > _MOST_LENGTH_RATIO * np.quantile(lengths, 0.05):
                log.warning(
                    "MaxSim is meant for features of one length, and these differ. It favours long "
                    "ones, which the candidates may lack. Scale each to length 1, or rerank by "
                    "matching."
                )

    def check_sizes(self, of_queries: np.ndarray, of_others: np.ndarray) -> None:
        if self.name == MATCHING:
            largest = of_queries.max(initial=0), of_others.max(initial=0)
            check_solvable(*largest, "Drop `rerank`, or store fewer features of each set.")

    def best(
        self,
        query: np.ndarray,
        others: Mapping[int, np.ndarray],
        k: int,
        known: Sequence[tuple[int, float]] = (),
    ) -> list[tuple[int, float]]:
        """The positions and scores of the best k, of the others and of some that are `known`.

        Of equal scores, the earlier position is first. It is quickest with the likeliest first.
        """
        ranked = sorted((-score, position) for position, score in known)
        filled = {position: own for position, own in others.items() if len(own) and len(query)}
        for position in others.keys() - filled.keys():
            insort(ranked, (-self._score_of_empty(len(query), len(others[position])), position))
        if filled:
            query, positions = as_real(query), list(filled)
            ceilings = self.ceilings(query, list(filled.values()), k)
            for number in np.argsort(-ceilings).tolist():
                if len(ranked) >= k and -ceilings[number] > ranked[k - 1][0]:
                    break
                position = positions[number]
                insort(ranked, (-self.score(query, as_real(filled[position])), position))
        return [(position, 0.0 - lowness) for lowness, position in ranked[:k]]

    def _score_of_empty(self, size: int, other_size: int) -> float:
        """Features that find no partner at all rank last."""
        return -np.inf if size or (other_size and self.name == MATCHING) else 0.0


def _matching_score(query: np.ndarray, other: np.ndarray) -> float:
    small, large = sorted((query, other), key=len)
    distances = paired_distances(small, large[match_rows(small, large)])
    return -math.fsum(distances.tolist()) / len(small)


def _matching_ceilings(query: np.ndarray, others: Sequence[np.ndarray], k: int) -> np.ndarray:
    return -mean_distance_floors(query, others, min(k, len(others)))


def _maxsim_ceilings(query: np.ndarray, others: Sequence[np.ndarray], k: int) -> np.ndarray:
    return maxsim_ceilings(query, others)


MEASURES = {
    MATCHING: Measure(MATCHING, _matching_score, _matching_ceilings, like_matching, 100),
    MAXSIM: Measure(MAXSIM, maxsim, _maxsim_ceilings, like_maxsim, 200),
}


def measure_named(name: str) -> Measure:
    if not isinstance(name, str) or name not in MEASURES:
        raise InputError(f"`rerank` must be {' or '.join(MEASURES)}, not {name!r}.")
    return MEASURES[name]
