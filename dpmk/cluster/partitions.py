"""The one map over a feature store's partitions, on which every job that reads sets is built."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from dpmk.blocks import group_into_blocks
from dpmk.cluster import preflight
from dpmk.cluster.connect import Cluster
from dpmk.cluster.pieces import Piece, read_partitions
from dpmk.cluster.window import broadcast, run_tasks
from dpmk.progress import Progress
from dpmk.storage.features.store import FeatureStore

Result = TypeVar("Result")

_FEATURES_PER_TASK = 2**16
_MOST_PARTITIONS_PER_TASK = 16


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
