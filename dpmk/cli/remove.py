"""`dpmk remove`: take sets out of a feature store."""

from typing import Annotated

from typer import Argument, Option

import dpmk
from dpmk.cli.options import DryRun, Json, Store
from dpmk.cli.output import listed, print_result, show_progress

_NEXT = (
    "Next     Run dpmk gram and dpmk index again to take them out of those results. Models and",
    "         metrics must be made again, and grids are chosen again only with --overwrite.",
)


def remove(
    store: Store,
    ids: Annotated[list[str] | None, Argument(metavar="ID", help="The sets to remove.")] = None,
    groups: Annotated[
        list[str] | None,
        Option("--group", metavar="GROUP", help="All sets of this group. Repeat it."),
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Delete sets from a feature store, by id or by group."""
    from dpmk.ingest.removing import choose_sets

    opened = dpmk.open_store(store)
    chosen = opened.ids[choose_sets(opened, ids, groups)].tolist()
    if not dry_run:
        with show_progress() as progress:
            dpmk.remove_sets(opened, chosen, progress=progress)
    n_left = len(opened) - len(chosen)
    data = {"store": opened.location, "removed": chosen, "n_removed": len(chosen)}
    fields = {
        "Store": opened.location,
        "To remove" if dry_run else "Removed": listed(chosen),
        "Left": f"{n_left:,}",
    }
    print_result(
        as_json, data | {"n_sets": n_left, "dry_run": dry_run}, fields, _NEXT * (not dry_run)
    )
