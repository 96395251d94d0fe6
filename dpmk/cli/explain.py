"""`dpmk explain`: which features made a model's decision."""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli import reports
from dpmk.cli.options import (
    Cluster,
    Files,
    Images,
    Json,
    Model,
    NewStore,
    Text,
    Texts,
    files_or_store,
)
from dpmk.cli.output import print_result, show_progress, table_lines
from dpmk.cli.suggestions import command, unused_path

_FEATURES_SHOWN, _ROWS_NAMED, _SETS_SHOWN = 10, 3, 30


def explain(
    model: Model,
    cluster: Cluster,
    files: Files = None,
    store: NewStore = None,
    text: Texts = None,
    ids: Annotated[
        list[str] | None,
        Option("--id", metavar="ID", help="A set to explain. Repeat it.", show_default="all"),
    ] = None,
    towards: Annotated[
        Text,
        Option(
            metavar="CLASS",
            help="The class that a positive share speaks for.",
            show_default="the second of two, or else the predicted one",
        ),
    ] = None,
    out: Annotated[Text, Option(metavar="CSV", help="Write every feature's share.")] = None,
    plot: Annotated[
        Text, Option(metavar="FILE", help="Draw one set's heat map and ranked list.")
    ] = None,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Show which features made a model's decision.

    Each feature gets a share. The shares and the model's intercept add up to the decision.

    Examples:
        dpmk explain --model slides.model --store slides.zarr --id s7 --plot why.png
        dpmk explain --model photos.model query.jpg --out shares.csv
    """
    from dpmk.evaluate.plots.explanation import check_one_set

    given, opened = files_or_store(files, store, text), dpmk.open_model(model)
    with show_progress() as progress:
        sets = opened.open_sets(given, progress, with_positions=True)
        reports.check_outputs([out], [plot], inputs=[opened, sets])
        if plot:
            check_one_set(len(ids or sets))
        found = dpmk.explain(opened, sets, ids or None, cluster, towards=towards, progress=progress)
    if out:
        found.to_csv(out)
    with reports.plotting(plot, lambda: dpmk.plot_explanation(found, plot, images)) as drawn:
        sets_data = [_data(one, with_shares=not out) for one in found] if as_json else None
        fields, table = _one_set(found[0]) if len(found) == 1 else _many_sets(found)
        fields |= {"Shares": out, "Plot": drawn}
        data, steps = {"out": out, "plot": drawn, "sets": sets_data}, []
        if found and not plot and (store or len(found) == 1):
            surest = max(found, key=lambda one: one.decision).id if store else None
            source = {"store": store, "text": text and text[0], "id": surest, "towards": towards}
            step = command(
                "explain", *files or (), model=model, **source, plot=unused_path("why", "png")
            )
            steps.append((step, "draw the shares"))
        print_result(as_json, data, fields, ["", *table], steps)


def _data(one: Any, with_shares: bool) -> dict[str, Any]:
    names = ["id", "predicted", "towards", "decision", "intercept"]
    data = {name: getattr(one, name) for name in names + ["shares", "positions"] * with_shares}
    return data | {"highest": one.highest(_FEATURES_SHOWN)}


def _one_set(one: Any) -> tuple[dict[str, Any], Iterator[str]]:
    parts = f"intercept {one.intercept:.4g}, and {one.shares.sum():+.4g} from"
    fields = {
        "Set": one.id,
        "Predicted": _predicted(one),
        "Towards": one.towards,
        "Decision": f"{one.decision:+#.4g} ({parts} {len(one.shares):,} features)",
    }
    if not len(one.shares):
        return fields | {"Decision": f"{one.decision:.4g} (the set is empty)"}, iter(())
    places = [[]] * len(one.shares) if one.positions is None else one.positions
    header = ["Row", "Share", *"xyz"[: len(places[0])]]
    rows = [
        [row, f"{one.shares[row]:+.4g}", *(f"{value:.6g}" for value in places[row])]
        for row in one.highest(_FEATURES_SHOWN)
    ]
    return fields, table_lines([header, *rows], ">" * len(header))


def _many_sets(found: list[Any]) -> tuple[dict[str, Any], Iterator[str]]:
    rows = [
        [
            one.id,
            _predicted(one),
            f"{one.decision:.4g}",
            ", ".join(map(str, one.highest(_ROWS_NAMED))),
        ]
        for one in found[:_SETS_SHOWN]
    ]
    if len(found) > _SETS_SHOWN:
        rows.append([f"({len(found) - _SETS_SHOWN:,} more)", "", "", ""])
    aims = {one.towards for one in found}
    fields = {"Sets": f"{len(found):,}"}
    fields["Towards"] = aims.pop() if len(aims) == 1 else "each set's predicted class"
    return fields, table_lines([["Id", "Predicted", "Decision", "Highest rows"], *rows], "<<><")


def _predicted(one: Any) -> Any:
    return f"{one.predicted:.4g}" if one.towards is None else one.predicted
