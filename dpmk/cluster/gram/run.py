"""One run of a Gram job: signatures, a claim on the plan, tiles, and the commit."""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dpmk.cluster import preflight
from dpmk.cluster.connect import ClientLike, Cluster, connect
from dpmk.cluster.gram.forecast import Forecast
from dpmk.cluster.gram.job import Job
from dpmk.cluster.gram.outputs import MatrixOutput, NeighboursOutput, Output
from dpmk.cluster.gram.reranking import Reranker
from dpmk.cluster.gram.tasks import Signed, Workspace, sign_piece
from dpmk.cluster.gram.tiling import USABLE_MEMORY, Tiling, choose_tiling
from dpmk.cluster.partitions import in_order, map_partitions
from dpmk.cluster.window import broadcast, run_tasks
from dpmk.columns import COLUMNS
from dpmk.errors import DamagedError, StoreError
from dpmk.exact.reranking import MEASURES
from dpmk.progress import Progress
from dpmk.storage.features.originals import Originals, origin_of
from dpmk.storage.files.arrays import METADATA, digest_of
from dpmk.storage.files.location import remove_all
from dpmk.storage.publishing.publication import Publication, publishing
from dpmk.storage.results.gram import open_result
from dpmk.storage.results.journal import RESULT_KINDS, Journal, Plan
from dpmk.storage.results.neighbours import NEIGHBOURS
from dpmk.storage.results.result import Result, RunReport
from dpmk.storage.signatures import bytes_per_set, partitions_of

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
            if not job.overwrite and (publication.earlier or (job.out / "plans").exists()):
                job = replace(job)  # to look again, as another run may have ended meanwhile
            with cluster.requiring(*checks):
                report = _Run(job, publication, cluster, progress).finish(started)
            result = open_result(job.out)  # before another writer's turn
    result.report = report
    return result


