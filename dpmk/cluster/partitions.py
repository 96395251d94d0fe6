"""The one map over a feature store's partitions, on which every job that reads sets is built."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dpmk.blocks import group_into_blocks
from dpmk.cluster import preflight
from dpmk.cluster.connect import Cluster
from dpmk.cluster.window import broadcast, run_tasks
from dpmk.progress import Progress
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.sets import hash_sets, read_finite
from dpmk.pyramid.signing.signatures import Signatures, sign
from dpmk.pyramid.summaries import Summaries, summarise_sets
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.entries import Entry
from dpmk.storage.signatures import find_signatures, write_signatures

Result = TypeVar("Result")

_FEATURES_PER_TASK = 2**16
_MOST_PARTITIONS_PER_TASK = 16


@dataclass(frozen=True)
class Piece:
    """A partition as a worker has read it, with a hash of each set's values."""

    store: FeatureStore
    sets: range
    features: np.ndarray
    hashes: np.ndarray

    def sign(self, grids: Grids) -> Signatures:
        return sign(grids, self.store, self.sets, self.features)

    def summarise(self) -> Summaries:
        sizes = self.store.sizes[self.sets.start : self.sets.stop]
        return summarise_sets(self.features, sizes, self.hashes)

    def sign_into(self, root: Location, grids: Grids) -> tuple[Entry, Signatures | None]:
        """Add its signatures to a store, and give them too, unless it has them whole already."""
        name = digest_of(grids.digest, self.hashes)
        if blob := find_signatures(root, name, len(self.sets)):
            return blob, None
        signatures = self.sign(grids)
        return write_signatures(root, name, signatures), signatures


def map_partitions(
    cluster: Cluster,
    store: FeatureStore,
    partitions: list[range],
    work: Callable[[Piece], Result] | None,
    stage: str,
    progress: Progress,
) -> Iterator[tuple[range, np.ndarray, Result]]:
    """Yield each partition with its sets' hashes and its result, in the order that they finish.

    Workers read the store themselves, and are sent `work` once; without any, they only hash the
    sets. It fails if the store has changed by the end.
    """
    sizes = [store.sizes[sets.start : sets.stop].sum() for sets in partitions]
    # Small partitions share a task, as a task costs Dask a few milliseconds.
    tasks = group_into_blocks(
        (sizes, _FEATURES_PER_TASK), ([1] * len(sizes), _MOST_PARTITIONS_PER_TASK)
    )
    n_done, n_sets = 0, sum(map(len, partitions))
    with cluster.requiring(*([] if cluster.is_local else [preflight.same_store(store)])):
        shared = broadcast(cluster, (store, work))
        progress(stage, 0, n_sets)
        for batch, results in run_tasks(
            cluster, read_partitions, shared, [partitions[task] for task in tasks]
        ):
            yield from results
            n_done += sum(map(len, batch))
            progress(stage, n_done, n_sets)
    store.check_unchanged()


def in_order(
    results: Iterable[tuple[range, np.ndarray, Result]],
) -> tuple[np.ndarray, list[Result]]:
    """All the hashes and all the results of `map_partitions`."""
    ordered = sorted(results, key=lambda result: result[0].start)
    hashes = np.concatenate([np.empty(0, np.uint64), *(hashes for _, hashes, _ in ordered)])
    return hashes, [result for _, _, result in ordered]


def read_partitions(shared: tuple[FeatureStore, Callable | None], batch: list[range]) -> list[Any]:
    (store, work), results = shared, []
    for sets in batch:
        features = read_finite(store, sets.start, sets.stop)
        hashes = hash_sets(features, store.sizes[sets.start : sets.stop])
        results.append((sets, hashes, work and work(Piece(store, sets, features, hashes))))
    return results
