"""Seeded data for tests."""

import numpy as np

from dpmk import FeatureSet


def clustered_sets(n_sets, seed=0, dimension=6, most=30, n_classes=3):
    """Ragged sets, one of them empty, whose features gather around their class's few centres."""
    centres = np.random.default_rng(99).normal(size=(n_classes, 4, dimension)) * 3
    rng = np.random.default_rng(seed)
    sets = []
    for position in range(n_sets):
        size = 0 if position == 2 else rng.integers(1, most + 1)
        around = centres[position % n_classes][rng.integers(4, size=size)]
        sets.append((around + rng.normal(size=around.shape) * 0.4).astype(np.float32))
    return sets


def with_places_and_weights(sets, seed=0):
    rng = np.random.default_rng(seed)
    return [FeatureSet(own, rng.random((len(own), 2)), rng.random(len(own))) for own in sets]


def labels_of(n_sets, n_classes=3):
    return np.arange(n_sets) % n_classes


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 4
    file.write_bytes(content)
