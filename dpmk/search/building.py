"""Building an index on Dask, and adding sets to one."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from joblib import cpu_count

from dpmk.cluster.connect import ClientLike, Cluster, connect
from dpmk.cluster.partitions import in_order, map_partitions
from dpmk.cluster.preflight import can_write
from dpmk.errors import InputError, StoreError
from dpmk.metric.applying import Metric, open_metric
from dpmk.progress import Progress, silent
from dpmk.pyramid.grids.auto import AutoGrids
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kinds import request_of
from dpmk.pyramid.signing.partitions import partition
from dpmk.search.appending import already_holds, joined_columns
from dpmk.search.calibration import Calibration, calibrate
from dpmk.search.hamming import file_codes
from dpmk.search.index import Index, open_index
from dpmk.search.indexing import Indexer
from dpmk.search.recipe import RecipeOptions
from dpmk.storage.features.extraction import check_same_extraction
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.originals import Origin, origin_of
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.index import KIND, Catalogue, Recipe
from dpmk.storage.publishing.publication import Publication, check_place, publishing

log = logging.getLogger(__name__)

_FILING = ("centres", "lists")
_FEATURES_FOR_FULL_TREES, _GROWTH = 2**17, 4


def build_index(
    store: "PathLike | FeatureStore",
    out: "PathLike | None" = None,
    kernel: Any = None,
    client: ClientLike = None,
    *,
    metric: "PathLike | Metric | None" = None,
    n_bits: int | None = None,
    append: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Index:
    """Index a store's sets on Dask. Run again, it resumes, or adds the sets that the store gained.

    With `append`, the sets of another store join those in `out`. `kernel` and `client` are as in
    `compute_gram`, but a new index gets `AutoPMK()` by default, and a `metric` brings its own.
    `n_bits` is the length of a set's code, 16384 by default; 0 makes a smaller index, for exact
    search only.
    """
    store = open_store(store)
    out = Location.of(out or store.location.beside("index"))
    learned = None if metric is None else open_metric(metric)
    options = RecipeOptions(None if kernel is None else request_of(kernel), learned, n_bits)
    if append and overwrite:
        raise InputError("Choose one of `append` and `overwrite`.")
    if learned:
        check_same_extraction(
            store.extraction, learned.extraction, store.location, learned.location
        )
    check_place(out, KIND, overwrite=overwrite, update=True, inputs=[store.location])
    job = digest_of([str(store.location), repr(options), append, overwrite])
    with publishing(out, KIND, overwrite=overwrite, update=True, job=job) as publication:
        earlier = None if overwrite else _carry_over(publication, store, options)
        recipe = earlier.recipe if earlier else options.settle(store)
        n_known, fitted_to = len(earlier or ()), _fitted_to(store, options, recipe, earlier)
        with connect(client) as cluster, cluster.requiring(can_write(publication.ticket.file)):
            each = partial(_each_partition, cluster, store, recipe, progress)
            if earlier and not append and _has_outgrown(store, fitted_to):
                already_holds(earlier, store, partial(_hash_first, each), append)  # or it refuses
                log.info("The store has outgrown the index's trees, so all its sets get new ones.")
                recipe = RecipeOptions(recipe.grids.parameters, None, recipe.n_bits).settle(store)
                earlier, fitted_to, publication.manifest = None, int(store.sizes.sum()), {}
                each = partial(_each_partition, cluster, store, recipe, progress)
            columns, places = _add_sets(publication, store, recipe, earlier, append, each)
        catalogue = Catalogue(publication.preview(), recipe, columns)
        facts = _complete(catalogue, earlier, progress)
        catalogue.add_to(publication)
        extraction = _joined(earlier and earlier.extraction, store.extraction)
        store.check_unchanged()
        extraction = extraction or (learned and learned.extraction)
        origins = _origins(earlier, origin_of(store, places))
        publication.commit(**facts, extraction=extraction, fitted_to=fitted_to, origins=origins)
        index = open_index(out)
    index.n_added = len(catalogue) - n_known
    return index


def _joined(before: Any, own: Any) -> Any:
    """The record of extraction, with the folders of all the stores, where plots look for images."""
    if not before or not own:
        return before or own
    return {**before, "sources": list(dict.fromkeys([*before["sources"], *own["sources"]]))}


def _origins(earlier: Catalogue | None, own: Origin) -> list[Origin]:
    """Each store that has given sets, once. One whose sets this store has too is not needed."""

    def positions(origin: Origin) -> set[int]:
        return {position for run in origin["runs"] for position in range(*run)}

    before, covered = earlier.published.header.get("origins", []) if earlier else [], positions(own)
    return [*(origin for origin in before if not positions(origin) <= covered), own]


def _fitted_to(
    store: FeatureStore, options: RecipeOptions, recipe: Recipe, earlier: Catalogue | None
) -> int | None:
    """The features in the store when the index grew its own auto kernel's trees, if it did."""
    if (
        isinstance(options.kernel, Grids)
        or recipe.metric
        or not isinstance(recipe.grids, AutoGrids)
    ):
        return None
    return earlier.published.header.get("fitted_to") if earlier else int(store.sizes.sum())


