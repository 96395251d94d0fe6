"""What a store holds, how far its job has come, and whether all of it can be read."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from dpmk.blocks import group_into_blocks
from dpmk.columns import count_values
from dpmk.errors import ChangedError, DamagedError, DpmkError, StaleError
from dpmk.progress import ProgressLike, as_progress
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kinds import parameters_from
from dpmk.pyramid.sets import read_finite
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.index import Catalogue
from dpmk.storage.metric import MetricRecord
from dpmk.storage.model import StoredModel
from dpmk.storage.publishing.entries import grids_entry, read_grids
from dpmk.storage.publishing.header import DRAFTS
from dpmk.storage.publishing.published import Published
from dpmk.storage.results.chunks import GramChunks
from dpmk.storage.results.journal import RESULT_KINDS, Journal
from dpmk.storage.results.neighbours import chunks_done
from dpmk.storage.results.result import Result

_BYTES_CHECKED_AT_ONCE = 2**26
_NOT_SHOWN = ("finished", "settling", "version", "state", "metric_digest", "n_unmeasured")
_READERS = {"model": StoredModel.read, "metric": MetricRecord.read, "index": Catalogue.read}
Check = Callable[[], object]


def describe(path: PathLike) -> dict[str, Any]:
    """A dictionary of facts about any of dpmk's stores, finished or not, as `dpmk info` shows."""
    root = Location.of(path)
    published = Published.find(root)
    if published is None or published.kind == "features":
        return {"path": str(root), **_describe_features(open_store(root))}
    if published.kind in RESULT_KINDS:
        facts = _describe_job(published)
    else:
        learned = published.header.get("metric") if published.kind == "metric" else None
        facts = {
            name: value
            for name, value in (published.header | (learned or {})).items()
            if name not in _NOT_SHOWN and not isinstance(value, list | dict)
        }
    state = facts.pop("state", "finished" if published.is_finished else "unfinished")
    known = {"path": str(root), "kind": published.kind, "state": state}
    facts["stale"] = _staleness(published) if published.is_finished else None
    return {**known, "finished": state == "finished", **facts}


def _staleness(published: Published) -> str | None:
    with suppress(DamagedError):
        try:
            if published.kind in RESULT_KINDS:
                Result(published).check_up_to_date()
            elif published.kind == "index":
                Catalogue.read(published).check_up_to_date()
        except StaleError as error:
            return str(error).partition(". Run its ")[0].removeprefix(f"{published.root} is ")
    return None


def _describe_features(store: FeatureStore) -> dict[str, Any]:
    return {
        "kind": "features",
        "n_sets": len(store),
        "n_features": int(store.sizes.sum()),
        "dimension": store.dimension,
        "dtype": str(store.dtype),
        "n_coordinates": store.n_coordinates or None,
        "weighted": store.is_weighted or None,
        "smallest_set": int(store.sizes.min()),
        "median_set": int(np.median(store.sizes)),
        "largest_set": int(store.sizes.max()),
        "n_empty_sets": int(np.count_nonzero(store.sizes == 0)),
        "n_classes": len(count_values(store.labels)) or None,
        "n_groups": len(count_values(store.groups)) or None,
        "append_unfinished": bool(store.header.get("writing")) or None,
        "generation": store.header.get("generation"),
    }


def _describe_job(published: Published) -> dict[str, Any]:
    root, header = published.root, published.header
    journal = Journal.of(root, published)
    if (plan := journal.latest_plan()) is None:
        return {"progress": 0.0, "partitions_signed": len((root / "signatures").names())}
    share = float(chunks_done(journal, plan).mean()) if root.can_list else 1.0
    state = "finished" if share == 1 or "settling" in header else "damaged"
    if plan != (finished := journal.finished):
        state = f"growing from {finished.n_rows} sets" if finished else "unfinished"
    parameters = asdict(parameters_from(plan.parameters))
    with suppress(DamagedError):
        parameters |= _what_was_chosen(read_grids(root, grids_entry(plan.grids)), parameters)
    return {
        "kind": plan.kind,
        "state": state,
        "progress": share,
        "replacement_unfinished": any((root / DRAFTS).names()) or None,
        "n_sets": plan.n_rows,
        "n_columns": plan.n_columns,
        "top_k": plan.n_neighbours if plan.top_k else None,
        "rerank": plan.rerank,
        "candidates": plan.rerank and plan.n_kept,
        **{name: header.get(name) for name in ("store", "against", "generation")},
        "kernel": plan.parameters["kind"],
        **parameters,
    }


def verify(path: PathLike, progress: ProgressLike = True) -> list[str]:
    """Read all of a store and list what is wrong. A Gram job's next run mends what this finds."""
    problems: dict[str, None] = {}
    progress = as_progress(progress)
    try:
        checks = list(_checks(Location.of(path)))
    except DamagedError as error:
        return [str(error)]
    for done, check in enumerate(checks, 1):
        try:
            check()
        except ChangedError:
            raise
        except DpmkError as error:
            problems[str(error)] = None
        progress("verifying", done, len(checks))
    return list(problems)


def _checks(root: Location) -> Iterator[Check]:
    published = Published.find(root)
    if published is None or published.kind == "features":
        store = open_store(root)
        for sets in group_into_blocks((store.sizes * store.dimension * 8, _BYTES_CHECKED_AT_ONCE)):
            yield partial(read_finite, store, sets.start, sets.stop)
        return
    yield partial(Published.open, root, published.kind)  # which says if it is unfinished
    yield from (partial(published.check, name) for name in published.manifest)
    if published.is_finished and (read := _READERS.get(published.kind)):
        yield partial(read, published)
    plan = Journal.of(root, published).finished if published.kind in RESULT_KINDS else None
    if plan and not plan.top_k:
        chunks = GramChunks(published.place("gram"), plan)
        intact = chunks.intact(Journal(root)) if root.can_list else np.ones(chunks.plan.chunk_grid)
        for place, is_intact in np.ndenumerate(intact):
            yield partial(_check_chunk, published, chunks, place, is_intact)


def _check_chunk(published: Published, chunks: GramChunks, place: Any, is_intact: Any) -> None:
    with published.reading():
        chunks.read(*place)
        if not is_intact:
            raise DamagedError(f"Chunk {place} of {chunks.array} may stem from another run.")


def _what_was_chosen(grids: Grids, parameters: dict[str, Any]) -> dict[str, Any]:
    chosen = {
        "finest_side": getattr(grids, "finest_side", None),
        "pooling": grids.pooling.share if grids.pooling else 0.0,
        "use_positions": bool(grids.n_coordinates),
    }
    return {name: value for name, value in chosen.items() if name in parameters}
