"""How `dpmk retrieve` shows its scores."""

from collections.abc import Iterator, Mapping
from typing import Any

from dpmk.cli import reports
from dpmk.cli.options import Text
from dpmk.cli.output import print_result, printable, table_lines
from dpmk.cli.suggestions import again_with, command, unused_path

_ONLY_IN_PYTHON = ("average_precision", "baseline_curve")


def print_scores(
    scores: list[Any], results: list[Any], files: dict[str, Text], as_json: bool
) -> None:
    """`scores` has a `Retrieval` for each of the `results`, or none if they were only exported."""
    if not scores:
        print_result(as_json, {"map": None, **files}, {"Neighbours": files["out"]})
        return
    every = [
        {name: value for name, value in vars(one).items() if name not in _ONLY_IN_PYTHON}
        | {"advice": _advice(result) if one.pooling_wins else None}
        for one, result in zip(scores, results, strict=True)
    ]
    first, data = scores[0], every[0] | files
    written = {"Neighbours": "out", "Plot": "plot", "Matrix plot": "matrix_plot"}
    fields = _protocol(first) | {title: files[name] for title, name in written.items()}
    if len(scores) == 1:
        below = [*_score_table(first), *_verdict(every[0], "the kernel"), *_by_class(first)]
        can_expand = results[0].is_square and not (first.depth or first.expand or data["advice"])
        steps = (
            again_with("search with each query and its neighbours", expand=True)
            if can_expand
            else []
        )
        print_result(as_json, data, _counts(first) | fields, below, steps)
    else:
        print_result(as_json, data | {"results": every}, fields, _comparison(scores, every))


def _counts(scores: Any) -> dict[str, Text]:
    groups = f" and {scores.n_groups:,} groups" if scores.n_groups < scores.n_queries else ""
    reasons = {
        "without a label": scores.n_unlabelled,
        "with nothing of their class to find": scores.n_alone,
        "seen by the metric": scores.n_seen_by_metric,
        "with nothing left in their list": scores.n_empty_lists,
    }
    return {
        "Queries": f"{scores.n_queries:,} in {len(scores.per_class):,} classes{groups}",
        "Left out": reports.left_out(reasons),
    }


def _protocol(scores: Any) -> dict[str, Text]:
    left_out = "left out, as are a query's copies (--own-group keeps them)"
    return {
        "Own group": left_out if scores.other_groups else "kept, as are a query's copies",
        "Expanded by": f"the best {scores.expand} of each query's neighbours"
        if scores.expand
        else None,
    }


def _score_table(scores: Any) -> list[str]:
    from dpmk.evaluate.retrieval.scoring import by_name

    depth = f", to rank {scores.depth}" if scores.depth else ""
    titles = {"map": f"Mean average precision{depth}"}
    titles |= {f"precision_at_{k}": f"Precision at {k}" for k in scores.precision_at}
    styles = {name: (title, ".3f") for name, title in titles.items()}
    columns = vars(scores), scores.interval, scores.baseline, scores.chance
    lines = reports.score_table(styles, *map(by_name, columns))
    if 0 < scores.n_baseline_queries < scores.n_queries:
        lines.append(f"Mean pooling had a random sample of {scores.n_baseline_queries:,} queries.")
    return lines


def _verdict(data: Mapping[str, Any], name: str) -> Iterator[str]:
    if data["pooling_wins"]:
        yield ""
        cure = " Try:" if data["advice"] else ""
        yield printable(f"Mean pooling has a higher mean average precision than {name}.{cure}")
        if data["advice"]:
            yield f"  {printable(data['advice'])}"


def _advice(result: Any) -> Text:
    """The command that computes a result like this one, with the kernel that includes pooling."""
    if result.plan.parameters["kind"] == "auto":
        return None
    source = result if result.is_square else result.reference()
    out = unused_path(source.header["store"], f"auto.{source.plan.kind}.zarr")
    flags = {"store": str(source.store_location), "kernel": "auto", "out": out}
    first = command("gram", **flags, top_k=source.plan.top_k)
    if result.is_square:
        return first
    flags = {"store": str(result.store_location), "against": out}
    flags["out"] = unused_path(result.header["store"], f"against-auto.{result.plan.kind}.zarr")
    return f"{first} && {command('gram', **flags, top_k=result.plan.top_k)}"


def _by_class(scores: Any) -> list[str]:
    ks = list(scores.precision_at)
    ranked = sorted(scores.per_class.items(), key=lambda item: -item[1]["map"])
    rows = [[name, f"{of['n_queries']:,}", *_cells(of, ks)] for name, of in ranked]
    return reports.class_table(_header("Class", ks), rows)


def _comparison(scores: list[Any], every: list[dict[str, Any]]) -> Iterator[str]:
    from dpmk.evaluate.plots.scores import short_names

    ks = sorted(set.intersection(*(set(one.precision_at) for one in scores)))
    names, rows = short_names([one.gram for one in scores]), []
    for name, one in zip(names, scores, strict=True):
        depth = f" (to rank {one.depth})" if one.depth else ""
        parts = [
            (name + depth, f"{one.n_queries:,}", vars(one)),
            ("  95% interval", "", one.interval),
            ("  mean pooling", f"{one.n_baseline_queries:,}", one.baseline),
            ("  chance", "", one.chance),
        ]
        rows += [[title, n_queries, *_cells(of, ks)] for title, n_queries, of in parts if of]
    yield ""
    yield from table_lines([_header("Gram", ks), *rows], "<" + ">" * (len(ks) + 2))
    for name, data in zip(names, every, strict=True):
        yield from _verdict(data, name)


def _header(first: str, ks: list[int]) -> list[str]:
    return [first, "Queries", "mAP", *(f"P@{k}" for k in ks)]


def _cells(measures: Mapping[str, Any], ks: list[int]) -> list[str]:
    values = [measures["map"], *(measures["precision_at"][k] for k in ks)]
    return ["{:.3f}-{:.3f}".format(*v) if isinstance(v, tuple) else f"{v:.3f}" for v in values]
