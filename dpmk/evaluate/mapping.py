"""A 2-D map of a collection, and its clusters."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dpmk.checks import checked_seed, whole_number
from dpmk.errors import InputError
from dpmk.evaluate.retrieval.ranking import Ranking, rank_neighbours
from dpmk.evaluate.similarities import ResultLike, open_scores
from dpmk.ingest.listing import Listing
from dpmk.labels.joining import Labels
from dpmk.progress import ProgressLike, as_progress
from dpmk.storage.spreadsheet import Exportable
from dpmk.tables import Table, table_of

log = logging.getLogger(__name__)

FEWEST_SETS, MOST_SETS = 4, 500_000
_NEIGHBOURS, _PERPLEXITY, _ITERATIONS = 45, 14, 600
_FAR = 100.0  # beside distances of up to 1
_NEIGHBOURS_FOR_START, _SMOOTHINGS = 10, 100
_SETS_TO_COUNT_CLUSTERS, _COUNTS_TRIED = 2500, 16
_SETS_WORTH_A_NOTE = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Map(Exportable):
    """Each set's `places` (n, 2), and its number among the `clusters`, of which 0 is the largest.

    Similar sets lie close together. The widths of clusters, and the gaps between them, mean little.
    """

    places: np.ndarray
    clusters: np.ndarray
    listing: Listing
    kept: float
    """The share of each set's ten best neighbours that are its ten nearest on the map too."""

    ids = property(lambda self: self.listing.ids)
    labels = property(lambda self: self.listing.labels)

    def __repr__(self) -> str:
        return f"<Map of {len(self.places):,} sets in {self.clusters.max() + 1} clusters>"

    def table(self) -> Table:
        x, y = self.places.T
        return table_of(id=self.ids, x=x, y=y, cluster=self.clusters, label=self.labels)

    def _inputs(self) -> list[Any]:
        return [self.listing]


def map_collection(
    gram: ResultLike,
    *,
    n_clusters: int | None = None,
    labels: Labels = None,
    metric: Any = None,
    seed: int = 0,
    progress: ProgressLike = True,
) -> Map:
    """Place the sets on a plane by t-SNE, cluster the places by k-means, and return a `Map`.

    Parameters
    ----------
    gram
        A Gram or a top-k result, or its path; a square matrix; or sets, which the auto kernel
        then compares.
    n_clusters
        By default the number with the best silhouette.
    labels
        For the plot's colours; they decide nothing. By default the stored ones.
    metric
        A learned `Metric`, or its path.
    seed
        Another one gives another layout.
    progress
        Whether to show progress bars, or a function to report to.
    """
    progress, rng = as_progress(progress), np.random.default_rng(checked_seed(seed))
    result = open_scores(gram, progress, _NEIGHBOURS if metric is None else None)
    if not result.is_square:
        raise InputError(
            f"{result.location} compares two collections. A map needs one's sets against each "
            "other: run `compute_gram` without `against`."
        )
    if not FEWEST_SETS <= len(result) <= MOST_SETS:
        raise InputError(f"A map takes {FEWEST_SETS} to {MOST_SETS:,} sets, not {len(result):,}.")
    if not result.plan.parameters["normalize"] and not result.plan.rerank:
        raise InputError(
            f"{result.location} is not normalised, so its largest sets would be everyone's "
            "neighbours. Compute it without `normalize=False`."
        )
    if n_clusters is not None:
        whole_number(n_clusters, "The number of clusters", 1, len(result))
    options: dict[str, Any] = {"labels": labels, "metric": metric, "progress": progress}
    ranking = rank_neighbours(result, None, _NEIGHBOURS, **options)
    if len(result) >= _SETS_WORTH_A_NOTE:
        log.info(f"Placing {len(result):,} sets with t-SNE, which may take some minutes.")
    places = _place(ranking, rng)
    clusters = _cluster(places, n_clusters or _count_clusters(places, rng))
    return Map(places, clusters, ranking.queries, _share_kept(places, ranking.positions))


def _place(ranking: Ranking, rng: np.random.Generator) -> np.ndarray:
    """t-SNE heeds only the differences within a row of squared distances, so any scores will do.

    It wants three times its perplexity in neighbours. A shorter list is filled with far ones.
    """
    from sklearn.manifold import TSNE

    (n_sets, k), scores = ranking.positions.shape, ranking.scores.astype(np.float64)
    perplexity = max(min(_PERPLEXITY, 0.7 * k, (n_sets - 1) / 3), 1)
    gaps = np.full((n_sets, max(k, int(3 * perplexity + 1)) + 1), _FAR)
    with np.errstate(invalid="ignore"):  # an empty set can score minus infinity
        own = np.nan_to_num(scores[:, :1] - scores, nan=0, posinf=-1)
    gaps[:, 0] = 0
    gaps[:, 1 : k + 1] = np.where(own < 0, _FAR, own / own.max(axis=1, keepdims=True).clip(1e-300))
    columns = np.column_stack([np.arange(n_sets), ranking.positions])
    columns = columns[:, np.arange(gaps.shape[1]).clip(max=k)]
    start = _smooth_layout(ranking.positions[:, :_NEIGHBOURS_FOR_START], rng)
    tsne = TSNE(metric="precomputed", init=start, perplexity=perplexity, max_iter=_ITERATIONS)
    return tsne.fit_transform(_graph(columns, np.sqrt(gaps))).astype(np.float64)


def _graph(columns: np.ndarray, values: np.ndarray) -> Any:
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return sparse.csr_matrix((values.ravel(), columns.flatten(), starts), (len(columns),) * 2)


def _smooth_layout(neighbours: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Noise, averaged over neighbours many times. Unlike a spectral start, it takes any graph."""
    links = _graph(neighbours, np.ones(neighbours.shape))
    links = links + links.T
    degrees, points = np.asarray(links.sum(axis=1)), rng.normal(size=(len(neighbours), 16))
    noise = points[:, :2] * 1e-7  # t-SNE cannot part points that start in one place
    for _ in range(_SMOOTHINGS):
        points += links @ points / degrees
        points -= points.mean(axis=0)
        points /= np.linalg.norm(points)
    axes = np.linalg.svd(points, full_matrices=False)[0][:, :2]
    return axes * 1e-4 / axes[:, 0].std() + noise


def _cluster(places: np.ndarray, n_clusters: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    n_clusters = min(n_clusters, len(np.unique(places, axis=0)))
    found = KMeans(n_clusters, n_init=3, random_state=0).fit_predict(places)
    return np.argsort(-np.bincount(found), kind="stable").argsort()[found]


def _count_clusters(places: np.ndarray, rng: np.random.Generator) -> int:
    from sklearn.metrics import pairwise_distances, silhouette_score

    some = rng.permutation(places)[:_SETS_TO_COUNT_CLUSTERS]
    most, distances = min(2 * len(some) ** 0.5, len(some) / 2), pairwise_distances(some)
    counts = np.unique(
        [*range(2, min(int(most), 12)), *np.geomspace(2, most, _COUNTS_TRIED).round()]
    )
    return max(
        counts.astype(int).tolist(),
        key=lambda count: silhouette_score(distances, _cluster(some, count), metric="precomputed"),
    )


def _share_kept(places: np.ndarray, neighbours: np.ndarray) -> float:
    from sklearn.neighbors import NearestNeighbors

    best = neighbours[:, : min(10, len(places) // 4)]  # among very few sets, all are near
    nearest = NearestNeighbors(n_neighbors=best.shape[1]).fit(places).kneighbors()[1]
    return float((best[:, :, None] == nearest[:, None]).any(axis=2).mean())
