"""`dpmk remove`: take sets out of a feature store."""

from typing import Annotated

from typer import Argument, Context, Option

import dpmk
from dpmk.cli.options import DryRun, Json, Store
from dpmk.cli.output import listed, print_result, show_progress
from dpmk.cli.suggestions import updates_of

_NOTE = (
    "Note     Results lose these sets when their job is run again. Models and metrics",
    "         must be made anew, and a kernel is fitted anew only with --overwrite.",
)


def remove(
    context: Context,
    store: Store,
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="The sets to remove.")
    ] = None,
    groups: Annotated[
        list[str] | None,
        Option("--group", metavar="GROUP", help="All sets of this group. Repeat it."),
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Delete sets from a feature store, by id or by group.

    Examples:
        dpmk remove --store photos.zarr cat/1.jpg cat/2.jpg
        dpmk remove --store slides.zarr --group patient-17 --dry-run
    """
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
    steps = [] if dry_run else updates_of(opened, context.find_root().command)
    data |= {"n_sets": n_left, "dry_run": dry_run}
    print_result(as_json, data, fields, _NOTE * (not dry_run), steps)
