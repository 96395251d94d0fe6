"""What a store holds, how far its job has come, and whether all of it can be read."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from dpmk.errors import DamagedError, DpmkError
from dpmk.progress import Progress, silent
from dpmk.pyramid.sets import offsets_of, read_finite
from dpmk.storage.arrays import METADATA, open_array, read_array, read_header, require_header
from dpmk.storage.chunks import GramChunks, mark_done
from dpmk.storage.features import FeatureStore, open_store
from dpmk.storage.gram import Gram
from dpmk.storage.journal import KINDS, Journal, Part, Plan
from dpmk.storage.location import Location, PathLike
from dpmk.storage.neighbours import Neighbours, n_neighbours, read_checkpoint, read_neighbours
from dpmk.storage.result import Result, read_checked_column
from dpmk.storage.staging import stagings_of

_BYTES_CHECKED_AT_ONCE = 2**26
_ONLY_FOR = {
    "n_components": "dapmk",
    **dict.fromkeys(("branching", "binarize", "balance"), "vocabulary"),
}
Check = Callable[[], object]


def open_result(path: "PathLike | Result") -> Gram | Neighbours:
    """Open a finished job's output, of either kind."""
    if isinstance(path, Gram | Neighbours):
        return path
    location = Location.of(path)  # type: ignore[arg-type]
    is_matrix = require_header(location, *KINDS)["kind"] == "gram"
    return Gram(location) if is_matrix else Neighbours(location)


def describe(path: PathLike) -> dict[str, Any]:
    """Facts about any of dpmk's stores, finished or not."""
    root = Location.of(path)
    header = read_header(root)
    if header is None or header["kind"] == "features":
        facts = _describe_features(open_store(root))
    elif header["kind"] in KINDS:
        facts = _describe_job(Journal(root), header)
    else:
        facts = {
            name: value for name, value in header.items() if not isinstance(value, list | dict)
        }
    return {"path": str(root), **facts}


def _describe_features(store: FeatureStore) -> dict[str, Any]:
    return {
        "kind": "features",
        "n_sets": len(store),
        "n_features": int(store.sizes.sum()),
        "dimension": store.dimension,
        "dtype": str(store.dtype),
        "smallest_set": int(store.sizes.min()),
        "median_set": int(np.median(store.sizes)),
        "largest_set": int(store.sizes.max()),
        "n_empty_sets": int(np.count_nonzero(store.sizes == 0)),
        "n_classes": _count_distinct(store.labels),
        "n_groups": _count_distinct(store.groups),
        "append_unfinished": bool(store.header.get("writing")) or None,
    }


def _count_distinct(column: np.ndarray | None) -> int | None:
    return None if column is None else len({v for v in column.tolist() if v == v and v != ""})


def _describe_job(journal: Journal, header: dict[str, Any]) -> dict[str, Any]:
    plan, finished = journal.latest_plan(), journal.finished_plan()
    if plan is None:
        facts = {"finished": False, "progress": 0.0, "partitions_signed": len(journal.signed())}
        return {"kind": header["kind"], "state": "unfinished", **facts}
    share, path = _share_done(journal, plan, finished), journal.root.path
    if plan != finished:
        state = f"growing from {finished.n_rows} sets" if finished else "unfinished"
    else:
        state = "finished" if share == 1 and not journal.notes("damaged") else "damaged"
    parameters = dict(plan.parameters)
    with suppress(DamagedError):
        parameters["finest_side"] = getattr(journal.grids(plan), "finest_side", None)
    kernel = parameters.pop("kind")
    parameters = {n: v for n, v in parameters.items() if _ONLY_FOR.get(n, kernel) == kernel}
    return {
        "kind": plan.kind,
        "state": state,
        "finished": state == "finished",
        "progress": share,
        "replacement_unfinished": bool(path and stagings_of(path)) or None,
        "n_sets": plan.n_rows,
        "n_columns": plan.n_columns,
        "top_k": n_neighbours(plan) if plan.top_k else None,
        "store": header.get("store"),
        "against": header.get("against"),
        "kernel": kernel,
        **parameters,
    }


def _share_done(journal: Journal, plan: Plan, finished: Plan | None) -> float:
    if not plan.top_k:
        return float(GramChunks(journal, plan).done().mean())
    done = np.zeros(plan.chunk_grid, bool)
    with suppress(DamagedError):
        done = read_checkpoint(journal, plan)[2]
    if finished:
        mark_done(done, plan, range(finished.n_rows), range(finished.n_columns))
    return float(done.mean())


def verify(path: PathLike, progress: Progress = silent) -> list[str]:
    """Read all of a store and list what is wrong. A job's next run mends what this finds."""
    root = Location.of(path)
    header = read_header(root)
    if header is None or header["kind"] == "features":
        checks = _feature_checks(open_store(root))
    elif header["kind"] in KINDS:
        checks = _job_checks(Journal(root), header)
    else:
        checks = _array_checks(root)
    problems, every = [], list(checks)
    for done, check in enumerate(every, 1):
        try:
            check()
        except DpmkError as error:
            problems.append(str(error))
        progress("verifying", done, len(every))
    return problems


def _feature_checks(store: FeatureStore) -> Iterator[Check]:
    batch = offsets_of(store.sizes)[:-1] * store.dimension * 8 // _BYTES_CHECKED_AT_ONCE
    starts = np.unique(batch, return_index=True)[1].tolist()
    for start, stop in zip(starts, [*starts[1:], len(store)], strict=True):
        yield partial(read_finite, store, start, stop)


def _job_checks(journal: Journal, header: dict[str, Any]) -> Iterator[Check]:
    if (plan := journal.finished_plan()) is None:
        yield partial(open_result, journal.root)  # which says that it is unfinished
        return
    yield partial(journal.grids, plan)
    yield partial(journal.parts, plan)
    for name in header.get("columns", []):
        length = plan.n_columns if name.startswith("column_") else plan.n_rows
        yield partial(read_checked_column, journal.root, header, name, length)
    with suppress(DamagedError):  # reported above
        yield from [partial(_check_signatures, journal, part) for part in journal.parts(plan)]
    if plan.top_k:
        yield partial(read_neighbours, journal, header)
        return
    chunks = GramChunks(journal, plan)
    yield chunks.check_metadata
    for place in product(*map(range, plan.chunk_grid)):
        yield partial(chunks.read, *place)


def _check_signatures(journal: Journal, part: Part) -> None:
    journal.finished_signatures(part)
    try:
        if "bytes" not in open_array(journal.signatures(part.name)).attrs:
            raise DamagedError(f"{journal.signatures(part.name)} has lost its size.")
    except DamagedError:
        journal.report_damage(part.name)
        raise


def _array_checks(node: Location) -> Iterator[Check]:
    """Every array below a group."""
    metadata = (node / METADATA).read() or b""
    if b'"chunk_grid"' in metadata:
        yield partial(read_array, node)
    elif metadata:
        for name in set(node.names()) - {METADATA}:
            yield from _array_checks(node / name)
