"""95% intervals of measures, from resampling whole groups."""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from scipy.special import ndtri, stdtrit

Measures: TypeAlias = Mapping[str, float | None]
Intervals: TypeAlias = dict[str, tuple[float, float]]

_TAIL = 0.025
_MOST_RESAMPLES, _FEWEST_RESAMPLES = 1000, 200
_MOST_SETS_RESAMPLED = 2 * 10**6
SHARE = (0.0, 1.0)


def intervals_of(
    measure: Callable[[np.ndarray], Measures],
    groups: np.ndarray,
    ranges: Mapping[str, tuple[float, float]],
    widening: float = 1.0,
    few_draws: Mapping[str, float] | None = None,
) -> Intervals:
    """The two ends for each measure in `ranges`, which gives the values that it can take.

    `measure` takes a weight for each case, and `groups` has each case's number. Resampling takes
    the cases for independent; where they also shaped each other's answers, give a `widening`.
    Resampling also fails a share that rests on a handful of cases. `few_draws` says how many coin
    tosses each such measure is worth, and it gets at least Wilson's interval for those.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    if (n_groups := int(groups.max(initial=0)) + 1) < 2:
        return {}
    rng, found = np.random.default_rng(0), measure(np.ones(len(groups)))
    count = int(np.clip(_MOST_SETS_RESAMPLED // len(groups), _FEWEST_RESAMPLES, _MOST_RESAMPLES))
    draws = (rng.integers(n_groups, size=n_groups) for _ in range(count))
    resampled = [measure(np.bincount(draw, minlength=n_groups)[groups] * 1.0) for draw in draws]
    # Resampling a few groups understates their spread, as the normal curve does beside Student's.
    widening *= stdtrit(n_groups - 1, _TAIL) / ndtri(_TAIL) * math.sqrt(n_groups / (n_groups - 1))
    intervals = {}
    for name, limits in ranges.items():
        values = [value for one in resampled if (value := one.get(name)) is not None]
        if (centre := found.get(name)) is not None and values:
            ends = centre + (np.quantile(values, [_TAIL, 1 - _TAIL]) - centre) * widening
            if limits == SHARE and centre in SHARE:  # all right or all wrong: every draw agrees
                ends = centre + np.array([-1, 1]) * (1 - _TAIL ** (1 / n_groups))
            if few_draws and name in few_draws:
                low, high = _wilson(centre, few_draws[name] / widening**2)
                ends = np.array([min(ends[0], low), max(ends[1], high)])
            low, high = np.clip(ends, *limits).tolist()
            intervals[name] = min(low, centre), max(high, centre)
    return intervals


def _wilson(share: float, n_draws: float) -> tuple[float, float]:
    pull = ndtri(_TAIL) ** 2 / n_draws
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)
