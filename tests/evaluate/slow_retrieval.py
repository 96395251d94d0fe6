"""Slow, obvious twins of retrieval's parts."""

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import cosine_similarity


def precisions_by_sklearn(matrix, labels, column_labels, allowed):
    return [
        average_precision_score(column_labels[keep] == label, row[keep])
        for row, label, keep in zip(matrix, labels, allowed, strict=True)
    ]


def pooled(sets, column_sets):
    centre = np.mean([one.mean(axis=0) for one in column_sets if len(one)], axis=0)
    sides = [
        [one.mean(axis=0) - centre if len(one) else 0 * centre for one in side]
        for side in (sets, column_sets)
    ]
    return cosine_similarity(*sides)


def expanded(matrix, among, allowed, count):
    rows = []
    for row, keep in zip(matrix, allowed, strict=True):
        ranks = np.array([(row[keep] >= score).sum() for score in row[keep]])
        weights = np.maximum(0, 1 - ranks / (count + 1))
        rows.append(np.average([row, *among[keep]], axis=0, weights=[1, *weights]))
    return np.array(rows)
