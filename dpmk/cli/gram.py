"""`dpmk gram`: the main job."""

import sys
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli.options import Cluster, Features, Json, Kernel, Overwrite, Rerank, Store, Text
from dpmk.cli.output import print_result, show_progress, update_field
from dpmk.cli.suggestions import after_gram
from dpmk.errors import InputError
from dpmk.units import byte_size, duration


def gram(
    store: Store,
    kernel: Kernel,
    cluster: Cluster,
    out: Annotated[
        Text, Option(metavar="PATH", help="The result.", show_default="beside the store")
    ] = None,
    against: Annotated[
        Text, Option(metavar="GRAM", help="Compare with this earlier run's sets.")
    ] = None,
    top_k: Annotated[
        int | None, Option(metavar="K", help="Keep only each set's K best neighbours.")
    ] = None,
    rerank: Rerank = None,
    candidates: Annotated[
        int | None,
        Option(help="Sets that --rerank orders for each one.", show_default="100 or more"),
    ] = None,
    features: Features = None,
    tile_size: Annotated[
        int | None, Option(help="Sets along a tile's side.", show_default="fits the workers")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print tiles, memory, disk and time; write nothing.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compute the similarity of every pair of sets.

    The result is a Gram matrix. Run the command again to resume it, or to update it after the store
    has changed. The default kernel, dapmk, is the fastest; --kernel auto gives better similarities.

    Examples:
        dpmk gram --store photos.zarr --kernel auto
        dpmk gram --store photos.zarr --kernel auto --top-k 10
        dpmk gram --store photos.zarr --scheduler tls://head:8786
    """
    job = store, out, kernel.request("auto" if rerank else "dapmk"), cluster
    options: dict[str, Any] = {"against": against, "tile_size": tile_size, "overwrite": overwrite}
    if rerank is not None or candidates is not None or features:
        if top_k is None:
            raise InputError("Only a list of neighbours can be reranked. Give --top-k too.")
        options |= {"rerank": rerank, "candidates": candidates, "features": features or None}
    if dry_run:
        _print_estimate(dpmk.estimate_gram(*job, k=top_k, **options), as_json)
        return
    try:
        with show_progress() as progress:
            if top_k is None:
                result: Any = dpmk.compute_gram(*job, progress=progress, **options)
            else:
                result = dpmk.compute_neighbours(*job, k=top_k, progress=progress, **options)
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
        raise
    _print_report(result, as_json)


def _print_report(result: Any, as_json: bool) -> None:
    report, plan = result.report, result.plan
    data = {"out": result.location, "n_sets": plan.n_rows, "n_columns": plan.n_columns}
    times = {stage: duration(seconds) for stage, seconds in report.seconds.items()}
    stages = ", ".join(f"{stage} {time}" for stage, time in times.items() if stage != "total")
    data |= {"rerank": plan.rerank, "candidates": plan.n_kept} if plan.rerank else {}
    fields = {
        "Result": result.location,
        "Sets": f"{plan.n_rows:,} x {plan.n_columns:,}",
        "Updated": update_field(report.sets_added, report.sets_removed, plan.n_rows),
        "Tiles": f"{report.tiles_computed:,} computed, {report.tiles_reused:,} reused",
        "Reranked": plan.rerank and f"by {plan.rerank}, {plan.n_kept:,} candidates a set",
        "Time": f"{times['total']} ({stages})",
    }
    print_result(as_json, data | asdict(report), fields, steps=after_gram(result))


def _print_estimate(estimate: Any, as_json: bool) -> None:
    time = duration(estimate.seconds["total"])
    tiles = f"{estimate.tiles_to_compute:,} of {estimate.tiles:,} to compute"
    fields = {
        "Result": estimate.out,
        "Sets": f"{estimate.n_sets:,}",
        "Tiles": f"{tiles}, {estimate.tile_size:,} sets a side",
        "Memory": f"about {byte_size(estimate.memory_per_thread_bytes)} a thread",
        "Disk": f"about {byte_size(estimate.disk_bytes)}",
        "Time": f"about {time} on {estimate.n_threads} thread(s), and a few seconds to start",
    }
    print_result(as_json, asdict(estimate), fields)
