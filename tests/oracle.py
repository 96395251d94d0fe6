"""The kernels, slowly and obviously. This reads the grids' numbers and none of dpmk's code."""

import math
from collections import Counter

import numpy as np


def standardised(grids, feature):
    values = [float(value) for value in feature]
    if grids.preparation.mean is not None:
        columns = zip(values, grids.preparation.mean, grids.preparation.deviation, strict=True)
        values = [(value - mean) / deviation for value, mean, deviation in columns]
    if grids.preparation.unit_length:
        length = math.sqrt(dot(values, values))
        values = [value / (length or 1) for value in values]
    return values


def prepared(grids, feature):
    values = standardised(grids, feature)
    return [value - centre for value, centre in zip(values, grids.centre, strict=True)]


def dot(left, right):
    total = 0.0  # not sum(), which compensates its rounding from Python 3.12 on
    for a, b in zip(left, right, strict=True):
        total += a * b
    return total


def uniform_bins(grids, feature, index):
    point = prepared(grids, feature)
    if grids.projections is not None:
        point = [dot(point, row) for row in grids.projections[index]]
    shifted = [x + shift for x, shift in zip(point, grids.shifts[index], strict=True)]
    sides = [grids.finest_side * 2**level for level in range(len(grids.weights) - 1)]
    return [tuple(math.floor(x / side) for x in shifted) for side in sides]


def path_down(grids, point, node, depth):
    """A point's nodes below a root, finest first."""

    def distance(child):
        gaps = [x - c for x, c in zip(point, grids.centres[child].tolist(), strict=True)]
        return dot(gaps, gaps)

    path = []
    for _ in range(depth):
        first, count = grids.children[node].tolist()
        node = min(range(first, first + count), key=distance, default=node)
        path.append(node)
    return path[::-1]


def bins_of(grids, feature, place, index):
    """A feature's bin at each level of one pyramid, but for the top."""
    kind, n_levels = grids.parameters.kind, len(grids.weights) - 1
    if kind in ("dapmk", "pmk"):
        return uniform_bins(grids, feature, index)
    root, gaps = int(grids.roots[index]), np.array(prepared(grids, feature))
    if kind == "vocabulary":
        point = gaps > 0 if grids.parameters.binarize else gaps * grids.scales
        return path_down(grids, point.tolist(), root, n_levels)
    point = np.clip(gaps * grids.scales, -16, 16).tolist()
    scales = getattr(grids, "place_scales", ())
    n_copies = (grids.centres.shape[1] - len(point)) // max(len(scales), 1)
    point += [
        (x - 0.5) * s / math.sqrt(n_copies) for x, s in zip(place, scales, strict=False)
    ] * n_copies
    if grids.centres.dtype == np.int8:
        point = [min(max(round(8 * x), -127), 127) for x in point]
    if kind == "spatial":
        (word,), bins = path_down(grids, point, root, 1), []
        for side in (2**level for level in reversed(range(n_levels))):
            cells = [min(int(x * side), side - 1) * side**axis for axis, x in enumerate(place)]
            bins.append(word * side ** len(place) + sum(cells))
        return bins
    path = path_down(grids, point, root, 3)
    columns = enumerate(grids.sign_columns[index].tolist())
    signs = sum((point[c] > float(grids.centres[path[0], c])) << bit for bit, c in columns)
    return [path[0] * 64 + signs, *path][-n_levels:]


def weighted_rows(grids, features):
    """Each feature that counts, its place in its set's box, and how many times it counts."""
    places, counts = [()] * len(features), [1] * len(features)
    if len(features) and (positions := getattr(features, "positions", None)) is not None:
        low, span = positions.min(axis=0), np.ptp(positions, axis=0)
        places = np.where(span > 0, (positions - low) / np.where(span > 0, span, 1), 0.5).tolist()
    if (weights := getattr(features, "weights", None)) is not None:
        step = grids.weight_step
        if grids.parameters.mass != "count":
            step = (weights.sum() or 1) / 2**22
        counts = [round(weight / step) for weight in weights]
    return [row for row in zip(np.asarray(features), places, counts, strict=True) if row[2]]


