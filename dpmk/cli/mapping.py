"""`dpmk map`: a picture of a whole collection."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli import reports
from dpmk.cli.labels import Labels
from dpmk.cli.options import Images, Json, Metric, Text
from dpmk.cli.output import print_result, show_progress
from dpmk.cli.suggestions import again_with, unused_path


def map_collection(
    gram: Annotated[str, Option(metavar="PATH", help="A matrix or a top-k result.")],
    labels: Labels,
    out: Annotated[Text, Option(metavar="CSV", help="Write each set's place and cluster.")] = None,
    plot: Annotated[Text, Option(metavar="FILE", help="Draw the map.")] = None,
    colour_by: Annotated[
        Text,
        Option(
            "--colour-by",
            "--color-by",
            metavar="label|cluster",
            help="What the colours show.",
            show_default="label, if there is one",
        ),
    ] = None,
    n_clusters: Annotated[
        int | None, Option("--clusters", help="How many clusters.", show_default="chosen")
    ] = None,
    thumbnails: Annotated[bool, Option(help="Show the sets' images, if they have any.")] = True,
    images: Images = None,
    metric: Metric = None,
    seed: Annotated[int, Option(help="Another seed gives another layout.")] = 0,
    as_json: Json = False,
) -> None:
    """Draw a map of a collection, and find its clusters.

    Similar sets lie close together.

    Examples:
        dpmk map --gram photos.gram.zarr --plot map.png --out places.csv
    """
    from dpmk.evaluate.plots.map import colours_by_label
    from dpmk.labels.joining import labels_for
    from dpmk.storage.results.gram import open_result

    result = open_result(gram)
    reports.check_outputs([out], [plot], inputs=[result, labels, metric])
    if colour_by is not None:
        colours_by_label(colour_by, labels_for(result, labels).labels)
    with show_progress() as progress:
        found = dpmk.map_collection(
            result,
            n_clusters=n_clusters,
            labels=labels,
            metric=metric,
            seed=seed,
            progress=progress,
        )
    if out:
        found.to_csv(out)
    drawing = found, plot, colour_by, images, thumbnails
    with reports.plotting(plot, lambda: dpmk.plot_map(*drawing)) as drawn:
        _report(found, out, drawn, as_json)


def _report(found: Any, out: Text, plot: Text, as_json: bool) -> None:
    n_sets, n_clusters = len(found.ids), int(found.clusters.max()) + 1
    data = {
        "n_sets": n_sets,
        "n_clusters": n_clusters,
        "kept": found.kept,
        "out": out,
        "plot": plot,
    }
    data |= {} if out else {"ids": found.ids, "places": found.places, "clusters": found.clusters}
    fields = {
        "Sets": f"{n_sets:,}, in {n_clusters:,} clusters",
        "Faithful": f"{found.kept:.0%} of the best neighbours are the nearest on the map too",
        "Places": out,
        "Plot": plot,
    }
    header = ["Cluster", "Sets", "Typical set", "Commonest label"][: 3 + (found.labels is not None)]
    rows = [row[: len(header)] for row in _clusters(found, n_clusters)]
    steps = [] if plot else again_with("draw it", plot=unused_path("map", "png"))
    table = reports.class_table(header, rows, "<><<"[: len(header)])
    print_result(as_json, data, fields, table, steps)


def _clusters(found: Any, n_clusters: int) -> Iterator[list[Any]]:
    for cluster in range(n_clusters):
        rows = (found.clusters == cluster).nonzero()[0]
        gaps = found.places[rows] - found.places[rows].mean(axis=0)
        ((label, count),) = Counter(map(found.listing.label, rows)).most_common(1)
        middle = found.ids[rows[(gaps**2).sum(axis=1).argmin()]]
        yield [cluster, f"{len(rows):,}", middle, f"{label or '(none)'} ({count / len(rows):.0%})"]
