"""One run of a Gram job on one output: signatures, a claim on the plan, tiles, and the commit."""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from distributed import Future

from dpmk.cluster import planning, preflight
from dpmk.cluster.connect import Cluster
from dpmk.cluster.forecast import reference_bytes
from dpmk.cluster.layout import NO_HASHES, Layout
from dpmk.cluster.outputs import Output, open_output
from dpmk.cluster.tasks import Batch, Signed, Tile, Workspace, hash_batch, sign_batch
from dpmk.cluster.window import broadcast, run_chains, run_tasks
from dpmk.errors import DamagedError, DpmkError, InputError, StoreError
from dpmk.progress import Progress
from dpmk.storage.arrays import METADATA
from dpmk.storage.chunks import GramChunks
from dpmk.storage.columns import COLUMNS, write_columns
from dpmk.storage.journal import Part, Plan, fingerprint
from dpmk.storage.result import RunReport, column_checksum

_FEATURES_PER_TASK = 2**16
_MOST_ROUNDS = 3


class Job:
    def __init__(self, layout: Layout, cluster: Cluster, progress: Progress) -> None:
        self.layout, self.cluster, self.progress = layout, cluster, progress
        self.request, self.journal, self.earlier = layout.request, layout.journal, layout.earlier
        self.grids, self.partitions = layout.grids, layout.partitions

    def fresh_plan(self) -> Plan:
        """The plan of a first run, found without writing anything."""
        with self._requiring_inputs():
            signed = self._each_partition(hash_batch, "checking", NO_HASHES)
        return self.layout.plan(_hashes_of(signed))

    def run(self, started: float) -> RunReport:
        root = self.journal.root
        existed, is_new = root.exists(), not (root / METADATA).exists()
        try:
            with self._requiring_inputs():
                self.journal.start(self.request.kind)
                with preflight.sharing_output(self.cluster, root / "progress"):
                    return self._run_stages(started)
        except DpmkError as error:
            with suppress(DpmkError):  # the first error is the one to report
                if is_new and (isinstance(error, InputError) or not self.journal.signed()):
                    self.journal.abandon(keep_folder=existed)
            raise

    def _requiring_inputs(self) -> ExitStack:
        stack, against = ExitStack(), self.request.against
        if not self.cluster.is_local:  # the check on the store reads from it
            checks = [preflight.same_store(self.request.store)]
            if against:
                checks.append(preflight.can_see(against.location / f"sets/{against.plan.sets}"))
            stack.enter_context(self.cluster.requiring(*checks))
        return stack

    def _run_stages(self, started: float) -> RunReport:
        signing_started = time.perf_counter()
        signed = self._each_partition(sign_batch, "signatures", self._known_hashes())
        hashes = _hashes_of(signed)
        plan = self._plan_for(hashes)
        parts = [
            Part(sets, fingerprint(plan.grids, result.hashes))
            for sets, result in zip(self.partitions, signed, strict=True)
        ]
        self.journal.claim(plan, self.grids, hashes, parts)
        if not plan.top_k and not (self.journal.root / "gram" / METADATA).exists():
            GramChunks(self.journal, plan).write_metadata()

        tiles_started = time.perf_counter()
        output = open_output(self.journal, plan)
        tiling = self._tiling(plan, signed)
        n_computed = self._compute_tiles(output, tiling, parts)
        self._commit(plan, output, parts)
        finished = time.perf_counter()
        return RunReport(
            tiles_computed=n_computed,
            tiles_reused=max(tiling.n_tiles - n_computed, 0),
            signatures_computed=sum(len(result.hashes) for result in signed if result.is_new),
            seconds={
                "signatures": tiles_started - signing_started,
                "tiles": finished - tiles_started,
                "total": finished - started,
            },
        )

    @cached_property
    def _workspace(self) -> Future:
        store, against = self.request.store, self.request.against
        reference = against.journal if against else None
        damaged = frozenset(self.journal.notes("damaged"))
        workspace = Workspace(
            self.grids, store.location, store.sizes, self.journal, reference, damaged
        )
        return broadcast(self.cluster, workspace)

    def _known_hashes(self) -> np.ndarray:
        with suppress(DamagedError):  # then only the plan's fingerprint can tell of a change
            return self.journal.hashes(self.earlier) if self.earlier else NO_HASHES
        return NO_HASHES

    def _each_partition(
        self, task: Callable[[Workspace, Batch], list[Signed]], stage: str, known: np.ndarray
    ) -> list[Signed]:
        found: dict[range, Signed] = {}
        n_done, store = 0, self.request.store
        self.progress(stage, 0, len(store))
        for batch, results in run_tasks(self.cluster, task, self._workspace, self._batches(known)):
            for sets, result in zip(batch.partitions, results, strict=False):
                before = known[sets.start : sets.stop]
                if len(changed := np.flatnonzero(result.hashes[: len(before)] != before)):
                    name = store.name(sets.start + int(changed[0]))
                    raise self.request.conflict(f"the features of {name} have changed")
                found[sets] = result
                n_done += len(sets)
            self.progress(stage, n_done, len(store))
        return [found[sets] for sets in self.partitions]

    def _batches(self, known: np.ndarray) -> Iterator[Batch]:
        """Small partitions share a task, as a task costs Dask a few milliseconds."""
        sizes, n_features = self.request.store.sizes, 0
        group: list[range] = []
        for sets in self.partitions:
            group.append(sets)
            n_features += sizes[sets.start : sets.stop].sum() + _FEATURES_PER_TASK // 16
            if n_features >= _FEATURES_PER_TASK or sets.stop == len(sizes):
                yield Batch(group, known[group[0].start : sets.stop])
                group, n_features = [], 0

    def _plan_for(self, hashes: np.ndarray) -> Plan:
        plan, earlier = self.layout.plan(hashes), self.earlier
        if earlier is None:
            return plan
        if fingerprint(plan.grids, hashes[: earlier.n_rows]) != earlier.sets:
            raise self.request.conflict("the features have changed")
        return replace(plan, number=earlier.number + (plan.n_rows > earlier.n_rows))

    def _tiling(self, plan: Plan, signed: list[Signed]) -> planning.Tiling:
        if against := self.request.against:
            column_bytes = reference_bytes(against.journal, against.plan)
        else:
            column_bytes = planning.bytes_per_set(self.partitions, [s.n_bytes for s in signed])
        return planning.choose_tiling(plan, column_bytes, self.request.tile_size, self.cluster)

    def _compute_tiles(self, output: Output, tiling: planning.Tiling, parts: list[Part]) -> int:
        """Goes round again if chunks were lost or spoiled meanwhile. Gives the tiles computed."""
        against = self.request.against
        column_parts = against.journal.parts(against.plan) if against else parts

        def tiles_of(chain: list[tuple[range, range]]) -> Iterator[Tile]:
            for rows, columns in chain:
                holding = _overlapping(parts, rows), _overlapping(column_parts, columns)
                yield Tile(tiling.plan, rows, columns, *holding)

        n_computed = 0
        for _ in range(_MOST_ROUNDS):
            damaged = self.journal.notes("damaged")
            chains = tiling.pending(output.done())
            n_done = tiling.n_tiles - sum(map(len, chains))
            if chains:
                self.progress("tiles", n_done, tiling.n_tiles)
            for tile, result in run_chains(
                self.cluster, output.task, self._workspace, map(tiles_of, chains), output.prepare
            ):
                output.accept(tile, result)
                n_done, n_computed = n_done + 1, n_computed + 1
                self.progress("tiles", n_done, tiling.n_tiles)
            self.journal.remove_notes("damaged", damaged)
            if not chains:
                return n_computed
        raise StoreError(f"Chunks keep disappearing from {self.journal.root}. Check its storage.")

    def _commit(self, plan: Plan, output: Output, parts: list[Part]) -> None:
        store, against, root = self.request.store, self.request.against, self.journal.root
        self.journal.check_current(plan)
        of_rows = {name: getattr(store, name) for name in COLUMNS}
        of_columns = {f"column_{name}": getattr(against, name) for name in COLUMNS if against}
        write_columns(root, of_rows)
        write_columns(root, of_columns, "column")
        written = {name: v for name, v in (of_rows | of_columns).items() if v is not None}
        self.journal.finish(
            plan,
            parts,
            store=str(store.location),
            against=against and str(against.location),
            extraction=store.extraction,
            columns=list(written),
            column_checksums={name: column_checksum(values) for name, values in written.items()},
            **output.close(),
        )


def _hashes_of(signed: list[Signed]) -> np.ndarray:
    return np.concatenate([result.hashes for result in signed])


def _overlapping(parts: list[Part], sets: range) -> tuple[Part, ...]:
    first = bisect_right(parts, sets.start, key=lambda part: part.sets.stop)
    return tuple(parts[first : bisect_left(parts, sets.stop, key=lambda part: part.sets.start)])
