"""The kernel, slowly and obviously. It reads the grids' numbers and none of dpmk's code."""

import math
from collections import Counter

import numpy as np


def prepared(grids, feature):
    values = [float(value) for value in feature]
    if grids.preparation.mean is not None:
        columns = zip(values, grids.preparation.mean, grids.preparation.deviation, strict=True)
        values = [(value - mean) / deviation for value, mean, deviation in columns]
    if grids.preparation.unit_length:
        length = math.sqrt(dot(values, values))
        values = [value / (length or 1) for value in values]
    return [value - centre for value, centre in zip(values, grids.centre, strict=True)]


def dot(left, right):
    total = 0.0  # not sum(), which compensates its rounding from Python 3.12 on
    for a, b in zip(left, right, strict=True):
        total += a * b
    return total


def pyramid(grids, features, index):
    """One histogram for each level."""
    points = [prepared(grids, feature) for feature in features]
    if grids.projections is not None:
        points = [[dot(point, row) for row in grids.projections[index]] for point in points]
    levels = []
    for level in range(len(grids.weights) - 1):
        side = grids.finest_side * 2**level
        shifts = grids.shifts[index]
        cells = [
            [math.floor((x + s) / side) for x, s in zip(p, shifts, strict=True)] for p in points
        ]
        levels.append(Counter(map(tuple, cells)))
    return [*levels, Counter(top=len(points))]


def match(one, other, weights):
    total = before = 0
    for a, b, weight in zip(one, other, weights, strict=True):
        matched = (a & b).total()
        total += weight * (matched - before)
        before = matched
    return total


def kernel_matrix(grids, rows, columns, normalize=True, weights=None):
    weights = grids.weights if weights is None else weights

    def pyramids(sets):
        return [[pyramid(grids, s, index) for index in range(len(grids.shifts))] for s in sets]

    def raw(x, y):
        return np.mean([match(a, b, weights) for a, b in zip(x, y, strict=True)])

    def value(x, y):
        if not normalize:
            return raw(x, y)
        scale = math.sqrt(raw(x, x) * raw(y, y))
        return raw(x, y) / scale if scale else float(raw(x, x) == raw(y, y))

    of_columns = pyramids(columns)
    return np.array([[value(x, y) for y in of_columns] for x in pyramids(rows)])
