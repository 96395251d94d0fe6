"""The other ways to compare sets that a user would try, each in its usual form."""

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances

from dpmk.blocks import offsets_of

Sets = list[np.ndarray]

N_WORDS = 1000
N_VLAD_WORDS = 64
N_SLICES = 128
N_QUANTILES = 64


def bag_of_words(sets: Sets, seed: int) -> np.ndarray:
    """The Hellinger kernel on histograms of k-means words."""
    _, words = _quantise(sets, N_WORDS, seed)
    return cosine_similarity(np.sqrt([np.bincount(w, minlength=N_WORDS) for w in words]))


def vlad(sets: Sets, seed: int) -> np.ndarray:
    """The cosine of each word's summed residuals, after a signed square root."""
    centres, words = _quantise(sets, N_VLAD_WORDS, seed)
    one_hot = np.eye(N_VLAD_WORDS, dtype=np.float32)
    sums = np.array([one_hot[w].T @ (s - centres[w]) for s, w in zip(sets, words, strict=True)])
    return cosine_similarity((np.sign(sums) * np.sqrt(np.abs(sums))).reshape(len(sets), -1))


def binarized_vlad(sets: Sets, seed: int) -> np.ndarray:
    """VLAD with the preparation that helps the vocabulary kernel."""
    medians = np.median(np.concatenate(sets)[::7], axis=0)
    return vlad([features > medians for features in sets], seed)


def mean_and_rbf(sets: Sets, seed: int) -> np.ndarray:
    return _rbf(np.array([features.mean(axis=0) for features in sets]))


def mean_and_cosine(sets: Sets, seed: int) -> np.ndarray:
    return cosine_similarity([features.mean(axis=0) for features in sets])


def sliced_wasserstein(sets: Sets, seed: int) -> np.ndarray:
    """A Gaussian of the sliced 2-Wasserstein distance, which is one between quantiles."""
    directions = np.random.default_rng(seed).normal(size=(N_SLICES, sets[0].shape[1]))
    directions = (directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.float32)
    shares = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES
    quantiles = [np.sort(directions @ s.T)[:, (shares * len(s)).astype(int)] for s in sets]
    return _rbf(np.reshape(quantiles, (len(sets), -1)))


def max_sim(sets: Sets, seed: int) -> np.ndarray:
    """The mean, over the row set's features, of the largest dot product with the column set's."""
    sizes = np.array([len(features) for features in sets])
    every, offsets = np.concatenate(sets), offsets_of(sizes)
    sums = np.empty((len(sets), len(sets)))
    for position, features in enumerate(sets):  # one triangle of products gives both
        products, starts = features @ every[: offsets[position + 1]].T, offsets[: position + 1]
        sums[position, : position + 1] = np.maximum.reduceat(products, starts, axis=1).sum(axis=0)
        sums[: position + 1, position] = np.add.reduceat(products.max(axis=0), starts)
    return sums / sizes[:, None]


def _quantise(sets: Sets, n_words: int, seed: int) -> tuple[np.ndarray, Sets]:
    every = np.concatenate(sets, dtype=np.float32)
    kmeans = MiniBatchKMeans(n_words, batch_size=4096, random_state=seed).fit(every)
    return kmeans.cluster_centers_, np.split(kmeans.labels_, np.cumsum(list(map(len, sets)))[:-1])


def _rbf(vectors: np.ndarray) -> np.ndarray:
    squares = euclidean_distances(vectors - vectors.mean(axis=0), squared=True)
    return np.exp(-squares / np.median(squares))
