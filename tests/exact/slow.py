"""The exact measures, computed in the obvious way."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist


def least_cost(a, b):
    costs = cdist(np.asarray(a, float), np.asarray(b, float))
    return costs[linear_sum_assignment(costs)].sum()


def score(measure, query, other):
    if not len(query) or not len(other):
        return -np.inf if len(query) or (len(other) and measure == "matching") else 0.0
    if measure == "matching":
        return -least_cost(query, other) / min(len(query), len(other))
    return (np.asarray(query, float) @ np.asarray(other, float).T).max(axis=1).sum()


def scores(measure, queries, others):
    return np.array([[score(measure, query, other) for other in others] for query in queries])


def assert_best(found, table, k):
    best = np.argsort(-table, axis=1, kind="stable")[:, :k]
    np.testing.assert_allclose(found.scores, np.take_along_axis(table, best, axis=1), rtol=1e-12)
    np.testing.assert_array_equal(found.positions, best)
