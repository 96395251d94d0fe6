"""`dpmk retrieve`: a set's neighbours, everyone's, or how good they are."""

import logging
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli import reports, suggestions
from dpmk.cli.labels import Labels
from dpmk.cli.options import Images, Json, Metric, Text
from dpmk.cli.output import print_result, show_progress, table_lines
from dpmk.cli.retrieval_report import print_scores
from dpmk.errors import InputError

log = logging.getLogger(__name__)


def retrieve(
    gram: Annotated[
        list[str],
        Option(metavar="PATH", help="A result of `dpmk gram`. Repeat it to compare several."),
    ],
    labels: Labels,
    query: Annotated[Text, Option(metavar="ID", help="List this set's neighbours.")] = None,
    k: Annotated[
        int,
        Option(
            "--top-k",
            "--top",
            metavar="K",
            help="How many neighbours to list, and to score precision at.",
        ),
    ] = 10,
    out: Annotated[
        Text, Option(metavar="CSV", help="Write the neighbours of every set, or of the query.")
    ] = None,
    plot: Annotated[
        Text, Option(metavar="FILE", help="Precision-recall curves, or the query's contact sheet.")
    ] = None,
    matrix_plot: Annotated[
        Text, Option(metavar="FILE", help="The matrix, ordered by class.")
    ] = None,
    images: Images = None,
    other_groups: Annotated[
        bool | None,
        Option(
            "--other-groups/--own-group",
            help="Score a query without its own group and its copies (default), or with them.",
        ),
    ] = None,
    expand: Annotated[
        bool, Option("--expand", help="Let each query's five best neighbours join it.")
    ] = False,
    expand_by: Annotated[
        int | None, Option(metavar="N", help="As --expand, with N neighbours.")
    ] = None,
    metric: Metric = None,
    as_json: Json = False,
) -> None:
    """List neighbours, or score how often they share a label.

    With --query it lists one set's neighbours. Without, every labelled set is a query, and the
    scores stand beside those of mean pooling and of chance.

    Examples:
        dpmk retrieve --gram photos.gram.zarr --query cat/1.jpg --plot found.png
        dpmk retrieve --gram photos.gram.zarr --plot curves.png
    """
    from dpmk.storage.results.gram import open_result

    if len(gram) > 1 and (query is not None or out or matrix_plot):
        raise InputError("--query, --out and --matrix-plot take a single --gram.")
    joining = expand if expand_by is None else expand_by
    if other_groups and query is not None and not joining:
        raise InputError("--other-groups belongs to scoring. Drop it, or drop --query.")
    results = [open_result(path) for path in gram]
    reports.check_outputs([out], [plot, matrix_plot], inputs=[*results, labels, metric])
    if matrix_plot:
        dpmk.plot_matrix(results[0], matrix_plot, labels, metric)

    scores, files = [], {"out": out, "plot": plot, "matrix_plot": matrix_plot}
    with show_progress() as progress:
        options = {"labels": labels, "metric": metric, "progress": progress}
        options |= {"other_groups": other_groups is not False, "expand": joining}
        if query is None:
            is_wanted = bool(plot or not out or other_groups)
            scores = _score(results, k, is_wanted, **options)
        if query is not None or out:
            ranking = dpmk.rank_neighbours(results[0], query, k, **options)
    if out:
        ranking.to_csv(out)
    if query is not None:
        if plot:
            dpmk.plot_neighbours(ranking, plot, images)
        _print_neighbours(ranking, files, as_json)
        return
    if plot:
        dpmk.plot_precision_recall(scores, plot)
    print_scores(scores, results, files, as_json)


def _score(results: list[Any], top: int, is_wanted: bool, **options: Any) -> list[Any]:
    """An export is scored too, but must not fail for want of classes."""
    from dpmk.evaluate.retrieval.judging import NothingToScoreError
    from dpmk.evaluate.retrieval.scoring import DEFAULT_KS, evaluate_retrieval

    try:
        return [evaluate_retrieval(one, ks=(*DEFAULT_KS, top), **options) for one in results]
    except NothingToScoreError as error:
        if is_wanted:
            raise
        if options["labels"] or results[0].labels is not None:
            log.info(f"Nothing is scored. {error}")
        return []


def _print_neighbours(ranking: Any, files: dict[str, Text], as_json: bool) -> None:
    from dpmk.columns import is_missing

    columns = ranking.table()
    labels = columns["label"].tolist() if "label" in columns else [None] * len(columns["id"])
    labels = [None if is_missing(label) else label for label in labels]
    found = list(zip(columns["rank"], columns["id"], columns["score"], labels, strict=True))
    neighbours = [dict(zip(("rank", "id", "score", "label"), row, strict=True)) for row in found]
    n_shown = 3 if ranking.column_labels is None else 4
    rows = [
        (rank, f"{score:.4f}", set_id, "" if label is None else label)[:n_shown]
        for rank, set_id, score, label in found
    ]
    table = table_lines([("Rank", "Score", "Id", "Label")[:n_shown], *rows], ">><<"[:n_shown])
    data = {"query": ranking.query_ids[0], "neighbours": neighbours, **files}
    print_result(as_json, data, {}, table, suggestions.after_ranking(ranking, files["plot"]))
