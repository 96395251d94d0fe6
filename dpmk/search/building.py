"""Building an index on Dask, and adding sets to one."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

import numpy as np
from joblib import cpu_count

from dpmk.cluster import preflight
from dpmk.cluster.connect import ClientLike, Cluster, connect
from dpmk.cluster.window import broadcast, run_tasks
from dpmk.errors import InputError, StoreError
from dpmk.progress import Progress, silent
from dpmk.pyramid.fitting import request_of
from dpmk.pyramid.signatures import check_sets, partition
from dpmk.search.appending import already_holds, joined_columns
from dpmk.search.calibration import calibrate
from dpmk.search.hamming import file_codes
from dpmk.search.index import Index
from dpmk.search.metric import Metric, open_metric
from dpmk.search.recipe import Wishes
from dpmk.search.tasks import Workspace, hash_part, index_part
from dpmk.storage import index as stored
from dpmk.storage.arrays import check_output, require_header
from dpmk.storage.claim import sole_writer
from dpmk.storage.extraction import check_same_extraction
from dpmk.storage.features import FeatureStore, open_store
from dpmk.storage.index import Catalogue, Recipe
from dpmk.storage.location import Location, PathLike

log = logging.getLogger(__name__)

_PER_SET = ("hashes", "seen", "bytes", "sizes")
_FILING = ("centres", "lists")
_REPLACE = "Replace it with --overwrite, or choose another --out."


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
    `compute_gram`; a `metric` brings its own kernel. `n_bits` is the length of a set's code, 16384
    by default; 0 makes a smaller index, for exact search only.
    """
    store = open_store(store)
    out = Location.of(out or f"{store.location.address.removesuffix('.zarr')}.index.zarr")
    learned = None if metric is None else open_metric(metric)
    wishes = Wishes(None if kernel is None else request_of(kernel), learned, n_bits)
    _check_request(store, out, learned, append and overwrite)
    is_new = not check_output(out, [stored.KIND], stored.FOLDERS if overwrite else None)
    with sole_writer(out):
        earlier = None if is_new or overwrite else _earlier_index(out, store, wishes)
        recipe = earlier.recipe if earlier else wishes.settle(store)
        stored.start_index(out)
        try:
            with connect(client) as cluster:
                catalogue = _Build(store, out, recipe, cluster, progress).run(earlier, append)
        except InputError:
            if is_new:
                out.remove()
            raise
        n_added = len(catalogue) - len(earlier or ())
        _describe(catalogue, store, earlier, n_added, progress)
        stored.commit(catalogue)
    index = Index(catalogue, None, None)
    index.n_added = n_added
    return index


def _check_request(store: FeatureStore, out: Location, metric: Metric | None, both: bool) -> None:
    if both:
        raise InputError("Give --append or --overwrite, not both.")
    for source in (store.location, *([metric.location] if metric else [])):
        if f"{out}/".startswith(f"{source}/"):
            raise InputError(f"The index would lie in its input, {source}. Choose another.")
    if metric:
        check_same_extraction(store.extraction, metric.extraction, store.location, metric.location)


def _earlier_index(out: Location, store: FeatureStore, wishes: Wishes) -> Catalogue | None:
    if not require_header(out, stored.KIND).get("version"):
        return None
    earlier = stored.read_catalogue(out)
    if difference := wishes.difference(earlier.recipe):
        raise StoreError(f"{out} holds an index with {difference}. {_REPLACE}")
    check_same_extraction(store.extraction, earlier.facts["extraction"], store.location, out)
    check_sets(store, earlier.recipe.grids)
    return earlier


class _Build:
    def __init__(
        self,
        store: FeatureStore,
        out: Location,
        recipe: Recipe,
        cluster: Cluster,
        progress: Progress,
    ) -> None:
        self.store, self.out, self.recipe = store, out, recipe
        self.cluster, self.progress = cluster, progress
        self._workspace = broadcast(cluster, Workspace(recipe, store.location, store.sizes, out))

    def run(self, earlier: Catalogue | None, append: bool) -> Catalogue:
        with ExitStack() as checks:
            if not self.cluster.is_local:
                checks.enter_context(self.cluster.requiring(preflight.same_store(self.store)))
                checks.enter_context(preflight.sharing_output(self.cluster, self.out / "versions"))
            held = already_holds(earlier, self.store, self._hash_first, append) if earlier else []
            columns = joined_columns(earlier, self.store, held)
            parts = self._each_part(index_part, "indexing", range(len(held), len(self.store)))
        tables = [earlier.columns, *parts] if earlier else parts
        columns |= {name: np.concatenate([table[name] for table in tables]) for name in _PER_SET}
        edges = earlier.edges if earlier else np.zeros(1, np.int64)
        added = np.cumsum([len(part["hashes"]) for part in parts], dtype=np.int64)
        return Catalogue(self.out, self.recipe, np.append(edges, edges[-1] + added), columns, {})

    def _hash_first(self, n_sets: int) -> np.ndarray:
        return np.concatenate(self._each_part(hash_part, "checking", range(n_sets)))

    def _each_part(self, task: Callable, stage: str, sets: range) -> list[Any]:
        parts = [
            range(sets.start + part.start, sets.start + part.stop)
            for part in partition(self.store.sizes[sets.start : sets.stop], self.recipe.grids)
        ]
        results, n_done = {}, 0
        self.progress(stage, 0, len(sets))
        for part, results[part] in run_tasks(self.cluster, task, self._workspace, parts):
            n_done += len(part)
            self.progress(stage, n_done, len(sets))
        return [results[part] for part in parts]


def _describe(
    catalogue: Catalogue,
    store: FeatureStore,
    earlier: Catalogue | None,
    n_added: int,
    progress: Progress,
) -> None:
    """Complete a catalogue: file its codes, measure its recall, and note what `dpmk info` shows."""
    recipe, columns = catalogue.recipe, catalogue.columns
    metric = Metric(recipe.metric, catalogue.root) if recipe.metric else None
    if metric:
        columns["seen"] |= metric.has_seen(columns["hashes"], columns["ids"], columns.get("groups"))
    known = {n: v for n, v in earlier.columns.items() if n in _FILING} if earlier else {}
    facts: dict[str, Any] = {"calibration": None, "candidates": None, "recall": None}
    if earlier and known and not n_added:
        columns |= known
        facts = {name: earlier.facts[name] for name in facts}
    elif recipe.n_bits and not find_spec("faiss"):
        log.warning("Search will be exact. For hashing, install the 'hashing' extra and run again.")
    elif recipe.n_bits:
        columns |= file_codes(catalogue.read(catalogue.parts, "codes", np.uint8), known)
        if measured := calibrate(catalogue, metric, cpu_count(), progress):
            count = measured.default_candidates()
            facts = dict(
                zip(facts, (asdict(measured), count, measured.recall_at(count)), strict=True)
            )
    extraction = earlier and earlier.facts["extraction"]
    catalogue.facts = {
        "n_sets": len(catalogue),
        "kernel": recipe.grids.parameters.kind,
        "dimension": recipe.grids.dimension,
        "has_metric": metric is not None,
        "n_bits": recipe.n_bits,
        **facts,
        "extraction": extraction or store.extraction or (metric and metric.extraction),
    }
