"""Reranking many queries' shortlists, with no more of their raw features in memory than fits."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dpmk.blocks import group_into_blocks
from dpmk.exact.reranking import Measure
from dpmk.storage.features.originals import Originals
from dpmk.threads import map_on_threads

_BYTES_AT_ONCE = 2**28


class Shortlist(NamedTuple):
    """A query's candidates, likeliest first, and any sets whose exact scores are known."""

    query: int
    candidates: np.ndarray
    known: Sequence[tuple[int, float]] = ()


def rerank(
    measure: Measure,
    queries: Sequence[np.ndarray] | Mapping[int, np.ndarray],
    shortlists: Sequence[Shortlist],
    originals: Originals,
    k: int,
    n_threads: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """The positions and scores (shortlists, k) of the best."""
    best = [list(shortlist.known) for shortlist in shortlists]

    def improve(features: dict[int, np.ndarray], held: np.ndarray, row: int) -> None:
        query, candidates, _ = shortlists[row]
        others = {one: features[one] for one in candidates[np.isin(candidates, held)].tolist()}
        best[row] = measure.best(queries[query], others, k, best[row])

    n_bytes = [originals.n_bytes[shortlist.candidates].sum() for shortlist in shortlists]
    is_small = originals.n_bytes.sum() <= _BYTES_AT_ONCE
    for batch in group_into_blocks((n_bytes, sum(n_bytes) if is_small else _BYTES_AT_ONCE)):
        wanted = np.unique(np.concatenate([one.candidates for one in shortlists[batch]]))
        for block in group_into_blocks((originals.n_bytes[wanted], _BYTES_AT_ONCE)):
            work = partial(improve, originals.read(wanted[block]), wanted[block])
            map_on_threads(work, range(len(shortlists))[batch], n_threads)
            del work  # so that two blocks are never held
    positions = np.array([[position for position, _ in row] for row in best], np.int64)
    return positions, np.array([[score for _, score in row] for row in best], np.float64)
