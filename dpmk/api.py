"""The public functions that run a Gram job."""

from typing import Any

from dpmk.cluster.connect import ClientLike
from dpmk.cluster.forecast import Estimate
from dpmk.cluster.request import Request
from dpmk.cluster.run import estimate_job, run_job
from dpmk.errors import InputError
from dpmk.progress import Progress, silent
from dpmk.pyramid.fitting import request_of
from dpmk.pyramid.parameters import whole_number
from dpmk.storage.describe import open_result
from dpmk.storage.extraction import check_same_extraction
from dpmk.storage.features import FeatureStore, open_store
from dpmk.storage.gram import Gram
from dpmk.storage.location import Location, PathLike
from dpmk.storage.neighbours import Neighbours
from dpmk.storage.result import Result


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
    request = _request(store, out, kernel, against, None, tile_size, overwrite)
    report = run_job(request, client, progress)
    gram = Gram(request.out)
    gram.report = report
    return gram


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
    request = _request(store, out, kernel, against, _checked_k(k), tile_size, overwrite)
    report = run_job(request, client, progress)
    neighbours = Neighbours(request.out)
    neighbours.report = report
    return neighbours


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
    top_k = None if k is None else _checked_k(k)
    return estimate_job(_request(store, out, kernel, against, top_k, tile_size, overwrite), client)


def _checked_k(k: Any) -> int:
    return whole_number(k, "The number of neighbours", 1)


def _request(
    store: Any,
    out: Any,
    kernel: Any,
    against: Any,
    top_k: int | None,
    tile_size: int | None,
    overwrite: bool,
) -> Request:
    store, wanted = open_store(store), request_of(kernel)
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
    out = _default_output(store, against, top_k) if out is None else Location.of(out)
    for source in (store.location, *([against.location] if against else [])):
        if f"{out}/".startswith(f"{source}/"):
            raise InputError(f"The output would lie in the job's input, {source}. Choose another.")
    return Request(store, out, wanted, against, top_k, tile_size, overwrite)


def _default_output(store: FeatureStore, against: Result | None, top_k: int | None) -> Location:
    parts = [store.location.address.removesuffix(".zarr")]
    if against:
        name = against.location.address.replace("\\", "/").rpartition("/")[2]
        parts.append(f"against-{name.removesuffix('.zarr').removesuffix('.gram')}")
    return Location(".".join([*parts, f"top{top_k}" if top_k else "gram", "zarr"]))