def _has_outgrown(store: FeatureStore, fitted_to: int | None) -> bool:
    if fitted_to is None or fitted_to >= _FEATURES_FOR_FULL_TREES:
        return False
    return bool(store.sizes.sum() >= _GROWTH * max(fitted_to, 1))


def _hash_first(each: Callable, n_sets: int) -> np.ndarray:
    return each(range(n_sets), None, "checking")[0]


def _carry_over(
    publication: Publication, store: FeatureStore, options: RecipeOptions
) -> Catalogue | None:
    """The index that is there, if any. Its blobs join the new version."""
    if not (published := publication.earlier):
        return None
    earlier = Catalogue.read(published)
    if difference := options.difference(earlier.recipe):
        raise StoreError(
            f"{published.root} holds an index with {difference}. Replace it with `overwrite=True`, "
            "or choose another `out`."
        )
    check_same_extraction(store.extraction, earlier.extraction, store.location, published.root)
    earlier.recipe.grids.check_sets(store)
    for table in ("signatures", *earlier.recipe.tables):
        for name in published.names(table):
            published.check(name)  # nothing damaged may pass into the new version
            publication.manifest[name] = published.manifest[name]
    return earlier


def _add_sets(
    publication: Publication,
    store: FeatureStore,
    recipe: Recipe,
    earlier: Catalogue | None,
    append: bool,
    each: Callable,
) -> tuple[dict[str, np.ndarray], list[int]]:
    """Write the blobs that the index lacks. Gives all columns, and where the store's sets are."""

    held = already_holds(earlier, store, partial(_hash_first, each), append) if earlier else []
    columns = joined_columns(earlier, store, held)
    hashes, blobs = each(
        range(len(held), len(store)), Indexer(publication.root, recipe), "indexing"
    )
    for table in ("signatures", *recipe.tables):
        publication.add_blobs(table, (own[table] for own in blobs))
    sizes = recipe.grids.capped_sizes(store.sizes[len(held) :])
    for name, added in {"hashes": hashes, "sizes": sizes}.items():
        columns[name] = np.append(earlier.columns[name], added) if earlier else added
    return columns, [*held, *range(len(earlier or ()), len(columns["hashes"]))]


def _each_partition(
    cluster: Cluster,
    store: FeatureStore,
    recipe: Recipe,
    progress: Progress,
    sets: range,
    work: Any,
    stage: str,
) -> tuple[np.ndarray, list[Any]]:
    partitions = [
        sets[part.start : part.stop] for part in partition(store.sizes[sets], recipe.grids)
    ]
    return in_order(map_partitions(cluster, store, partitions, work, stage, progress))


def _complete(
    catalogue: Catalogue, earlier: Catalogue | None, progress: Progress
) -> dict[str, Any]:
    """File a catalogue's codes and measure its recall. Gives the facts for its header."""
    recipe, measured = catalogue.recipe, None
    known = {n: v for n, v in earlier.columns.items() if n in _FILING} if earlier else {}
    if earlier and known and len(earlier) == len(catalogue):
        catalogue.columns |= known
        measured = Calibration.of(earlier)
    elif recipe.n_bits and not find_spec("faiss"):
        log.warning("Search will be exact. For hashing, install the 'hashing' extra and run again.")
    elif recipe.n_bits:
        catalogue.columns |= file_codes(catalogue.table("codes"), known)
        measured = calibrate(catalogue, cpu_count(), progress)
    return {
        "n_sets": len(catalogue),
        "kernel": recipe.grids.parameters.kind,
        "dimension": recipe.grids.dimension,
        "has_metric": recipe.metric is not None,
        "metric": recipe.metric and recipe.metric.facts,
        "n_bits": recipe.n_bits,
        "calibration": measured and asdict(measured),
        "candidates": measured and measured.default_candidates(),
        "recall": measured and measured.recall_at(measured.default_candidates()),
    }
