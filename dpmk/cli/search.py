"""`dpmk index` and `dpmk search`."""

import itertools
import logging
import time
from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli import reports, suggestions
from dpmk.cli.options import (
    Cluster,
    Features,
    Files,
    Images,
    Json,
    Kernel,
    Metric,
    NewStore,
    Overwrite,
    Rerank,
    Store,
    Text,
    Texts,
    files_or_store,
)
from dpmk.cli.output import print_result, printable, show_progress, table_lines
from dpmk.errors import InputError
from dpmk.progress import silent
from dpmk.units import duration

log = logging.getLogger(__name__)

_QUERIES_IN_ONE_PASS, _QUERIES_RERANKED_IN_ONE_PASS = 4096, 8
_SCORES = {
    "matching": "minus the mean distance of the matched features",
    "maxsim": "the sum of each query feature's largest dot product",
}


def index(
    store: Store,
    kernel: Kernel,
    cluster: Cluster,
    out: Annotated[
        Text, Option(metavar="PATH", help="The index.", show_default="beside the store")
    ] = None,
    metric: Metric = None,
    n_bits: Annotated[
        int | None,
        Option("--bits", help="Length of a set's code; 0 for no hashing.", show_default="16384"),
    ] = None,
    append: Annotated[bool, Option("--append", help="Add another store's sets.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Make an index of a store, for searching.

    Run it again to resume it, or to update it after the store has changed.

    Examples:
        dpmk index --store photos.zarr
        dpmk index --store more.zarr --out photos.index.zarr --append
    """
    started = time.perf_counter()
    options: dict[str, Any] = {"n_bits": n_bits, "append": append, "overwrite": overwrite}
    with show_progress() as progress:
        built = dpmk.build_index(
            store, out, kernel.request("auto"), cluster, metric=metric, progress=progress, **options
        )
    _print_index(built, store, time.perf_counter() - started, as_json)


def _print_index(index: Any, store: str, seconds: float, as_json: bool) -> None:
    measured = index.calibration
    count = measured and measured.default_candidates()
    recall = measured and measured.recall_at(count)
    sizes = {"n_sets": len(index), "n_added": index.n_added, "n_bits": index.n_bits}
    hashing = {"candidates": count, "recall": recall, "measured": measured and vars(measured)}
    quality = "unused, so each search scans all sets"
    if measured:
        quality = f"recall@10 {recall:.2f} with {count:,} candidates"
    sizes |= {"n_removed": index.n_removed, "kernel": index.grids.parameters.kind}
    fields = {
        "Index": index.location,
        "Kernel": sizes["kernel"],
        "Sets": f"{len(index):,} ({index.n_added:,} added)",
        "Removed": f"{index.n_removed:,}" if index.n_removed else None,
        "Hashing": f"{index.n_bits:,} bits; {quality}" if index.n_bits else "none",
        "Time": duration(seconds),
    }
    data = {"out": index.location, **sizes, **hashing, "seconds": seconds}
    print_result(as_json, data, fields, steps=suggestions.after_index(index, store))


def search(
    index: Annotated[str, Option(metavar="PATH", help="An index from `dpmk index`.")],
    files: Files = None,
    store: NewStore = None,
    text: Texts = None,
    top: Annotated[
        int, Option("--top-k", "--top", metavar="K", help="Neighbours for each query.")
    ] = 10,
    method: Annotated[
        str, Option(metavar="auto|exact|hash", help="auto hashes if that is faster and accurate.")
    ] = "auto",
    rerank: Rerank = None,
    candidates: Annotated[
        float | None,
        Option(
            metavar="COUNT|SHARE",
            help="Sets that hashing or --rerank scores for each query. More misses fewer.",
            show_default="chosen",
        ),
    ] = None,
    features: Features = None,
    whole: Annotated[
        bool, Option("--whole", help="Compare whole sets, even where the query is far smaller.")
    ] = False,
    out: Annotated[Text, Option(metavar="CSV", help="Write the neighbours to this table.")] = None,
    plot: Annotated[Text, Option(metavar="FILE", help="Draw a contact sheet of them.")] = None,
    images: Images = None,
    workers: Annotated[int | None, Option(help="Cores to use.", show_default="all")] = None,
    as_json: Json = False,
) -> None:
    """Find the sets that are most like a file or a text.

    A short query, such as a crop or a few words, finds the sets that contain it.

    Examples:
        dpmk search --index photos.index.zarr query.jpg --plot found.png
        dpmk search --index posts.index.zarr --text "a flat tyre" --rerank maxsim
    """
    from dpmk.evaluate.plots.contact_sheet import check_sheet_size

    if features and not rerank:
        raise InputError("--features belongs to --rerank. Give that, or drop it.")
    started, given = time.perf_counter(), files_or_store(files, store, text)
    options: dict[str, Any] = {"n_jobs": workers, "features": features or None}
    opened = dpmk.open_index(index, memory=0, **options)
    with show_progress() as progress:
        sets = opened.open_sets(given, progress)
        reports.check_outputs(
            [out], [plot], inputs=[opened, sets, *(files or ()), *(features or ())]
        )
        if plot:
            check_sheet_size(len(sets), min(max(top, 1), len(opened)))
        if len(sets) > (_QUERIES_RERANKED_IN_ONE_PASS if rerank else _QUERIES_IN_ONE_PASS):
            opened = dpmk.open_index(index, **options)
        else:
            progress = silent
        found = opened.search(
            sets, top, method, candidates=candidates, whole=whole, rerank=rerank, progress=progress
        )
    seconds = time.perf_counter() - started
    with reports.plotting(plot, lambda: dpmk.plot_neighbours(found, plot, images)) as drawn:
        is_final = rerank or method == "hash" or out or plot  # a rerun would replace those files
        steps = [] if is_final else suggestions.after_search(opened, sets.sizes)
        _report(opened, found, {"out": out, "plot": drawn}, seconds, steps, as_json)


def _report(
    index: Any, found: Any, files: dict[str, Text], seconds: float, steps: list, as_json: bool
) -> None:
    ids, out, plot = found.queries.ids.tolist(), files["out"], files["plot"]
    if n_seen := int(found.seen.sum()):
        log.info(f"The metric saw the labels of {n_seen:,} queries; they flatter it.")
    lists = {"ids": index.ids[found.positions], "positions": found.positions}
    lists |= {"scores": found.scores, "seen_by_metric": found.seen}
    if index.labels is not None:
        lists["labels"] = index.labels[found.positions]
    results = (
        {"query": query, **{name: values[row] for name, values in lists.items()}}
        for row, query in enumerate(ids)
    )
    data = {"method": found.method, "candidates": found.candidates, "recall": found.recall}
    data |= {"rerank": found.rerank, "n_queries": len(ids), "plot": plot, "seconds": seconds}
    if out:
        found.to_csv(out)
        data["out"] = out
    elif as_json:
        data["results"] = list(results)
    else:
        for result in results:
            _print_neighbours(result)
    fields = {"Method": _method(found, len(index)), "Scores": _SCORES.get(found.rerank)}
    fields |= {"Queries": f"{len(ids):,}", "Neighbours": out, "Plot": plot}
    print_result(as_json, data, fields, steps=steps)


def _method(found: Any, n_sets: int) -> str:
    if found.rerank:
        return f"{found.rerank}, on the likeliest {found.candidates:,} of {n_sets:,} sets"
    if found.method == "exact":
        return f"exact, over all {n_sets:,} sets"
    recall = "not measured" if found.recall is None else f"about {found.recall:.2f}"
    return f"hash, reranking {found.candidates:,} of {n_sets:,} sets; recall {recall}"


def _print_neighbours(result: dict[str, Any]) -> None:
    columns = [result[name] for name in ("ids", "scores", "labels") if name in result]
    rows = [
        (f"{rank:>4}", f"{score:.4f}", set_id, label[0] if label else "")
        for rank, set_id, score, *label in zip(itertools.count(1), *columns)
    ]
    print(printable(result["query"]), *table_lines(rows, "><<<"), sep="\n", end="\n\n")
