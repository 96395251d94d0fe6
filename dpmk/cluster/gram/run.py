"""One run of a Gram job: signatures, a claim on the plan, tiles, and the commit."""

import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dpmk.cluster import preflight
from dpmk.cluster.connect import ClientLike, Cluster, connect
from dpmk.cluster.gram.changes import Changes
from dpmk.cluster.gram.forecast import Forecast
from dpmk.cluster.gram.job import Job
from dpmk.cluster.gram.outputs import MatrixOutput, NeighboursOutput, Output
from dpmk.cluster.gram.reranking import Reranker
from dpmk.cluster.gram.tasks import Side, Signed, Workspace, sign_piece
from dpmk.cluster.gram.tiling import USABLE_MEMORY, Tiling, choose_tiling
from dpmk.cluster.gram.updating import Update
from dpmk.cluster.known import KnownSets
from dpmk.cluster.partitions import in_order, map_partitions
from dpmk.cluster.window import broadcast, run_tasks
from dpmk.columns import COLUMNS
from dpmk.errors import DamagedError, StoreError
from dpmk.exact.reranking import MEASURES
from dpmk.progress import Progress
from dpmk.storage.features.originals import Originals
from dpmk.storage.files.arrays import METADATA, digest_of
from dpmk.storage.files.location import remove_all
from dpmk.storage.publishing.publication import Publication, publishing
from dpmk.storage.results.gram import open_result
from dpmk.storage.results.journal import RESULT_KINDS, Journal, Plan
from dpmk.storage.results.neighbours import NEIGHBOURS
from dpmk.storage.results.result import Result, RunReport
from dpmk.storage.signatures import SignatureStore, bytes_per_set, partitions_of
from dpmk.threads import one_blas_thread

_MOST_ROUNDS = 3


def run_job(job: Job, client: ClientLike, progress: Progress) -> Result:
    started, forecast = time.perf_counter(), Forecast(job)
    forecast.check_disk_and_client()  # before any wait for workers
    with connect(client) as cluster:
        forecast.check_workers(cluster)
        options: dict[str, Any] = {"overwrite": job.overwrite, "update": True, "job": job.name}
        with publishing(job.out, job.plan.kind, *RESULT_KINDS, **options) as publication:
            checks = [preflight.can_write(publication.ticket.file)]
            if job.against:
                checks.append(preflight.can_see(job.against.location / METADATA))
            if not job.overwrite and _has_moved_on(job, publication):
                job = replace(job)  # to look again, as another run was at work meanwhile
            with cluster.requiring(*checks):
                report = _Run(job, publication, cluster, progress).finish(started)
            result = open_result(job.out)  # before another writer's turn
    result.report = report
    return result


def _has_moved_on(job: Job, publication: Publication) -> bool:
    if not job.published:
        return bool(publication.earlier or (job.out / "plans").exists())
    is_same = publication.header == job.published.header
    return not is_same or job.journal.latest_plan() != job.latest


