"""Small stored results for the tests of the stages."""

import numpy as np

import dpmk


def noisy_sets(n_sets, seed=0, n_classes=3):
    """Sets whose classes overlap, so that a classifier makes mistakes. Set 2 is empty."""
    centres = np.random.default_rng(7).normal(size=(n_classes, 5)) * 0.45
    rng = np.random.default_rng(seed)
    sizes = np.where(np.arange(n_sets) == 2, 0, rng.integers(5, 25, n_sets))
    return [rng.normal(size=(m, 5)) + centres[i % n_classes] for i, m in enumerate(sizes)]


def write_noisy_store(path, n_sets, seed=0, **columns):
    """With text ids and, unless others are given, three classes."""
    usual = {
        "ids": [f"s{seed}-{i}" for i in range(n_sets)],
        "labels": [("ant", "bee", "cow")[i % 3] for i in range(n_sets)],
    }
    dpmk.write_store(path, noisy_sets(n_sets, seed), **(usual | columns))
    return dpmk.open_store(path)


def small_kernel(**options):
    return dpmk.DAPMK(n_components=4, n_projections=3, **options)


def gram_with_values(folder, values, labels):
    """A real stored Gram, whose one chunk is then given these values."""
    dpmk.write_store(folder / "values.zarr", noisy_sets(len(values)), labels=labels)
    gram = dpmk.compute_gram(folder / "values.zarr", kernel=small_kernel(), tile_size=len(values))
    gram.chunks.write(0, 0, np.ascontiguousarray(values, np.float32))
    return gram


def slides(n_sets, seed=0):
    """Each has its own mix of 30 tissues. In every other one, 3 of 120 features are a tumour's."""
    tissues, rng = np.random.default_rng(9).normal(size=(31, 12)) * 2, np.random.default_rng(seed)
    kinds = [rng.choice(30, 120, p=rng.dirichlet(np.full(30, 0.3))) for _ in range(n_sets)]
    for own in kinds[1::2]:
        own[:3] = 30
    return [tissues[own] + rng.normal(size=(120, 12)) * 0.7 for own in kinds], np.arange(n_sets) % 2
