"""Other ways to classify sets. Each gives several matrices, of which validation chooses one.

They get dpmk's own scaling of the columns, its way of choosing and its SVM, so that only the
kernels differ.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances

import dpmk
from dpmk.blocks import offsets_of
from dpmk.evaluate.svm.kernels import Kernel
from dpmk.evaluate.svm.measures import decide
from dpmk.evaluate.svm.sources import Prepared
from dpmk.evaluate.svm.splits import Split
from dpmk.evaluate.svm.training import Training
from dpmk.pyramid.grids.sample import Sample
from dpmk.pyramid.grids.scaling import choose_scaling, scaled
from dpmk.pyramid.sets import hash_sets
from dpmk.pyramid.summaries import summarise_sets

SHARPNESS = (0.25, 1, 4)  # of an RBF kernel, over the median squared distance
FREQUENCIES = 1024
EMBEDDING_SHARPNESS = (1, 3, 9)
WORDS, VLAD_WORDS = (100, 1000), (4, 16, 64)


@dataclass
class Features:
    """A store's scaled features, end to end."""

    values: np.ndarray
    sizes: np.ndarray
    fingerprints: np.ndarray

    @classmethod
    def of(cls, store: dpmk.FeatureStore) -> "Features":
        raw, sizes = np.asarray(store.read(0, len(store))), store.sizes
        scaling = choose_scaling(Sample(raw, sizes), np.random.default_rng(0))
        pieces = np.array_split(raw, len(raw) // 2**14 + 1)
        values = np.vstack([scaled(piece, *scaling).astype(np.float32) for piece in pieces])
        return cls(values, sizes, summarise_sets(raw, sizes, hash_sets(raw, sizes)).fingerprints)

    @cached_property
    def sets(self) -> list[np.ndarray]:
        return np.split(self.values, offsets_of(self.sizes)[1:-1])

    def words(self, n_words: int, seed: int) -> tuple[np.ndarray, sparse.csr_array]:
        """Centres from faiss, and a matrix (sets * words, features) of who is whose."""
        import faiss

        n_words, n_features = min(n_words, len(self.values) // 4), len(self.values)
        limits = {"min_points_per_centroid": 1, "max_points_per_centroid": 64}
        kmeans = faiss.Kmeans(self.values.shape[1], n_words, niter=15, seed=seed, **limits)
        kmeans.train(self.values)
        nearest = kmeans.index.search(self.values, 1)[1][:, 0]
        cells = np.arange(len(self.sizes)).repeat(self.sizes) * n_words + nearest
        entries = np.ones(n_features, np.float32), (cells, np.arange(n_features))
        return kmeans.centroids, sparse.csr_array(entries, (len(self.sizes) * n_words, n_features))


def _rbfs(vectors: np.ndarray, sharpnesses: tuple[float, ...]) -> Iterator[np.ndarray]:
    squares = euclidean_distances(vectors - vectors.mean(axis=0), squared=True)
    for sharpness in sharpnesses:
        yield np.exp(-sharpness * squares / np.median(squares))


def _pooled(vectors: np.ndarray) -> Iterator[np.ndarray]:
    yield from _rbfs(vectors, SHARPNESS)
    spreads = vectors.std(axis=0)
    yield from _rbfs(vectors / np.where(spreads > 1e-6, spreads, 1), SHARPNESS)


def mean(features: Features, seed: int) -> Iterator[np.ndarray]:
    yield from _pooled(np.array([own.mean(axis=0) for own in features.sets]))


def mean_and_deviation(features: Features, seed: int) -> Iterator[np.ndarray]:
    yield from _pooled(np.array([np.append(s.mean(axis=0), s.std(axis=0)) for s in features.sets]))


def mean_embedding(features: Features, seed: int) -> Iterator[np.ndarray]:
    """The mean of a Gaussian kernel over all pairs of features, by random Fourier features."""
    rng = np.random.default_rng(seed)
    some = features.values[rng.integers(len(features.values), size=1000)]
    usual = np.median(euclidean_distances(some, squared=True))
    for sharpness in EMBEDDING_SHARPNESS:
        waves = rng.normal(size=(some.shape[1], FREQUENCIES)) * (2 * sharpness / usual) ** 0.5
        waves = waves.astype(np.float32)
        phases = (own @ waves for own in features.sets)
        vectors = np.array([np.append(np.cos(p).mean(0), np.sin(p).mean(0)) for p in phases])
        yield cosine_similarity(vectors)
        yield from _rbfs(vectors, (1,))


def bag_of_words(features: Features, seed: int) -> Iterator[np.ndarray]:
    for n_words in WORDS:
        counts = features.words(n_words, seed)[1].sum(axis=1).reshape(len(features.sizes), -1)
        roots = np.sqrt(counts / features.sizes[:, None])
        yield cosine_similarity(roots)
        yield from _rbfs(roots, (1,))


def vlad(features: Features, seed: int) -> Iterator[np.ndarray]:
    for n_words in VLAD_WORDS:
        centres, members = features.words(n_words, seed)
        shape = len(features.sizes), len(centres), -1
        sums = (members @ features.values).reshape(shape)
        sums -= members.sum(axis=1).reshape(shape) * centres
        roots = (np.sign(sums) * np.sqrt(abs(sums))).reshape(len(sums), -1)
        yield (cosines := cosine_similarity(roots))
        yield np.exp((cosines - 1) / np.median(1 - cosines))


RIVALS: dict[str, Callable[[Features, int], Iterator[np.ndarray]]] = {
    "Mean + RBF": mean,
    "Mean and deviation + RBF": mean_and_deviation,
    "Gaussian mean embedding": mean_embedding,
    "Bag of words": bag_of_words,
    "VLAD": vlad,
}


@dataclass(eq=False)
class _Matrix(Kernel):
    matrix: np.ndarray
    name = "a rival's"

    def values(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.matrix[np.ix_(rows, columns)].astype(np.float32)


def rival_accuracy(store: dpmk.FeatureStore, features: Features, rival: str, seed: int) -> float:
    """On the folds that `cross_validate_svm` makes with this seed."""
    training = Training(
        store, seed=seed, kernel=dpmk.DAPMK(), client=dpmk.ClusterSettings(workers=1)
    )
    kernels: list[Kernel] = [_Matrix(matrix) for matrix in RIVALS[rival](features, seed)]
    vars(training).update(
        _prepared=Prepared(kernels, features.fingerprints, None), landmark_sets=None
    )
    outcome, n_right = training.outcome, 0
    for fold in Split().make(outcome, seed):
        learner, machine, _ = training.fit(fold.train)
        n_right += (decide(learner.scores(machine, fold.test)) == outcome.targets[fold.test]).sum()
    return float(n_right / len(outcome))
