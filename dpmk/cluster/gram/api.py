"""The public functions that run a Gram job."""

import shutil
import weakref
from dataclasses import replace
from typing import Any, cast

from dpmk.checks import whole_number
from dpmk.cluster.connect import ClientLike, connect
from dpmk.cluster.gram.forecast import Estimate, Forecast
from dpmk.cluster.gram.job import Job
from dpmk.cluster.gram.run import run_job
from dpmk.cluster.settings import local_threads
from dpmk.errors import InputError
from dpmk.exact.reranking import measure_named
from dpmk.progress import Progress, ProgressLike, as_progress
from dpmk.pyramid.grids.auto import AutoParameters
from dpmk.pyramid.grids.kinds import request_of
from dpmk.pyramid.sets import Sets, SetsInMemory
from dpmk.storage.features.extraction import check_same_extraction
from dpmk.storage.features.from_arrays import as_store, scratch_place
from dpmk.storage.features.originals import Originals, Stores
from dpmk.storage.features.origins import hash_all
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.results.gram import Gram, open_result
from dpmk.storage.results.neighbours import Neighbours
from dpmk.storage.results.result import Result


def compute_gram(
    store: "PathLike | FeatureStore",
    out: "PathLike | None" = None,
    kernel: Any = None,
    client: ClientLike = None,
    *,
    against: "PathLike | Result | None" = None,
    tile_size: int | None = None,
    overwrite: bool = False,
    progress: ProgressLike = True,
) -> Gram:
    """Compute the similarity of every pair of sets, on Dask, and store it as a `Gram`.

    Run again, it resumes, mends or updates `out`. The result's `report` says what was done.

    Parameters
    ----------
    store
        A list of (m, d) arrays, a feature store, or its path.
    out
        Where to write. By default beside the store.
    kernel
        One of dpmk's kernels, such as `AutoPMK()`; by default `DAPMK()`. It is fitted afresh
        unless it was given `grids`.
    client
        A Dask client or `ClusterSettings`. By default the active client, or else this machine's
        cores.
    against
        An earlier result. Its sets become the columns, and its fitted kernel is used.
    tile_size
        The sets along a tile's side. By default as many as fit the workers' memory.
    overwrite
        Replace an earlier result that cannot be updated.
    progress
        Whether to show progress bars, or a function to report to.
    """
    job = make_job(store, out, kernel, client, against, None, tile_size, overwrite)
    return cast(Gram, run_job(job, client, as_progress(progress)))


def compute_neighbours(
    store: "PathLike | FeatureStore",
    out: "PathLike | None" = None,
    kernel: Any = None,
    client: ClientLike = None,
    *,
    k: int = 10,
    rerank: str | None = None,
    candidates: int | None = None,
    features: Stores = None,
    against: "PathLike | Result | None" = None,
    tile_size: int | None = None,
    overwrite: bool = False,
    progress: ProgressLike = True,
) -> Neighbours:
    """Compare all pairs of sets, but keep only each set's best `Neighbours`.

    The parameters that are not listed here are those of `compute_gram`.

    Parameters
    ----------
    k
        How many neighbours to keep for each set.
    rerank
        "matching" or "maxsim". The kernel, by default `AutoPMK()`, then only picks candidates,
        and this exact measure orders them and gives the scores.
    candidates
        How many sets `rerank` scores for each one.
    features
        The store of `against`'s sets, if it has moved.
    """
    reranking = rerank, candidates, features
    job = make_job(store, out, kernel, client, against, k or 0, tile_size, overwrite, *reranking)
    return cast(Neighbours, run_job(job, client, as_progress(progress)))


def estimate_gram(
    store: "PathLike | FeatureStore",
    out: "PathLike | None" = None,
    kernel: Any = None,
    client: ClientLike = None,
    *,
    k: int | None = None,
    rerank: str | None = None,
    candidates: int | None = None,
    features: Stores = None,
    against: "PathLike | Result | None" = None,
    tile_size: int | None = None,
    overwrite: bool = False,
) -> Estimate:
    """What `compute_gram`, or with `k` `compute_neighbours`, would take. Nothing is written."""
    reranking = rerank, candidates, features
    job = make_job(store, out, kernel, client, against, k, tile_size, overwrite, *reranking, True)
    forecast = Forecast(job, hash_all(job.store) if job.may_have_changed else None)
    forecast.check_disk_and_client()
    with connect(client) as cluster:
        forecast.check_workers(cluster)
        return forecast.estimate(cluster)


def scratch_result(sets: Sets, k: int | None, progress: Progress) -> Result:
    """The auto kernel's matrix, or `k` neighbours of each set, in files that go when it does."""
    store, out = as_store(sets, None), scratch_place()
    k = k if len(store) > 1 else None
    result = run_job(
        make_job(store, out, AutoParameters(), None, None, k, None, False), None, progress
    )
    for place in [out, store.location] if isinstance(sets, SetsInMemory) else [out]:
        weakref.finalize(result, shutil.rmtree, place.address, ignore_errors=True)
    return result


def make_job(
    store: Any,
    out: Any,
    kernel: Any,
    client: ClientLike,
    against: Any,
    top_k: int | None,
    tile_size: int | None,
    overwrite: bool,
    rerank: str | None = None,
    candidates: int | None = None,
    features: Stores = None,
    is_trial: bool = False,
) -> Job:
    store = as_store(store, None if is_trial else out)
    wanted = AutoParameters() if rerank and kernel is None else request_of(kernel)
    if top_k is not None:
        top_k = whole_number(top_k, "The number of neighbours", 1)
    if tile_size is not None:
        tile_size = whole_number(tile_size, "The tile size", 1)
    if against is not None:
        against = open_result(against)
        if features is None:
            against.check_up_to_date()
        if kernel is not None and wanted not in (against.grids, against.grids.parameters):
            raise InputError(
                f"A run against {against.location} uses that run's grids. Drop the kernel options."
            )
        check_same_extraction(
            store.extraction, against.extraction, store.location, against.location
        )
        wanted = against.grids
    if out is None:
        ending = "gram" if not top_k else f"top{top_k}-{rerank}" if rerank else f"top{top_k}"
        out = _default_output(store, against, ending)
    job = Job(store, Location.of(out), wanted, against, top_k, tile_size, overwrite)
    job = replace(job, n_threads=local_threads(client))
    if rerank is not None:
        return _with_reranking(job, rerank, candidates, features)
    if candidates is not None or features is not None:
        raise InputError("`candidates` and `features` belong to `rerank`. Give that, or drop them.")
    return job


def _with_reranking(job: Job, name: str, candidates: int | None, features: Stores) -> Job:

    measure, against, columns = measure_named(name), job.against, None
    if not job.top_k:
        raise InputError("Only a list of neighbours can be reranked. Give `top_k` too.")
    if against:
        columns = Originals.find(against.published, against.hashes, against.ids, features)
    elif features is not None:
        raise InputError("`features` names the store of the sets of `against`. Drop it.")
    measure.check_sizes(job.store.sizes, (columns or job.store).sizes)
    if candidates is not None:
        candidates = max(whole_number(candidates, "The number of candidates", 1), job.top_k)
    return replace(job, rerank=name, candidates=candidates, columns=columns)


def _default_output(store: FeatureStore, against: Result | None, ending: str) -> Location:
    if against:
        name = against.location.address.replace("\\", "/").rpartition("/")[2]
        ending = f"against-{name.removesuffix('.zarr').removesuffix('.gram')}.{ending}"
    return store.location.beside(ending)
