"""`dpmk retrieve`: a set's neighbours, everyone's, or how good they are."""

from typing import Annotated, Any

from typer import Option

from dpmk.cli import reports
from dpmk.cli.labels import with_label_options
from dpmk.cli.options import Json, Text
from dpmk.cli.output import print_fields, print_json, show_progress
from dpmk.errors import InputError


@with_label_options
def retrieve(
    gram: Annotated[
        list[str],
        Option(metavar="PATH", help="A result of `dpmk gram`. Repeat it to compare several."),
    ],
    labels: Any,
    query: Annotated[Text, Option(metavar="ID", help="List this set's neighbours.")] = None,
    top: Annotated[
        int, Option(metavar="K", help="How many neighbours to list, and to score precision at.")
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
    metric: reports.Metric = None,
    as_json: Json = False,
) -> None:
    """List a set's neighbours or, with labels, score every set as a query."""
    from dpmk.evaluate.plots import figures
    from dpmk.evaluate.plots import scores as plots
    from dpmk.evaluate.plots.contact_sheet import plot_neighbours
    from dpmk.evaluate.retrieval.ranking import rank_neighbours
    from dpmk.evaluate.spreadsheet import check_destination
    from dpmk.storage.results.gram import open_result

    if len(gram) > 1 and (query is not None or out or matrix_plot):
        raise InputError("--query, --out and --matrix-plot take a single --gram.")
    if other_groups and query is not None:
        raise InputError("--other-groups belongs to scoring. Drop it, or drop --query.")
    results = [open_result(path) for path in gram]
    reports.check_distinct(out, plot, matrix_plot)
    check_destination(out, *results, labels, metric)
    for path in (plot, matrix_plot):
        figures.check_plot_destination(path, *results, labels, metric)
    if matrix_plot:
        plots.plot_matrix(results[0], matrix_plot, labels, metric)

    scores, files = [], {"out": out, "plot": plot, "matrix_plot": matrix_plot}
    with show_progress() as progress:
        options = {"labels": labels, "metric": metric, "progress": progress}
        if query is None:
            is_wanted = bool(plot or not out or other_groups)
            scores = _score(results, top, is_wanted, other_groups=other_groups, **options)
        if query is not None or out:
            ranking = rank_neighbours(results[0], query, top, **options)
    if out:
        ranking.to_csv(out)
    if query is not None:
        if plot:
            plot_neighbours(ranking, plot, images)
        _print_neighbours(ranking, files, as_json)
        return
    if plot:
        plots.plot_precision_recall(scores, plot)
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
    if as_json:
        keys = ("rank", "id", "score", "label")
        neighbours = [dict(zip(keys, record, strict=True)) for record in found]
        print_json({"query": ranking.query_ids[0], "neighbours": neighbours, **files})
        return
    n_shown = 3 if ranking.column_labels is None else 4
    rows = [
        (rank, f"{score:.4f}", set_id, "" if label is None else label)[:n_shown]
        for rank, set_id, score, label in found
    ]
    reports.print_table(("Rank", "Score", "Id", "Label")[:n_shown], rows, ">><<"[:n_shown])


def _print_scores(scores: list[Any], files: dict[str, Text], as_json: bool) -> None:
    from dpmk.evaluate.plots.scores import short_names

    if as_json:
        every = [{n: v for n, v in vars(s).items() if n != "average_precision"} for s in scores]
        first = every[0] if every else {"map": None}
        print_json({**first, **files, **({"results": every} if len(every) > 1 else {})})
    elif len(scores) > 1:
        ks = sorted(set.intersection(*(set(one.precision_at) for one in scores)))
        names = short_names([one.gram for one in scores])
        rows = [
            _row(name + (f" (to rank {one.depth})" if one.depth else ""), vars(one), ks)
            for name, one in zip(names, scores, strict=True)
        ]
        reports.print_table(_header("Gram", ks), rows, "<" + ">" * (len(ks) + 2))
    elif scores:
        _print_one(scores[0], files)
    else:
        print_fields({"Neighbours": files["out"]})


def _print_one(scores: Any, files: dict[str, Text]) -> None:
    reasons = {
        "without a label": scores.n_unlabelled,
        "alone in their class": scores.n_alone,
        "seen by the metric": scores.n_seen_by_metric,
    }
    depth = f" (of the first {scores.depth} ranks)" if scores.depth else ""
    print_fields(
        {
            "Queries": f"{scores.n_queries:,} in {len(scores.per_class):,} classes",
            "Left out": reports.left_out(reasons),
            "Mean average precision": f"{scores.map:.3f}{depth}",
            **{f"Precision at {k}": f"{value:.3f}" for k, value in scores.precision_at.items()},
            "Neighbours": files["out"],
            "Plot": files["plot"],
            "Matrix plot": files["matrix_plot"],
        }
    )
    ks = list(scores.precision_at)
    ranked = sorted(scores.per_class.items(), key=lambda item: -item[1]["map"])
    reports.print_classes(_header("Class", ks), [_row(name, of, ks) for name, of in ranked])


def _header(first: str, ks: list[int]) -> list[str]:
    return [first, "Queries", "mAP", *(f"P@{k}" for k in ks)]


def _row(name: Any, means: dict[str, Any], ks: list[int]) -> list[Any]:
    values = [means["map"], *(means["precision_at"][k] for k in ks)]
    return [name, f"{means['n_queries']:,}", *(f"{value:.3f}" for value in values)]
