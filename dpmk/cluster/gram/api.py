"""The public functions that run a Gram job."""

from typing import Any, cast

from dpmk.checks import whole_number
from dpmk.cluster.connect import ClientLike, connect
from dpmk.cluster.gram.forecast import Estimate, Forecast
from dpmk.cluster.gram.job import Job
from dpmk.cluster.gram.run import run_job
from dpmk.errors import InputError
from dpmk.progress import Progress, silent
from dpmk.pyramid.grids.kinds import request_of
from dpmk.storage.features.extraction import check_same_extraction
from dpmk.storage.features.layouts import open_store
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
    progress: Progress = silent,
) -> Gram:
    """Compute a store's kernel matrix on Dask. Run again, it resumes, mends or grows `out`.

    `kernel` is one of dpmk's estimators, `DAPMK()` by default. As in `fit`, grids are chosen afresh
    unless its `grids=` gives them. With `against`, the columns and the grids are an earlier run's.
    `client` is a Dask client or `ClusterSettings`; by default the active client, or else a local
    cluster that lives for the call. The result's `report` says what was done.
    """
    job = make_job(store, out, kernel, against, None, tile_size, overwrite)
    return cast(Gram, run_job(job, client, progress))


def compute_neighbours(
    store: "PathLike | FeatureStore",
    out: "PathLike | None" = None,
    kernel: Any = None,
    client: ClientLike = None,
    *,
    k: int = 10,
    against: "PathLike | Result | None" = None,
    tile_size: int | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Neighbours:
    """As `compute_gram`, but keep only each set's `k` best neighbours: never n x n values."""
    job = make_job(store, out, kernel, against, k or 0, tile_size, overwrite)
    return cast(Neighbours, run_job(job, client, progress))


def estimate_gram(
    store: "PathLike | FeatureStore",
    out: "PathLike | None" = None,
    kernel: Any = None,
    client: ClientLike = None,
    *,
    k: int | None = None,
    against: "PathLike | Result | None" = None,
    tile_size: int | None = None,
    overwrite: bool = False,
) -> Estimate:
    """What `compute_gram`, or with `k` `compute_neighbours`, would take. Nothing is written."""
    forecast = Forecast(make_job(store, out, kernel, against, k, tile_size, overwrite))
    forecast.check_disk_and_client()
    with connect(client) as cluster:
        forecast.check_workers(cluster)
        return forecast.estimate(cluster)


def make_job(
    store: Any,
    out: Any,
    kernel: Any,
    against: Any,
    top_k: int | None,
    tile_size: int | None,
    overwrite: bool,
) -> Job:
    store, wanted = open_store(store), request_of(kernel)
    if top_k is not None:
        top_k = whole_number(top_k, "The number of neighbours", 1)
    if tile_size is not None:
        tile_size = whole_number(tile_size, "The tile size", 1)
    if against is not None:
        against = open_result(against)
        if kernel is not None and wanted not in (against.grids, against.grids.parameters):
            raise InputError(
                f"A run against {against.location} uses that run's grids. Drop the kernel options."
            )
        check_same_extraction(
            store.extraction, against.extraction, store.location, against.location
        )
        wanted = against.grids
    if out is None:
        out = _default_output(store, against, top_k)
    return Job(store, Location.of(out), wanted, against, top_k, tile_size, overwrite)


def _default_output(store: FeatureStore, against: Result | None, top_k: int | None) -> Location:
    ending = f"top{top_k}" if top_k else "gram"
    if against:
        name = against.location.address.replace("\\", "/").rpartition("/")[2]
        ending = f"against-{name.removesuffix('.zarr').removesuffix('.gram')}.{ending}"
    return store.location.beside(ending)
