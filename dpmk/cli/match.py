"""`dpmk match`: which features of two sets belong together."""

import os
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

import dpmk
from dpmk.cli import reports
from dpmk.cli.options import Images, Json, Text
from dpmk.cli.output import print_result, table_lines
from dpmk.cli.suggestions import again_with, unused_path
from dpmk.errors import InputError

_PAIRS_SHOWN = 10


def match(
    first: Annotated[str, Argument(metavar="A", help="A set's id in the store, or a file.")],
    second: Annotated[str, Argument(metavar="B", help="The other set's id, or a file.")],
    store: Annotated[Text, Option(metavar="PATH", help="The store that has these ids.")] = None,
    exact: Annotated[
        bool, Option("--exact", help="Find the very best matching of large sets too. It is slow.")
    ] = False,
    out: Annotated[Text, Option(metavar="CSV", help="Write the pairs to this table.")] = None,
    plot: Annotated[Text, Option(metavar="FILE", help="Draw lines between the pairs.")] = None,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Show which features of two sets belong together.

    Each feature of the smaller set gets its own partner, so that the total distance is least.

    Examples:
        dpmk match --store photos.zarr cat/1.jpg cat/2.jpg --plot pairs.png
        dpmk match left.npy right.npy --out pairs.csv
    """
    from dpmk.storage.spreadsheet import write_csv

    opened = dpmk.open_store(store) if store else None
    (a, of_a), (b, of_b) = (_find(name, opened) for name in (first, second))
    reports.check_outputs([out], [plot], inputs=[opened, of_a, of_b])
    matching = dpmk.match(a, b, exact=exact)
    header, columns = _table(a, b, matching)
    if out:
        write_csv(out, header, zip(*(column.tolist() for column in columns), strict=True))
    names, files = (first, second), [own.image(0, images) for own in (of_a, of_b)]
    with reports.plotting(
        plot, lambda: dpmk.plot_matching(a, b, matching, plot, names=names, images=files)
    ) as drawn:
        data, fields = _summary(matching, names, (len(a), len(b)))
        data |= {"out": out, "plot": drawn}
        data |= {} if out else {"pairs": matching.pairs, "distances": matching.distances}
        can_draw = not plot and "x_a" in header and "x_b" in header
        steps = again_with("draw the pairs", plot=unused_path("pairs", "png")) if can_draw else []
        fields |= {"Table": out, "Plot": drawn}
        print_result(as_json, data, fields, _closest(header, columns), steps)


def _find(name: str, store: Any) -> tuple[Any, Any]:
    """A set's features and its listing. An id of the store comes before a file of that name."""
    from dpmk.ingest.listing import Listing
    from dpmk.ingest.queries import open_sets

    if store is not None:
        try:
            position = (listing := Listing.of(store)).position_of(name)
            return store[position], listing.take([position])
        except InputError:
            if not os.path.isfile(name):
                raise
    if len(sets := open_sets(name, store, positions=None)) != 1:
        raise InputError(f"{name} holds {len(sets):,} sets. Give a store, and two of its ids.")
    return sets[0], Listing.of(sets)


def _table(a: Any, b: Any, matching: Any) -> tuple[list[str], list[Any]]:
    columns = matching.table()
    for side, own in {"a": a, "b": b}.items():
        if (positions := getattr(own, "positions", None)) is not None:
            places = positions[columns[f"row_{side}"]].T
            columns |= {f"{axis}_{side}": of for axis, of in zip("xyz", places, strict=False)}
    return list(columns), list(columns.values())


def _summary(matching: Any, names: tuple[str, str], sizes: tuple[int, int]) -> tuple[dict, dict]:
    n_pairs, cost = len(matching.pairs), matching.distances.sum()
    mean = cost / n_pairs if n_pairs else None
    data = {"ids": names, "sizes": sizes, "n_pairs": n_pairs, "cost": cost, "mean_distance": mean}
    fields = {
        **{side: f"{names[n]} ({sizes[n]:,} features)" for n, side in enumerate("AB")},
        "Pairs": f"{n_pairs:,}, {'the best possible' if matching.is_exact else 'approximate'}",
        "Distance": f"{mean:.6g} on average, {cost:.6g} in all" if n_pairs else None,
    }
    return data | {"exact": matching.is_exact}, fields


def _closest(header: list[str], columns: list[Any]) -> Iterator[str]:
    if len(order := columns[2].argsort(kind="stable")[:_PAIRS_SHOWN]):
        rows = [
            [f"{c[row]:.6g}" if c.dtype.kind == "f" else c[row] for c in columns] for row in order
        ]
        yield from ("", "The closest pairs:", *table_lines([header, *rows], ">" * len(header)))
