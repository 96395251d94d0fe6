"""Building an index on Dask, and bringing one up to date."""

import logging
from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from joblib import cpu_count

from dpmk.cluster.connect import ClientLike, Cluster, connect
from dpmk.cluster.partitions import in_order, map_partitions
from dpmk.cluster.preflight import can_write
from dpmk.cluster.refitting import fitting_facts, needs_new_grids
from dpmk.cluster.settings import local_threads
from dpmk.errors import InputError, StoreError
from dpmk.metric.applying import Metric, open_metric
from dpmk.progress import Progress, ProgressLike, as_progress
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kinds import request_of
from dpmk.search.calibration import Calibration, calibrate
from dpmk.search.containment import draw_probe
from dpmk.search.hamming import NO_LIST, file_codes
from dpmk.search.index import Index, open_index
from dpmk.search.indexing import Indexer
from dpmk.search.layout import Layout
from dpmk.search.recipe import RecipeOptions
from dpmk.storage.features.extraction import check_same_extraction
from dpmk.storage.features.from_arrays import as_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.index import KIND, Catalogue, Recipe
from dpmk.storage.publishing.publication import Publication, check_place, publishing

log = logging.getLogger(__name__)

_MOST_UNMEASURED = 0.1  # of the sets, that may come or go before the recall is measured again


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
    progress: ProgressLike = True,
) -> Index:
    """Make an `Index` of some sets, on Dask. Run again, it resumes or updates `out`.

    Parameters
    ----------
    store
        A list of (m, d) arrays, a feature store, or its path.
    out
        Where to write. By default beside the store.
    kernel
        One of dpmk's kernels. A new index gets `AutoPMK()` by default.
    client
        A Dask client or `ClusterSettings`. By default the active client, or else this machine's
        cores.
    metric
        A learned `Metric` to search by, which brings its own kernel.
    n_bits
        The length of a set's hash code; 16,384 by default. With 0 the index is smaller, and is
        always scanned.
    append
        Add another store's sets to the index in `out`.
    overwrite
        Replace an earlier index.
    progress
        Whether to show progress bars, or a function to report to.
    """
    store, progress = as_store(store, out), as_progress(progress)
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
        layout = Layout.of(store, None if overwrite else _earlier(publication, options), append)
        is_given = bool(learned) or isinstance(options.kernel, Grids)
        recipe, layout = _settle(layout, options, is_given, local_threads(client))
        with connect(client) as cluster, cluster.requiring(can_write(publication.ticket.file)):
            hashes = _add_blobs(publication, layout, recipe, cluster, progress)
        earlier, places = layout.index, layout.earlier_places(hashes)
        catalogue = Catalogue(
            publication.preview(), recipe, _columns(layout, recipe, hashes, places)
        )
        n_added = int(np.count_nonzero(places < 0))
        n_removed = len(earlier or ()) + n_added - len(catalogue)
        facts = _complete(catalogue, layout, places, n_added + n_removed, progress)
        facts |= fitting_facts(earlier.published.header if earlier else None, is_given, store)
        catalogue.add_to(publication)
        extraction = _joined(
            earlier and len(layout.others) and earlier.extraction, store.extraction
        )
        extraction = extraction or (learned and learned.extraction)
        store.check_unchanged()
        publication.commit(**facts, extraction=extraction, origins=layout.origins(out))
        index = open_index(out)
    index.n_added, index.n_removed = n_added, n_removed
    return index


def _joined(before: Any, own: Any) -> Any:
    """The record of extraction, with the folders of all the stores, where plots look for images."""
    if not before or not own:
        return before or own
    return {**before, "sources": list(dict.fromkeys([*before["sources"], *own["sources"]]))}


def _earlier(publication: Publication, options: RecipeOptions) -> Catalogue | None:
    if not (published := publication.earlier):
        return None
    earlier = Catalogue.read(published)
    if difference := options.difference(earlier.recipe):
        raise StoreError(
            f"{published.root} holds an index with {difference}. Replace it with `overwrite=True`, "
            "or choose another `out`."
        )
    return earlier


