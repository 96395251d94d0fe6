"""`dpmk gram`: the main job."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from dpmk.cli.options import Json, Overwrite, Store, Text, with_cluster_options, with_kernel_options
from dpmk.cli.output import print_fields, print_json, show_progress
from dpmk.cluster.settings import ClusterSettings
from dpmk.units import byte_size, duration


@with_cluster_options
@with_kernel_options
def gram(
    store: Store,
    kernel: Any,
    cluster: ClusterSettings,
    out: Annotated[
        Text, Option(metavar="PATH", help="The result.", show_default="beside the store")
    ] = None,
    against: Annotated[
        Text, Option(metavar="GRAM", help="Compare with this earlier run's sets.")
    ] = None,
    top_k: Annotated[
        int | None, Option(metavar="K", help="Keep only each set's K best neighbours.")
    ] = None,
    tile_size: Annotated[
        int | None, Option(help="Sets along a tile's side.", show_default="fits the workers")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print tiles, memory, disk and time; write nothing.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compute the kernel between all pairs of sets. Run it again to resume or grow."""
    from dpmk.cluster.gram import api

    job = store, out, kernel, cluster
    options: dict[str, Any] = {"against": against, "tile_size": tile_size, "overwrite": overwrite}
    if dry_run:
        _print_estimate(api.estimate_gram(*job, k=top_k, **options), as_json)
        return
    with _saying_how_to_resume(), show_progress() as progress:
        if top_k is None:
            result: Any = api.compute_gram(*job, progress=progress, **options)
        else:
            result = api.compute_neighbours(*job, k=top_k, progress=progress, **options)
    _print_result(result, as_json)


@contextmanager
def _saying_how_to_resume() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise


def _print_result(result: Any, as_json: bool) -> None:
    report, plan = result.report, result.plan
    if as_json:
        sizes = {"n_sets": plan.n_rows, "n_columns": plan.n_columns}
        print_json({"out": result.location, **sizes, **asdict(report)})
        return
    stages = ", ".join(
        f"{name} {duration(report.seconds[name])}" for name in ("signatures", "tiles")
    )
    print_fields(
        {
            "Result": result.location,
            "Sets": f"{plan.n_rows:,} x {plan.n_columns:,}",
            "Tiles": f"{report.tiles_computed:,} computed, {report.tiles_reused:,} reused",
            "Time": f"{duration(report.seconds['total'])} ({stages})",
        }
    )


def _print_estimate(estimate: Any, as_json: bool) -> None:
    if as_json:
        print_json(asdict(estimate))
        return
    tiles = f"{estimate.tiles_to_compute:,} of {estimate.tiles:,} to compute"
    time = duration(estimate.seconds["total"])
    print_fields(
        {
            "Result": estimate.out,
            "Sets": f"{estimate.n_sets:,}",
            "Tiles": f"{tiles}, {estimate.tile_size:,} sets a side",
            "Memory": f"about {byte_size(estimate.memory_per_thread_bytes)} a thread",
            "Disk": f"about {byte_size(estimate.disk_bytes)}",
            "Time": f"about {time} on {estimate.n_threads} thread(s)",
        }
    )
