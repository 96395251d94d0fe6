"""A Gram job as the user asked for it, and all that is settled before a worker is needed."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dpmk.cluster.gram import tiling
from dpmk.errors import DamagedError, StoreError
from dpmk.exact.reranking import MEASURES
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kinds import parameters_from
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.signing.partitions import partition
from dpmk.storage.features.originals import Originals
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.entries import grids_entry, read_grids
from dpmk.storage.publishing.publication import check_place
from dpmk.storage.publishing.published import Published
from dpmk.storage.results.journal import RESULT_KINDS, Journal, Plan
from dpmk.storage.results.result import Result


@dataclass(frozen=True)
class Job:
    store: FeatureStore
    out: Location
    kernel: KernelParameters | Grids
    against: Result | None
    top_k: int | None
    tile_size: int | None
    overwrite: bool
    rerank: str | None = None
    candidates: int | None = None
    columns: Originals | None = None  # the raw features of `against`, for reranking

    @property
    def name(self) -> str:
        """The same for runs that would do the same work."""
        kernel = self.kernel.digest if isinstance(self.kernel, Grids) else self.kernel.record()
        against = self.against and self.against.plan.sets
        wanted = (
            self.top_k,
            self.overwrite,
            *([self.rerank, self.candidates] if self.rerank else []),
        )
        return digest_of([str(self.store.location), kernel, against, *wanted])

    @cached_property
    def published(self) -> Published | None:
        inputs = [source.location for source in (self.store, self.against) if source]
        return check_place(
            self.out, *RESULT_KINDS, overwrite=self.overwrite, update=True, inputs=inputs
        )

    @cached_property
    def journal(self) -> Journal:
        return Journal.of(self.out, None if self.overwrite else self.published)

    @cached_property
    def earlier(self) -> Plan | None:
        """The plan that this job continues."""
        if self.overwrite or not self.published or not (plan := self.journal.latest_plan()):
            return None
        self._check_continues(plan)
        return plan

    @cached_property
    def grids(self) -> Grids:
        grids = self.kernel
        if self.earlier:
            with suppress(DamagedError):
                grids = read_grids(self.out, grids_entry(self.earlier.grids))
                if self.store.dimension != grids.dimension and not self.against:
                    raise self.conflict("the features' dimension has changed")
        grids = fit_grids(grids, self.store)
        if self.earlier and grids.digest != self.earlier.grids:
            raise self.conflict("its grids are damaged, and cannot be chosen again")
        return grids

    @cached_property
    def plan(self) -> Plan:
        """All of the plan but `sets`, for which the store must be read."""
        n_rows, n_columns, earlier = len(self.store), len(self.against or self.store), self.earlier
        chunk = tiling.choose_chunk(self.store.sizes, self.grids, self.tile_size)
        if earlier:
            chunk = earlier.chunk
        elif self.against and not self.tile_size:  # the columns' sets must fit in a tile too
            chunk = min(chunk, self.against.plan.chunk)
        tiling.check_chunk_count(max(n_rows, n_columns), chunk)
        if earlier and earlier.n_rows == n_rows:
            return earlier
        return Plan(
            number=earlier.number + 1 if earlier else 0,
            parameters=self.grids.parameters.record(),
            grids=self.grids.digest,
            sets="",
            against=self.against.plan.sets if self.against else None,
            n_rows=n_rows,
            n_columns=n_columns,
            chunk=chunk,
            top_k=self.top_k,
            rerank=self.rerank,
            candidates=self.candidates
            or (earlier.candidates if earlier else self._usual_candidates),
        )

    @cached_property
    def partitions(self) -> list[range]:
        return partition(self.store.sizes, self.grids, self.plan.chunk)

    @property
    def _usual_candidates(self) -> int | None:
        if not self.rerank or not self.top_k:
            return None
        usual_size = float(np.median((self.columns or self.store).sizes))
        return MEASURES[self.rerank].n_candidates(self.top_k, usual_size)

    def _check_continues(self, earlier: Plan) -> None:
        """Refuse to mix this job with an earlier one that differs in more than appended sets."""
        if (self.against.plan.sets if self.against else None) != earlier.against:
            raise self.conflict("the sets to compare against have changed")
        wanted = self.kernel.parameters if isinstance(self.kernel, Grids) else self.kernel
        now, before = (
            _settings(wanted, self),
            _settings(parameters_from(earlier.parameters), earlier),
        )
        now["candidates"] = self.candidates or earlier.candidates
        if changes := [
            f"`{name}` was {_shown(before[name])} and is now {_shown(now[name])}"
            for name in now
            if now[name] != before.get(name, now[name])
        ]:
            raise self.conflict("; ".join(changes))
        if isinstance(self.kernel, Grids) and self.kernel.digest != earlier.grids:
            raise self.conflict("the grids have changed")
        if (n_sets := len(self.store)) < earlier.n_rows:
            raise self.conflict(f"the store had {earlier.n_rows} sets and now has {n_sets}")

    def conflict(self, change: str) -> StoreError:
        return StoreError(
            f"{self.out} holds another job: {change}. Replace it with `overwrite=True`, or choose "
            "another `out`."
        )


def _settings(parameters: KernelParameters, job: Job | Plan) -> dict[str, Any]:
    ranking = {name: getattr(job, name) for name in ("top_k", "rerank", "candidates")}
    return {"kernel": parameters.kind, **asdict(parameters), **ranking}


def _shown(value: Any) -> Any:
    return "unset" if value is None else value
