"""Seeded collections of the shapes that users bring, for timing. They have no meaning."""

from collections.abc import Iterator

import numpy as np

import dpmk

Stream = Iterator[np.ndarray]


def mixed(source: dpmk.FeatureStore, n_sets: int) -> tuple[Stream, np.ndarray]:
    """New sets and their labels. Each blends two SIFT sets of one class and adds noise."""
    cube = source.read(0, len(source)).reshape(len(source), -1, source.dimension)
    noise = np.random.default_rng(0).integers(-6, 7, 2**22, dtype=np.int16)
    firsts = np.random.default_rng(1).integers(len(source), size=n_sets)
    classmates = {label: np.flatnonzero(source.labels == label) for label in set(source.labels)}

    def sets() -> Stream:
        rng = np.random.default_rng(2)
        for first in firsts:
            second = rng.choice(classmates[source.labels[first]])
            blend = np.where(rng.random((cube.shape[1], 1)) < 0.5, cube[first], cube[second])
            jitter = noise[rng.integers(len(noise) - blend.size) :][: blend.size]
            yield (blend + jitter.reshape(blend.shape)).clip(0, 255).astype(np.uint8)

    return sets(), source.labels[firsts]


def around_topics(sizes: np.ndarray, dimension: int, dtype: type = np.float32) -> Stream:
    """Features near a few of 200 topics that lie in a 24-dimensional subspace, as embeddings do."""
    rng = np.random.default_rng(0)
    basis = rng.standard_normal((24, dimension), np.float32)
    topics = rng.standard_normal((200, 24), np.float32)
    for size in sizes:
        own = topics[rng.choice(rng.integers(len(topics), size=8), size)]
        yield ((own + 0.5 * rng.standard_normal(own.shape, np.float32)) @ basis).astype(dtype)


def clouds(n_sets: int, n_points: int) -> Stream:
    """Points on the surfaces of ellipsoids."""
    rng = np.random.default_rng(0)
    for _ in range(n_sets):
        points = rng.standard_normal((n_points, 3), np.float32)
        radii = rng.uniform(0.6, 1.4, 3).astype(np.float32)
        yield points / np.linalg.norm(points, axis=1, keepdims=True) * radii


def duplicates(n_sets: int, size: int) -> Stream:
    """Sets drawn from only 500 distinct features, a few of which make up most of each."""
    rng = np.random.default_rng(0)
    words = rng.standard_normal((500, 32), np.float32)
    for _ in range(n_sets):
        yield words[(rng.zipf(1.5, size) + rng.integers(4)) % len(words)]


def skewed_sizes(n_sets: int) -> np.ndarray:
    """From 1 to 50,000: mostly small, with one in a hundred over 10,000."""
    sizes = np.random.default_rng(0).lognormal(4.6, 2.0, n_sets).clip(1, 50_000).astype(int)
    sizes[:2] = 1, 50_000
    return sizes


def few_of_each(n_classes: int, n_each: int = 3) -> tuple[Stream, np.ndarray]:
    """Sets and their labels. Classmates share about half of their 50 features, with noise."""
    rng, labels = np.random.default_rng(0), np.arange(n_classes).repeat(n_each)
    stocks = around_topics(np.full(n_classes, 100), 64)

    def sets() -> Stream:
        for stock in stocks:
            for _ in range(n_each):
                yield rng.permutation(stock)[:50] + rng.standard_normal((50, 64), np.float32)

    return sets(), labels


def slides(n_sets: int, size: int, dimension: int) -> tuple[Stream, np.ndarray]:
    """Float16 embeddings and their labels. In every other set, 1% of them are of a rare kind."""
    rng, labels = np.random.default_rng(1), np.arange(n_sets) % 2
    rare = next(around_topics(np.array([1]), dimension)) * -1

    def sets() -> Stream:
        for features, label in zip(
            around_topics(np.full(n_sets, size), dimension), labels, strict=True
        ):
            rows = rng.choice(size, label * size // 100)
            features[rows] = rare + features[rows] / 2
            yield features.astype(np.float16)

    return sets(), labels