def scramble(word):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        word = (word ^ word >> shift) * factor % 2**64
    return word ^ word >> 31


def masses_of(grids, counts, segment):
    """Bins' own weights are looked up by a key that only trees' bins have here."""
    masses, kind = grids.masses, grids.parameters.mass
    if masses is None:
        return counts
    table, exact = dict(zip(masses.keys.tolist(), masses.weights.tolist(), strict=True)), {}
    for name, count in counts.items():
        key = table and scramble((int(name) + scramble(segment + 1)) % 2**64)
        weight = table.get(key, masses.other_weight) if table else masses.other_weight
        exact[name] = {"root": math.sqrt(count), "presence": 1}.get(kind, count) * weight
    factor = masses.scale * ((grids.weight_step or 1) if kind == "count" else 1)
    if masses.has_one_total:
        factor /= sum(exact.values()) or 1
    # A mass that is exactly half way depends on the order of that sum, so tests avoid those.
    return Counter({name: max(round(mass * factor), 1) for name, mass in exact.items() if mass})


def pyramid(grids, features, index):
    """One histogram for each level."""
    rows, n_levels = weighted_rows(grids, features), len(grids.weights) - 1
    levels = [Counter() for _ in range(n_levels)]
    for feature, place, count in rows:
        for level, name in zip(levels, bins_of(grids, feature, place, index), strict=True):
            level[name] += count
    top = sum(count for *_, count in rows)
    if grids.masses:
        units = top * (grids.weight_step or 1) if grids.parameters.mass == "count" else bool(top)
        top = math.ceil(units * grids.masses.scale)
    found = [masses_of(grids, own, index * n_levels + level) for level, own in enumerate(levels)]
    return [*found, Counter(top=top)]


def match(one, other, weights):
    total = before = 0
    for a, b, weight in zip(one, other, weights, strict=True):
        matched = (a & b).total()
        total += weight * (matched - before)
        before = matched
    return total


def pooled_vector(grids, features):
    pooling, rows = grids.pooling, weighted_rows(grids, features)
    if not rows:
        return np.zeros(len(pooling.usual) + 1)
    points = np.array([standardised(grids, feature) for feature, *_ in rows])
    points = (points - pooling.centre) * pooling.scales
    points = np.rint(np.clip(points, -16, 16) * (abs(points) < 64) * 1024)
    counts = [count for *_, count in rows]
    mean = np.average(points, 0, counts)
    moments = np.append(mean, np.sqrt(np.average((points - mean) ** 2, 0, counts))) / 1024
    vector = np.append((moments - pooling.usual) * pooling.gains, 1)
    return np.rint(vector * 2048 / np.linalg.norm(vector))


def pooled_match(grids, one, other):
    if not (one.any() and other.any()):
        return float(one.any() == other.any())
    cosine = one @ other / math.sqrt((one @ one) * (other @ other))
    sharpness = grids.pooling.sharpness
    return (1 + sharpness * (1 - cosine)) ** -4 if sharpness else (1 + cosine) / 2


def kernel_matrix(grids, rows, columns, normalize=True, weights=None):
    weights = grids.weights if weights is None else weights
    unit = 1 / grids.masses.scale if grids.masses else grids.weight_step or 1

    def pyramids(sets):
        indices = range(max(grids.parameters.n_pyramids, 1))
        return [[pyramid(grids, s, index) for index in indices] for s in sets]

    def raw(x, y):
        return np.mean([match(a, b, weights) for a, b in zip(x, y, strict=True)]) * unit

    def value(x, y):
        if not normalize:
            return raw(x, y)
        scale = math.sqrt(raw(x, x) * raw(y, y))
        return raw(x, y) / scale if scale else float(raw(x, x) == raw(y, y))

    of_columns = pyramids(columns)
    matrix = np.array([[value(x, y) for y in of_columns] for x in pyramids(rows)])
    if not grids.pooling:
        return matrix
    vectors = [[pooled_vector(grids, s) for s in sets] for sets in (rows, columns)]
    pooled = np.array([[pooled_match(grids, x, y) for y in vectors[1]] for x in vectors[0]])
    return (1 - grids.pooling.share) * matrix + grids.pooling.share * pooled
