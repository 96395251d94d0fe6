"""`dpmk retrieve`: a set's neighbours, everyone's, or how good they are."""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli import reports
from dpmk.cli.labels import Labels
from dpmk.cli.options import Json, Metric, Text
from dpmk.cli.output import print_result, show_progress, table_lines
from dpmk.errors import InputError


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
            "--top", metavar="K", help="How many neighbours to list, and to score precision at."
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
    images: Annotated[
        Text, Option(metavar="DIR", help="Where the contact sheet's images are now.")
    ] = None,
    other_groups: Annotated[
        bool, Option("--other-groups", help="Score a query on sets outside its own group only.")
    ] = False,
    metric: Metric = None,
    as_json: Json = False,
) -> None:
    """List a set's neighbours or, with labels, score every set as a query."""
    from dpmk.storage.results.gram import open_result

    if len(gram) > 1 and (query is not None or out or matrix_plot):
        raise InputError("--query, --out and --matrix-plot take a single --gram.")
    if other_groups and query is not None:
        raise InputError("--other-groups belongs to scoring. Drop it, or drop --query.")
    results = [open_result(path) for path in gram]
    reports.check_outputs(out, plot, matrix_plot, inputs=[*results, labels, metric])
    if matrix_plot:
        dpmk.plot_matrix(results[0], matrix_plot, labels, metric)

    scores, files = [], {"out": out, "plot": plot, "matrix_plot": matrix_plot}
    with show_progress() as progress:
        options = {"labels": labels, "metric": metric, "progress": progress}
        if query is None:
            is_wanted = bool(plot or not out or other_groups)
            scores = _score(results, k, is_wanted, other_groups=other_groups, **options)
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
    _print_scores(scores, files, as_json)


def _score(results: list[Any], top: int, is_wanted: bool, **options: Any) -> list[Any]:
    """An export is scored too, but must not fail for want of classes."""
    from dpmk.evaluate.retrieval.scoring import DEFAULT_KS, NothingToScoreError, evaluate_retrieval

    try:
        return [evaluate_retrieval(one, ks=(*DEFAULT_KS, top), **options) for one in results]
    except NothingToScoreError:
        if is_wanted:
            raise
        return []


def _print_neighbours(ranking: Any, files: dict[str, Text], as_json: bool) -> None:
    found = [record[1:5] for record in ranking.records()]
    neighbours = [dict(zip(("rank", "id", "score", "label"), row, strict=True)) for row in found]
    n_shown = 3 if ranking.column_labels is None else 4
    rows = [
        (rank, f"{score:.4f}", set_id, "" if label is None else label)[:n_shown]
        for rank, set_id, score, label in found
    ]
    table = table_lines([("Rank", "Score", "Id", "Label")[:n_shown], *rows], ">><<"[:n_shown])
    data = {"query": ranking.query_ids[0], "neighbours": neighbours, **files}
    print_result(as_json, data, {}, table)


def _print_scores(scores: list[Any], files: dict[str, Text], as_json: bool) -> None:
    every = [{n: v for n, v in vars(s).items() if n != "average_precision"} for s in scores]
    if not scores:
        print_result(as_json, {"map": None, **files}, {"Neighbours": files["out"]})
    elif len(scores) == 1:
        print_result(as_json, every[0] | files, _fields(scores[0], files), _by_class(scores[0]))
    else:
        print_result(as_json, every[0] | files | {"results": every}, {}, _by_gram(scores))


def _fields(scores: Any, files: dict[str, Text]) -> dict[str, Text]:
    reasons = {
        "without a label": scores.n_unlabelled,
        "alone in their class": scores.n_alone,
        "seen by the metric": scores.n_seen_by_metric,
    }
    depth = f" (of the first {scores.depth} ranks)" if scores.depth else ""
    return {
        "Queries": f"{scores.n_queries:,} in {len(scores.per_class):,} classes",
        "Left out": reports.left_out(reasons),
        "Mean average precision": f"{scores.map:.3f}{depth}",
        **{f"Precision at {k}": f"{value:.3f}" for k, value in scores.precision_at.items()},
        "Neighbours": files["out"],
        "Plot": files["plot"],
        "Matrix plot": files["matrix_plot"],
    }


def _by_class(scores: Any) -> list[str]:
    ks = list(scores.precision_at)
    ranked = sorted(scores.per_class.items(), key=lambda item: -item[1]["map"])
    return reports.class_table(_header("Class", ks), [_row(name, of, ks) for name, of in ranked])


def _by_gram(scores: list[Any]) -> Iterator[str]:
    from dpmk.evaluate.plots.scores import short_names

    ks = sorted(set.intersection(*(set(one.precision_at) for one in scores)))
    names = short_names([one.gram for one in scores])
    rows = [
        _row(name + (f" (to rank {one.depth})" if one.depth else ""), vars(one), ks)
        for name, one in zip(names, scores, strict=True)
    ]
    return table_lines([_header("Gram", ks), *rows], "<" + ">" * (len(ks) + 2))


def _header(first: str, ks: list[int]) -> list[str]:
    return [first, "Queries", "mAP", *(f"P@{k}" for k in ks)]


def _row(name: Any, means: dict[str, Any], ks: list[int]) -> list[Any]:
    values = [means["map"], *(means["precision_at"][k] for k in ks)]
    return [name, f"{means['n_queries']:,}", *(f"{value:.3f}" for value in values)]
