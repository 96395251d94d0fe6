"""The best matching of a set's features with another's, and a floor under its cost.

SciPy's solver finds the matching. A short auction, which is far quicker, puts a price on each
feature of the larger set. The prices bound the cost to about 1%, and spare the solver much work.
"""

from collections.abc import Sequence

import numpy as np

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.exact.vectors import DistanceFloors, distance_matrix
from dpmk.pyramid.native.jit import compiled, inlined

_STEPS = 2**14  # in a row's usual least cost
_RAISE = _STEPS // 50  # what a bid adds, at least, to a price
_MOST_BIDS_PER_ROW = 24
_MOST_COST, _MOST_PRICE, _OUT_OF_REACH = 2**28, 2**29, 2**30  # so that no sum leaves int32
_FEWEST_ROWS_PRICED = 48
_VALUES_IN_CACHE = 2**17
_LOOSENESS = 1.02  # of a cost over its floor, as a rule
_ROUNDING = 1e-6  # of a float32 distance, with room to spare


def match_rows(small: np.ndarray, large: np.ndarray) -> np.ndarray:
    """The partner of each row of the smaller set. Both come from `as_real`."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and most jobs do without

    costs = distance_matrix(small, large)
    if len(small) == len(large) >= _FEWEST_ROWS_PRICED:
        whole, prices, owners = _room(costs.shape)
        if step := _hold_auction(costs, np.inf, whole, prices, owners)[1]:
            costs += prices * step  # every column is taken, so the best matching stays the best
    return linear_sum_assignment(costs)[1]


def mean_distance_floors(query: np.ndarray, others: Sequence[np.ndarray], k: int) -> np.ndarray:
    """No matching's mean distance is lower. Those plainly not among the k least get a low floor."""
    distances, sizes = DistanceFloors(query), np.array([len(other) for other in others])
    room = _room((len(query), sizes.max()))
    floors, least = np.empty(len(others)), np.full(k, np.inf)
    for block in group_into_blocks((sizes * max(query.shape), _VALUES_IN_CACHE)):
        matrix = distances.of(np.concatenate(others[block]))
        _find_floors(matrix, offsets_of(sizes[block]), *room, least, floors[block])
    return floors * distances.unit * (1 - _ROUNDING)


def _room(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    prices, owners = np.empty((2, max(shape)), np.int32)
    return np.empty(shape[0] * shape[1], np.int32), prices, owners


@compiled
def _find_floors(
    matrix: np.ndarray,
    offsets: np.ndarray,
    whole: np.ndarray,
    prices: np.ndarray,
    owners: np.ndarray,
    least: np.ndarray,
    floors: np.ndarray,
) -> None:
    """`matrix` has some sets down its rows. `least` keeps the lowest floors so far, ascending."""
    for number in range(len(floors)):
        costs, enough = matrix[offsets[number] : offsets[number + 1]], least[-1] * _LOOSENESS
        if len(costs) <= costs.shape[1]:
            floor = _hold_auction(costs, enough, whole, prices, owners)[0]
        else:
            floor = _hold_auction(costs.T, enough, whole, prices, owners)[0]
        floors[number] = floor
        for place in range(len(least)):
            least[place], floor = min(least[place], floor), max(least[place], floor)


@compiled
def _hold_auction(
    costs: np.ndarray, enough: float, whole: np.ndarray, prices: np.ndarray, owners: np.ndarray
) -> tuple[float, float]:
    """A floor under the mean cost of a row, and the prices' unit, or 0 if no auction was needed.

    Whatever the prices, a row pays at least its least cost plus price, and the rows cannot pay more
    in prices than there is.
    """
    n_rows, n_columns = costs.shape
    cheapest = _mean_of_least(costs, prices.view(np.float32))
    if cheapest > enough or not 1e-30 < cheapest < 1e30:
        return cheapest, 0.0
    per_step, prices, owners = _STEPS / cheapest, prices[:n_columns], owners[:n_columns]
    for row in range(n_rows):
        steps = whole[row * n_columns :]
        for column in range(n_columns):
            steps[column] = np.int32(min(costs[row, column] * per_step, _MOST_COST))
    _bid(whole, n_rows, prices, owners)
    surplus = 0
    for row in range(n_rows):
        surplus += _least(whole[row * n_columns :], prices)
    for price in prices:
        surplus -= price
    return max(surplus / per_step / n_rows, cheapest), 1 / per_step


@inlined
def _mean_of_least(costs: np.ndarray, scratch: np.ndarray) -> float:
    """Of the rows. As integers, positive floats keep their order, and their least is found fast."""
    total, bits = 0.0, scratch.view(np.int32)
    for row in range(len(costs)):
        for column in range(costs.shape[1]):
            scratch[column] = costs[row, column]
        least = bits[0]
        for column in range(costs.shape[1]):
            least = min(least, bits[column])
        bits[0] = least
        total += scratch[0]
    return total / len(costs)


@inlined
def _bid(whole: np.ndarray, n_rows: int, prices: np.ndarray, owners: np.ndarray) -> None:
    """Each row in turn takes its best column from that one's owner, who then bids next."""
    for column in range(len(prices)):
        prices[column], owners[column] = 0, -1
    n_bids = 0
    for newcomer in range(n_rows):
        bidder = newcomer
        while bidder >= 0 and n_bids < _MOST_BIDS_PER_ROW * n_rows:
            own = whole[bidder * len(prices) :]
            best, chosen = _least(own, prices), np.int32(0)
            for column in range(len(prices)):  # with no branch, so that it runs on vectors
                is_best = np.int32(own[column] + prices[column]) == best
                chosen = max(chosen, np.int32(column) if is_best else np.int32(0))
            prices[chosen] = _OUT_OF_REACH
            prices[chosen] = min(_least(own, prices) - own[chosen] + _RAISE, _MOST_PRICE)
            owners[chosen], bidder, n_bids = bidder, owners[chosen], n_bids + 1


@inlined
def _least(costs: np.ndarray, prices: np.ndarray) -> np.int32:
    least = np.int32(2**31 - 1)
    for column in range(len(prices)):
        least = min(least, np.int32(costs[column] + prices[column]))
    return least