@dataclass
class _Run:
    job: Job
    publication: Publication
    cluster: Cluster
    progress: Progress
    n_tiles: int = 0
    n_pairs: int = 0

    def finish(self, started: float) -> RunReport:
        job, signing_started = self.job, time.perf_counter()
        hashes, signed = self._sign()
        workspace, changes = self._claim(hashes, signed), Changes.of(job, hashes)

        tiles_started = time.perf_counter()
        output = self._match(workspace, changes)
        output.add_to(self.publication)
        tiles_ended = time.perf_counter()
        if isinstance(output, NeighboursOutput) and workspace.plan.rerank:
            self._rerank(workspace, hashes, output.positions, changes)
        reranking = time.perf_counter() - tiles_ended

        self._commit(workspace.plan, hashes, signed)
        finished = time.perf_counter()
        n_kept = np.count_nonzero(changes.rows >= 0) if changes else 0
        return RunReport(
            tiles_computed=self.n_tiles,
            tiles_reused=max(self._tiling(workspace).n_tiles - self.n_tiles, 0),
            signatures_computed=sum(part.n_signed for part in signed),
            seconds={
                "signatures": tiles_started - signing_started,
                "tiles": finished - tiles_started - reranking,
                **({"reranking": reranking} if workspace.plan.rerank else {}),
                "total": finished - started,
            },
            pairs_matched=self.n_pairs,
            sets_added=int(len(hashes) - n_kept),
            sets_removed=int(len(changes.old) - n_kept) if changes else 0,
            refitted=job.is_refitted,
        )

    def _sign(self) -> tuple[np.ndarray, list[Signed]]:
        job, known = self.job, None
        if old := job.finished:
            known = KnownSets(job.out, old.hashes, SignatureStore(old.published).partitions)
        work = partial(sign_piece, job.out, job.grids, known)
        return in_order(
            map_partitions(
                self.cluster, job.store, job.partitions, work, "signatures", self.progress
            )
        )

    def _claim(self, hashes: np.ndarray, signed: list[Signed]) -> Workspace:
        job, publication, journal = self.job, self.publication, self.job.journal
        plan = replace(job.plan, sets=digest_of(job.grids.digest, hashes))
        publication.ticket.check()
        if not job.only_extends(hashes):  # a new version resumes only where its very plan was begun
            plan, begun = replace(plan, number=0), None
            if job.earlier:
                Forecast(job).check_room_for_another_version()
            publication.use_draft(plan.digest)
            journal = Journal(publication.draft)
            with suppress(DamagedError):
                begun = journal.latest_plan()
            if begun != plan:
                journal.clear()
            if publication.is_first:
                publication.note(**job.facts())
        publication.write_grids(job.grids)
        journal.claim(plan)
        partitions = partitions_of(part.signatures for part in signed)
        rows = Side(job.out, partitions, job.grids.capped_sizes(job.store.sizes))
        return Workspace(job.grids, plan, journal, rows, self._other_columns() or rows)

    def _other_columns(self) -> Side | None:
        job = self.job
        if not job.against:
            return None
        store = job.against.signatures()
        sizes = bytes_per_set(store.partitions).astype(np.int64) // job.grids.n_segments
        sizes = job.grids.capped_sizes(job.columns.sizes) if job.columns else sizes
        return Side(job.against.location, store.partitions, sizes, store)

    def _match(self, workspace: Workspace, changes: Changes | None) -> Output:
        """A result that only grows does so in place. Any other takes what it can from the old."""
        is_in_place, update = workspace.journal.finished is not None, None
        is_sound = not self.job.journal.notes("damaged")
        if changes and not is_in_place and is_sound and changes.can_be_patched:
            update = Update(workspace, changes, self.cluster, self._fill)
        if not workspace.plan.top_k:
            workspace.sources = update.sources() if update else None
            self._fill(matrix := MatrixOutput(workspace))
            return matrix
        survivors = changes.survivors if changes and (is_in_place or update) else None
        output = NeighboursOutput(workspace, survivors)
        (update.mend if update else self._fill)(output)
        return output

    def _tiling(self, workspace: Workspace) -> Tiling:
        column_bytes = bytes_per_set(workspace.columns.partitions)
        return choose_tiling(workspace.plan, column_bytes, self.job.tile_size, self.cluster)

    def _fill(self, output: Output) -> None:
        """Compute its tiles. It goes round again if chunks were lost or spoiled meanwhile."""
        workspace, tiling = output.workspace, self._tiling(output.workspace)
        journal, shared = workspace.journal, broadcast(self.cluster, workspace)
        stage = "copying" if workspace.sources else "tiles"
        output.resume(self.cluster, shared, self.progress)
        for _ in range(_MOST_ROUNDS):
            damaged, chains = journal.notes("damaged"), tiling.pending(output.done())
            if not chains:
                return
            n_done = tiling.n_tiles - sum(map(len, chains))
            self.progress(stage, n_done, tiling.n_tiles)
            tiles = run_tasks(self.cluster, output.task, shared, *chains, prepare=output.prepare)
            for tile, result in tiles:
                output.accept(tile, result)
                self.progress(stage, n_done := n_done + 1, tiling.n_tiles)
                if not workspace.sources:
                    self.n_tiles += 1
                    self.n_pairs += tiling.n_pairs(tile)
            remove_all([journal.note("damaged", subject) for subject in damaged])
        raise StoreError(f"Chunks keep disappearing from {journal.root}. Check its storage.")

    def _rerank(
        self,
        workspace: Workspace,
        hashes: np.ndarray,
        candidates: np.ndarray,
        changes: Changes | None,
    ) -> None:
        job, cluster, publication, plan = self.job, self.cluster, self.publication, workspace.plan
        rows = Originals([job.store], np.arange(len(hashes)), hashes)
        columns = job.columns or rows
        columns.memory = cluster.memory_per_thread() * USABLE_MEMORY
        if plan.n_kept < plan.n_columns - plan.is_square:
            MEASURES[str(plan.rerank)].note_if_unsuited(
                columns.read(candidates[0, :1])[candidates[0, 0]]
            )
        reranker = Reranker(plan, workspace.journal, rows, columns)
        checks = [] if cluster.is_local else list(map(preflight.same_store, columns.stores))
        # A local cluster's threads fill the cores already.
        with cluster.requiring(*checks), one_blas_thread(cluster.is_local):
            ranked = reranker.run(candidates, changes, cluster, self.progress)
        for name, values in zip(NEIGHBOURS, ranked, strict=True):
            publication.write(name, values, ("row", "rank"))

    def _commit(self, plan: Plan, hashes: np.ndarray, signed: list[Signed]) -> None:
        store, against, publication = self.job.store, self.job.against, self.publication
        for name in COLUMNS:
            publication.write(name, getattr(store, name), ("row",))
            publication.write(f"column_{name}", getattr(against, name, None), ("column",))
        publication.write("sets/hashes", hashes)
        publication.write("sets/column_hashes", against.hashes if against else None)
        publication.write("sets/fingerprints", np.vstack([part.fingerprints for part in signed]))
        publication.add_blobs("signatures", (part.signatures for part in signed))
        publication.add_blobs("means", (part.means for part in signed))
        before = publication.header
        is_continued = self.job.only_extends(hashes) or before.get("plan") == plan.record()
        store.check_unchanged()
        publication.commit(
            kind=plan.kind,
            finished=plan.number,
            lineage=(is_continued and before.get("lineage")) or uuid.uuid4().hex,
            plan=plan.record(),
            **self.job.facts(),
        )
