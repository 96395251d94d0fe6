"""`dpmk index` and `dpmk search`."""

import logging
import time
from typing import Annotated, Any

from typer import Argument, Option

from dpmk.cli.options import Json, Overwrite, Store, Text, with_cluster_options, with_kernel_options
from dpmk.cli.output import print_fields, print_json, printable, show_progress
from dpmk.cluster.settings import ClusterSettings
from dpmk.errors import InputError
from dpmk.units import duration

log = logging.getLogger(__name__)


_QUERIES_IN_ONE_PASS = 4096


@with_cluster_options
@with_kernel_options
def index(
    store: Store,
    kernel: Any,
    cluster: ClusterSettings,
    out: Annotated[
        Text, Option(metavar="PATH", help="The index.", show_default="beside the store")
    ] = None,
    metric: Annotated[
        Text, Option(metavar="PATH", help="Rank by this metric from `dpmk learn`.")
    ] = None,
    bits: Annotated[
        int | None, Option(help="Length of a set's code; 0 for no hashing.", show_default="16384")
    ] = None,
    append: Annotated[bool, Option("--append", help="Add another store's sets.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Index a store for `dpmk search`. Run it again to resume, or to add the store's new sets."""
    from dpmk.search.building import build_index

    started = time.perf_counter()
    options: dict[str, Any] = {"n_bits": bits, "append": append, "overwrite": overwrite}
    with show_progress() as progress:
        built = build_index(
            store, out, kernel, cluster, metric=metric, progress=progress, **options
        )
    _print_index(built, time.perf_counter() - started, as_json)


def _print_index(index: Any, seconds: float, as_json: bool) -> None:
    measured = index.calibration
    count = measured and measured.default_candidates()
    recall = measured and measured.recall_at(count)
    if as_json:
        sizes = {"n_sets": len(index), "n_added": index.n_added, "n_bits": index.n_bits}
        hashing = {"candidates": count, "recall": recall, "measured": measured and vars(measured)}
        print_json({"out": index.location, **sizes, **hashing, "seconds": seconds})
        return
    hashing_text = f"{index.n_bits:,} bits; recall not measured" if index.n_bits else "none"
    if measured:
        hashing_text = f"{index.n_bits:,} bits; recall@10 {recall:.2f} with {count:,} candidates"
    print_fields(
        {
            "Index": index.location,
            "Sets": f"{len(index):,} ({index.n_added:,} added)",
            "Hashing": hashing_text,
            "Time": duration(seconds),
        }
    )


def search(
    index: Annotated[str, Option(metavar="PATH", help="An index from `dpmk index`.")],
    files: Annotated[
        list[str] | None,
        Argument(metavar="[FILE]...", help="Queries, read as the index's sets were."),
    ] = None,
    store: Annotated[Text, Option(metavar="PATH", help="A feature store of queries.")] = None,
    top: Annotated[int, Option(metavar="K", help="Neighbours for each query.")] = 10,
    method: Annotated[
        str, Option(metavar="auto|exact|hash", help="auto hashes if that is faster and accurate.")
    ] = "auto",
    candidates: Annotated[
        float | None,
        Option(
            metavar="COUNT|SHARE",
            help="Sets that hashing reranks for each query. More is slower and misses fewer.",
            show_default="for recall 0.95",
        ),
    ] = None,
    out: Annotated[Text, Option(metavar="CSV", help="Write the neighbours to this table.")] = None,
    workers: Annotated[int | None, Option(help="Cores to use.", show_default="all")] = None,
    as_json: Json = False,
) -> None:
    """Find each query's most similar sets in an index. Scores are exact kernel values."""
    from dpmk.search.index import open_index

    if bool(files) == bool(store):
        raise InputError("Give the queries either as files or with --store.")
    started, opened = time.perf_counter(), open_index(index, memory=0, n_jobs=workers)
    with show_progress() as progress:
        ids, sets = _read_queries(opened, files or [str(store)], out, progress)
        if len(ids) > _QUERIES_IN_ONE_PASS:
            opened = open_index(index, n_jobs=workers)
        shown = {"progress": progress} if len(ids) > _QUERIES_IN_ONE_PASS else {}
        found = opened.search(sets, top, method, candidates=candidates, **shown)
    _report(opened, ids, found, out, time.perf_counter() - started, as_json)


def _read_queries(index: Any, paths: list[str], out: Text, progress: Any) -> tuple[list, Any]:
    from dpmk.storage.features.layouts import open_store
    from dpmk.storage.files.location import Location

    place = Location.of(paths[0])
    is_store = not place.path or place.zarr_mark() or place.address.endswith(".zarr")
    store = open_store(place) if is_store and len(paths) == 1 else None
    if out:
        from dpmk.evaluate.spreadsheet import check_destination

        check_destination(out, index, store, *paths)
    if store:
        return store.ids.tolist(), store
    sets = index.read_queries(paths, progress=progress)
    return [one.id for one in sets], [one.features for one in sets]


def _report(index: Any, ids: list, found: Any, out: Text, seconds: float, as_json: bool) -> None:
    neighbours = index.ids[found.positions]
    labels = None if index.labels is None else index.labels[found.positions]
    if n_seen := int(found.seen.sum()):
        log.info(f"The metric saw the labels of {n_seen:,} queries; they flatter it.")
    if out:
        _write_table(out, ids, neighbours, found.scores, labels)
    if as_json:
        how = {"method": found.method, "candidates": found.candidates, "recall": found.recall}
        lists = {"ids": neighbours, "positions": found.positions, "scores": found.scores}
        lists |= {"seen_by_metric": found.seen} | ({} if labels is None else {"labels": labels})
        results = [
            {"query": query, **{name: values[row] for name, values in lists.items()}}
            for row, query in enumerate([] if out else ids)
        ]
        rest = {"out": out} if out else {"results": results}
        print_json({**how, "n_queries": len(ids), "seconds": seconds, **rest})
        return
    if not out:
        _print_lists(ids, neighbours, found.scores, labels)
    print_fields(
        {"Method": _method(found, len(index)), "Queries": f"{len(ids):,}", "Neighbours": out}
    )


def _method(found: Any, n_sets: int) -> str:
    if found.method == "exact":
        return f"exact, over all {n_sets:,} sets"
    recall = "not measured" if found.recall is None else f"about {found.recall:.2f}"
    return f"hash, reranking {found.candidates:,} of {n_sets:,} sets; recall {recall}"


def _print_lists(ids: list, neighbours: Any, scores: Any, labels: Any) -> None:
    for row, query in enumerate(ids):
        names = [printable(name) for name in neighbours[row].tolist()]
        width, lines = max(map(len, names)), [printable(query)]
        for rank, name in enumerate(names):
            label = "" if labels is None else printable(labels[row, rank])
            lines.append(
                f"{rank + 1:>4}  {scores[row, rank]:.4f}  {name:<{width}}  {label}".rstrip()
            )
        print("\n".join(lines), end="\n\n")


def _write_table(out: str, ids: list, neighbours: Any, scores: Any, labels: Any) -> None:
    from dpmk.evaluate.spreadsheet import write_csv

    tables = [neighbours, scores, *([] if labels is None else [labels])]
    rows = (
        (query, rank, *cells)
        for query, *lists in zip(ids, *tables, strict=True)
        for rank, cells in enumerate(zip(*lists, strict=True), 1)
    )
    write_csv(out, ["query", "rank", "id", "score", "label"][: len(tables) + 2], rows)
