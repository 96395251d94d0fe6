"""`dpmk ingest`: from files to a feature store."""

import functools
import logging
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from typer import Argument, Option

import dpmk
from dpmk.cli import suggestions
from dpmk.cli.labels import JoinColumn, JoinOn, labelling
from dpmk.cli.options import Cluster, DryRun, Json, Overwrite, Store, Text
from dpmk.cli.output import listed, print_result, printable, show_progress, table_lines
from dpmk.cli.wording import in_flags

log = logging.getLogger(__name__)

_images = functools.partial(Option, rich_help_panel="Images")
_encoding = functools.partial(Option, rich_help_panel="Pretrained encoders")
_arrays = functools.partial(Option, rich_help_panel="Arrays")
_tables = functools.partial(Option, rich_help_panel="Columns (by name, or by position from 0)")
_extras = functools.partial(Option, rich_help_panel="Positions and weights")
_CLASSES_SHOWN = 4
_CHANGES = "added", "replaced", "relabelled", "moved", "removed"


def ingest(
    context: typer.Context,
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Files and folders.")],
    store: Store,
    cluster: Cluster,
    append: Annotated[bool, Option("--append", help="Add only what is new; resumes too.")] = False,
    sync: Annotated[
        bool, Option("--sync", help="Also replace, relabel and remove sets, to match the sources.")
    ] = False,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    like: Annotated[
        Text, Option(metavar="PATH", help="Make the features as this store's or model's were.")
    ] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="List bad files and go on.")] = False,
    include: Annotated[
        Text, Option(metavar="GLOB", help="Read only such files of folders.")
    ] = None,
    file_in_id: Annotated[
        bool | None, Option("--file-in-id", help="Start each id with its file's name.")
    ] = None,
    grid_points: Annotated[
        int | None, _images(help="SIFT at this many evenly spaced points.", show_default="256")
    ] = None,
    grid_step: Annotated[int | None, _images(help="SIFT every so many pixels.")] = None,
    keypoints: Annotated[bool | None, _images("--keypoints", help="SIFT at keypoints.")] = None,
    position_weight: Annotated[
        float | None, _images(help="Add x and y to each feature, scaled from 0 to N.")
    ] = None,
    max_side: Annotated[
        int | None, _images(help="Shrink larger images; 0 never does.", show_default="1024")
    ] = None,
    encoder: Annotated[
        Text, _encoding(metavar="NAME|DIR", help="A Hugging Face model for images or texts.")
    ] = None,
    text_column: Annotated[Text, _encoding(metavar="COLUMN", help="Each row's text.")] = None,
    key: Annotated[Text, _arrays(metavar="NAME", help="The array of features.")] = None,
    lengths: Annotated[Text, _arrays(metavar="NAME|FILE", help="The size of each set.")] = None,
    set_ids: Annotated[Text, _arrays(metavar="NAME|FILE", help="The set of each row.")] = None,
    mask: Annotated[Text, _arrays(metavar="NAME|FILE", help="True for each real feature.")] = None,
    padding: Annotated[
        Text, _arrays(metavar="VALUE|none", help="Drop end rows of this value.")
    ] = None,
    non_finite: Annotated[
        Text,
        _arrays(metavar="drop|NUMBER", help="Drop rows with NaN or infinity, or cap infinity."),
    ] = None,
    transpose: Annotated[bool | None, _arrays(help="Each column is a feature.")] = None,
    id_column: Annotated[Text, _tables(metavar="COLUMN", help="Each row's set.")] = None,
    label_column: Annotated[Text, _tables(metavar="COLUMN", help="Each set's class.")] = None,
    label_rule: Annotated[
        Text, _tables(metavar="max|min", help="A set's label, where its rows have different ones.")
    ] = None,
    group_column: Annotated[
        Text, _tables(metavar="COLUMN", help="Each set's group, such as its patient.")
    ] = None,
    feature_columns: Annotated[Text, _tables(metavar="LIST", help="Only these: x,y,5-9.")] = None,
    ignore_columns: Annotated[Text, _tables(metavar="LIST", help="Not these.")] = None,
    header: Annotated[bool | None, _tables(help="The first row names the columns.")] = None,
    delimiter: Annotated[Text, _tables(metavar="CHAR", help="Or 'tab', or 'space'.")] = None,
    decimal: Annotated[Text, _tables(metavar="CHAR", help="The decimal mark.")] = None,
    skip_lines: Annotated[int | None, _tables(help="Lines above the table.")] = None,
    encoding: Annotated[
        Text, _tables(metavar="NAME", help="The text's encoding.", show_default="utf-8")
    ] = None,
    positions: Annotated[
        Text, _extras(metavar="ARRAY|COLUMNS|none", help="Each feature's x, y and perhaps z.")
    ] = None,
    feature_weights: Annotated[
        Text, _extras(metavar="ARRAY|COLUMN|none", help="How much each feature counts.")
    ] = None,
    labels: Annotated[
        Text,
        labelling(
            metavar="TABLE|ARRAY", help="A table with a row for each set, or an array's name."
        ),
    ] = None,
    join_column: JoinColumn = None,
    join_on: JoinOn = None,
    label_pattern: Annotated[
        Text, labelling(metavar="REGEX", help="Find the label in a file's name.")
    ] = None,
    group_pattern: Annotated[
        Text, labelling(metavar="REGEX", help="Find the group in it, as with '^[^-]+'.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make a feature store from images, texts, arrays, tables or point clouds.

    Sub-folders become labels. Most files need no option, and an error names the one that is needed.

    Examples:
        dpmk ingest photos/ --store photos.zarr
        dpmk ingest photos/ --store photos.zarr --encoder facebook/dinov2-small
        dpmk ingest slides/ --store slides.zarr --labels outcomes.csv
        dpmk ingest bags.csv --store bags.zarr --id-column bag --label-column y
    """
    from dpmk.ingest.summary import advice, summarise

    own = {"as_json", *vars(cluster)}
    given = {name: value for name, value in context.params.items() if name not in own}
    try:
        with show_progress() as progress:
            result = dpmk.ingest_files(**given, client=cluster, progress=progress)
    except dpmk.InputError as error:
        if error.job:  # the rest of the command stays as it was typed
            usual = {one.name: one.default for one in context.command.params}
            whole = context.params | error.settings
            error.settings = {n: v for n, v in whole.items() if v not in (usual[n], None)}
        raise
    program = context.find_root().command
    written = None if dry_run else result.store
    notes = [
        in_flags(note, program) for note in (*result.notes, *(advice(written) if written else ()))
    ]
    summary = (summarise(written) if written else {"store": store, "dry_run": True}) | {
        "n_added": result.n_added,
        "n_already_stored": result.n_already_stored,
        "n_files_read": result.n_files_read,
        **(vars(result.changes) if sync else {}),
        "skipped": [in_flags(reason, program) for reason in result.skipped],
        "notes": notes,
    }
    for reason in result.skipped:
        log.warning(f"Skipped {reason}")
    below = [f"Note      {printable(note)}" for note in notes]
    if dry_run:
        print_result(as_json, summary, {}, [*_listing(result.changes), *below])
        return
    steps = [] if like else suggestions.after_ingest(written, program)
    print_result(as_json, summary, _fields(summary, append), below, steps)


def _listing(changes: Any) -> list[str]:
    moved = [f"{old} -> {new}" for new, old in changes.moved.items()]
    by_verb = {"add": changes.added, "replace": changes.replaced, "relabel": changes.relabelled}
    by_verb |= {"move": moved, "remove": changes.removed}
    rows = [(verb, name) for verb, names in by_verb.items() for name in names]
    counts = ", ".join(f"{verb} {len(names):,}" for verb, names in by_verb.items() if names)
    ending = f"A sync would {counts}." if rows else "The store matches its sources."
    return [*table_lines(rows, "<<"), ending]


def _fields(summary: Mapping[str, Any], append: bool) -> dict[str, Any]:
    from dpmk.pyramid.feature_set import describe_extras

    sizes, carried = summary["sizes"], (summary["n_coordinates"], summary["weighted"])
    spread = f"{sizes['min']:,} to {sizes['max']:,} (median {sizes['median']:,.0f})"
    per_set = f"{sizes['min']:,}" if sizes["min"] == sizes["max"] else spread
    added = f"{summary['n_added']:,} ({summary['n_already_stored']:,} were there already)"
    return {
        "Store": summary["store"],
        "Sets": f"{summary['n_sets']:,} ({summary['n_empty']:,} empty)",
        "Added": added if append else None,
        **{
            name.capitalize(): listed(list(summary[name])) for name in _CHANGES if summary.get(name)
        },
        "Unchanged": f"{summary['n_already_stored'] - len(summary['relabelled']):,}"
        if "relabelled" in summary
        else None,
        "Skipped": f"{len(summary['skipped']):,}, listed above" if summary["skipped"] else None,
        "Features": f"{summary['n_features']:,} x {summary['dimension']:,}, {summary['dtype']}",
        "With": describe_extras(*carried) if any(carried) else None,
        "Per set": per_set,
        "Classes": _classes(summary["classes"], summary["n_unlabelled"]),
        "Groups": f"{summary['n_groups']:,}" if summary["n_groups"] else None,
    }


def _classes(counts: Mapping[Any, int], n_unlabelled: int) -> str:
    if not counts:
        return "none"
    shown = [f"{label} ({count:,})" for label, count in list(counts.items())[:_CLASSES_SHOWN]]
    text = f"{len(counts):,}: {', '.join(shown)}{', ...' if len(counts) > len(shown) else ''}"
    return text + (f"; {n_unlabelled:,} without a label" if n_unlabelled else "")