@dataclass
class _Run:
    job: Job
    publication: Publication
    cluster: Cluster
    progress: Progress

    def finish(self, started: float) -> RunReport:
        job, signing_started = self.job, time.perf_counter()
        hashes, signed = in_order(self._sign())
        partitions = partitions_of(part.signatures for part in signed)
        plan = replace(job.plan, sets=digest_of(job.grids.digest, hashes))
        journal = self._claim(plan, hashes)

        tiles_started = time.perf_counter()
        reference = job.against.signatures() if job.against else None
        workspace = Workspace(job.grids, plan, journal, job.out, partitions, reference)
        if plan.rerank:
            sides = job.store, job.columns or job.store
            workspace.sizes = tuple(job.grids.capped_sizes(side.sizes) for side in sides)
        output = (NeighboursOutput if plan.top_k else MatrixOutput)(workspace, self.publication)
        tiling = choose_tiling(plan, bytes_per_set(workspace.columns), job.tile_size, self.cluster)
        n_computed = self._compute_tiles(workspace, output, tiling)
        output.close()

        tiles_ended = time.perf_counter()
        if isinstance(output, NeighboursOutput) and plan.rerank:
            self._rerank(plan, journal, hashes, output.positions)
        reranking = time.perf_counter() - tiles_ended
        self._commit(plan, hashes, signed)

        finished = time.perf_counter()
        return RunReport(
            tiles_computed=n_computed,
            tiles_reused=max(tiling.n_tiles - n_computed, 0),
            signatures_computed=sum(part.signatures["sets"] for part in signed if part.is_new),
            seconds={
                "signatures": tiles_started - signing_started,
                "tiles": finished - tiles_started - reranking,
                **({"reranking": reranking} if plan.rerank else {}),
                "total": finished - started,
            },
        )

    def _sign(self) -> Iterator[tuple[range, np.ndarray, Signed]]:
        """Stops at the first set that is not as the finished result knew it."""
        job, known = self.job, np.empty(0, np.uint64)
        if job.earlier and self.publication.earlier:
            with suppress(DamagedError):  # then only the plan can tell of a change
                known = self.publication.earlier.read("sets/hashes")
        work = partial(sign_piece, job.out, job.grids)
        signing = map_partitions(
            self.cluster, job.store, job.partitions, work, "signatures", self.progress
        )
        for result in signing:
            sets, hashes, _ = result
            before = known[sets.start : sets.stop]
            for changed in np.flatnonzero(hashes[: len(before)] != before):
                name = job.store.name(sets.start + int(changed))
                raise job.conflict(f"the features of {name} have changed")
            yield result

    def _claim(self, plan: Plan, hashes: np.ndarray) -> Journal:
        job, publication, journal = self.job, self.publication, self.job.journal
        if job.earlier and digest_of(plan.grids, hashes[: job.earlier.n_rows]) != job.earlier.sets:
            raise job.conflict("the features have changed")
        publication.ticket.check()
        if job.overwrite:  # it resumes only where this very plan was begun
            publication.use_draft(plan.digest)
            journal, begun = Journal(publication.draft), None
            with suppress(DamagedError):
                begun = journal.latest_plan()
            if begun != plan:
                journal.clear()
        publication.write_grids(job.grids)
        journal.claim(plan)
        return journal

    def _compute_tiles(self, workspace: Workspace, output: Output, tiling: Tiling) -> int:
        """Goes round again if chunks were lost or spoiled meanwhile. Gives the tiles computed."""
        journal, shared, n_computed = workspace.journal, broadcast(self.cluster, workspace), 0
        output.resume(self.cluster, shared, self.progress)
        for _ in range(_MOST_ROUNDS):
            damaged, chains = journal.notes("damaged"), tiling.pending(output.done())
            if not chains:
                return n_computed
            n_done = tiling.n_tiles - sum(map(len, chains))
            self.progress("tiles", n_done, tiling.n_tiles)
            tiles = run_tasks(self.cluster, output.task, shared, *chains, prepare=output.prepare)
            for tile, result in tiles:
                output.accept(tile, result)
                n_done, n_computed = n_done + 1, n_computed + 1
                self.progress("tiles", n_done, tiling.n_tiles)
            remove_all([journal.note("damaged", subject) for subject in damaged])
        raise StoreError(f"Chunks keep disappearing from {journal.root}. Check its storage.")

    def _rerank(
        self, plan: Plan, journal: Journal, hashes: np.ndarray, candidates: np.ndarray
    ) -> None:
        job, cluster, publication = self.job, self.cluster, self.publication
        rows = Originals([job.store], np.arange(len(hashes)), hashes)
        columns = job.columns or rows
        columns.memory = cluster.memory_per_thread() * USABLE_MEMORY
        if plan.n_kept < plan.n_columns - plan.is_square:
            MEASURES[str(plan.rerank)].note_if_unsuited(
                columns.read(candidates[0, :1])[candidates[0, 0]]
            )
        reranker = Reranker(plan, journal, rows, columns)
        earlier = publication.earlier if journal.finished else None
        checks = [] if cluster.is_local else list(map(preflight.same_store, columns.stores))
        # A local cluster's threads fill the cores already.
        with cluster.requiring(*checks), threadpool_limits(1 if cluster.is_local else None):
            ranked = reranker.run(candidates, earlier, cluster, self.progress)
        for name, values in zip(NEIGHBOURS, ranked, strict=True):
            publication.write(name, values, ("row", "rank"))

    def _commit(self, plan: Plan, hashes: np.ndarray, signed: list[Signed]) -> None:
        store, against, publication = self.job.store, self.job.against, self.publication
        for name in COLUMNS:
            publication.write(name, getattr(store, name), ("row",))
            publication.write(f"column_{name}", getattr(against, name, None), ("column",))
        publication.write("sets/hashes", hashes)
        publication.write("sets/fingerprints", np.vstack([part.fingerprints for part in signed]))
        publication.add_blobs("signatures", (part.signatures for part in signed))
        publication.add_blobs("means", (part.means for part in signed))
        before = publication.header
        is_continued = self.job.earlier or before.get("plan") == plan.record()
        store.check_unchanged()
        publication.commit(
            kind=plan.kind,
            finished=plan.number,
            lineage=(is_continued and before.get("lineage")) or uuid.uuid4().hex,
            plan=plan.record(),
            store=str(store.location),
            origins=[origin_of(store, range(len(store)))],
            against=against and str(against.location),
            extraction=store.extraction,
        )
