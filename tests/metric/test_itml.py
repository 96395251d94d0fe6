import numpy as np
import pytest

from dpmk.metric.itml import Pairs, learn_kernel, learn_matrix
from dpmk.metric.spaces import KernelSpace

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(40, 5)) * [1, 2, 3, 1, 0.5] + 2
FIRST, SECOND = RNG.integers(40, size=(2, 300))
PAIRS = Pairs(FIRST, SECOND, (POINTS[FIRST, 0] > 2) == (POINTS[SECOND, 0] > 2))
BOUNDS = (4.0, 30.0)


def one_update_at_a_time(slack, n_sweeps):
    """Algorithm 1 of Davis et al., with the step that makes each projection exact."""
    matrix, duals = np.eye(5), np.zeros(300)
    targets = np.where(PAIRS.similar, *BOUNDS)
    for pair in list(range(300)) * n_sweeps:
        v, sign = POINTS[FIRST[pair]] - POINTS[SECOND[pair]], 1 if PAIRS.similar[pair] else -1
        if p := v @ matrix @ v:
            alpha = min(duals[pair], sign * slack / (slack + 1) * (1 / p - 1 / targets[pair]))
            targets[pair] = slack * targets[pair] / (slack + sign * alpha * targets[pair])
            duals[pair] -= alpha
            matrix = matrix + sign * alpha / (1 - sign * alpha * p) * np.outer(
                matrix @ v, matrix @ v
            )
    return matrix


@pytest.mark.parametrize("slack", [0.1, 1.0, 10.0])
def test_blocked_updates_equal_the_papers(slack):
    matrix = learn_matrix(POINTS, PAIRS, BOUNDS, slack, 3)
    np.testing.assert_allclose(matrix, one_update_at_a_time(slack, 3), atol=1e-9)
    assert np.linalg.eigvalsh(matrix).min() > 0


def test_implicit_with_a_linear_kernel_equals_explicit():
    matrix = learn_matrix(POINTS, PAIRS, BOUNDS, 1.0, 2)
    kernel = learn_kernel(POINTS @ POINTS.T, PAIRS, BOUNDS, 1.0, 2)
    np.testing.assert_allclose(kernel, POINTS @ matrix @ POINTS.T, atol=1e-8)


def test_implicit_equals_explicit_on_unseen_points_too():
    basis, unseen = (
        p / np.linalg.norm(p, axis=1)[:, None] for p in (POINTS, RNG.normal(size=(9, 5)))
    )
    values, vectors = np.linalg.eigh(learn_matrix(basis, PAIRS, (0.1, 1), 1.0, 2))
    mean = basis.mean(axis=0)
    mapped = mean + (unseen - mean) @ (vectors * np.sqrt(values)) @ vectors.T
    mapped /= np.linalg.norm(mapped, axis=1)[:, None]
    stretch = KernelSpace(basis @ basis.T).learn(PAIRS, (0.1, 1), 1.0)
    embeddings = stretch.embed(unseen @ basis.T)
    scores = stretch.scores(unseen @ unseen.T, embeddings, embeddings)
    np.testing.assert_allclose(scores, mapped @ mapped.T, atol=1e-4)


def test_bounds_that_can_be_met_are_met_with_little_slack():
    few = PAIRS.take(np.flatnonzero(FIRST != SECOND)[:4])
    matrix = learn_matrix(POINTS, few, BOUNDS, 1e6, 500)
    differences = POINTS[few.first] - POINTS[few.second]
    distances = (differences @ matrix * differences).sum(axis=1)
    assert (np.where(few.similar, distances / BOUNDS[0], BOUNDS[1] / distances) < 1.02).all()