def _settle(
    layout: Layout, options: RecipeOptions, is_given: bool, n_threads: int
) -> tuple[Recipe, Layout]:
    """An index of one store ends as a fresh one would with its grids, or gets new ones."""
    store, earlier = layout.store, layout.index
    if not earlier:
        return options.settle(store, n_threads), layout
    recipe, published = earlier.recipe, earlier.published
    if len(layout.others) or recipe.metric:
        check_same_extraction(store.extraction, earlier.extraction, store.location, published.root)
    elif not is_given and needs_new_grids(published, recipe.grids, store):
        options = RecipeOptions(recipe.grids.parameters, None, recipe.n_bits)
        return options.settle(store, n_threads), Layout.of(store, None, append=False)
    recipe.grids.check_sets(store)
    if recipe.probe and not len(layout.others):
        recipe = replace(recipe, probe=draw_probe(recipe.grids, store))
    return recipe, layout


def _add_blobs(
    publication: Publication, layout: Layout, recipe: Recipe, cluster: Cluster, progress: Progress
) -> np.ndarray:
    """List the blobs of all partitions, writing those that are new. Gives the store's hashes."""
    store, earlier, n_others = layout.store, layout.index, len(layout.others)
    partitions = layout.partitions(recipe.grids)
    work = Indexer.of(publication.root, recipe, earlier)
    hashes, blobs = in_order(map_partitions(cluster, store, partitions, work, "indexing", progress))
    starts = [layout.places[n_others + sets.start] for sets in partitions]
    by_start = dict(zip(starts, blobs, strict=True))
    tables = "signatures", *recipe.tables
    for number, (sets, _) in enumerate(earlier.signatures.partitions if earlier else ()):
        if earlier and sets.start in layout.others:
            for table in tables:
                earlier.published.check(f"{table}/{number}")  # no damage may pass into the new one
            own = {table: earlier.published.manifest[f"{table}/{number}"] for table in tables}
            by_start[layout.places[layout.others.searchsorted(sets.start)]] = own
    for table in tables:
        publication.add_blobs(table, (by_start[start][table] for start in sorted(by_start)))
    return hashes


def _columns(
    layout: Layout, recipe: Recipe, hashes: np.ndarray, places: np.ndarray
) -> dict[str, np.ndarray]:
    store = layout.store
    own = {"labels": store.labels, "groups": store.groups, "hashes": hashes}
    own["sizes"] = recipe.grids.capped_sizes(store.sizes)
    columns = {"ids": layout.ids(places), **{name: layout.joined(name, own[name]) for name in own}}
    return {name: column for name, column in columns.items() if column is not None}


def _complete(
    catalogue: Catalogue, layout: Layout, places: np.ndarray, n_changed: int, progress: Progress
) -> dict[str, Any]:
    """File a catalogue's codes and measure its recall. Gives the facts for its header."""
    recipe, earlier, known, measured = catalogue.recipe, layout.index, dict[str, Any](), None
    if earlier and "lists" in earlier.columns:
        lists = layout.joined("lists", np.append(earlier.columns["lists"], NO_LIST)[places])
        known = {"centres": earlier.columns["centres"], "lists": lists}
        n_changed += earlier.published.header.get("n_unmeasured", 0)
        if n_changed <= _MOST_UNMEASURED * len(catalogue):
            measured = Calibration.of(earlier)
    if recipe.n_bits and not find_spec("faiss") and (n_changed or not known):
        log.warning("Search will be exact. For hashing, install the 'hashing' extra and run again.")
        measured = None
    elif recipe.n_bits:
        catalogue.columns |= file_codes(catalogue.table("codes"), known)
        if not measured or catalogue.columns["centres"] is not known["centres"]:
            measured, n_changed = calibrate(catalogue, cpu_count(), progress), 0
    return {
        "n_unmeasured": n_changed if measured else 0,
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
