"""A Gram job as the user asked for it, and all that is settled before a worker is needed."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from dpmk.cluster.gram import tiling
from dpmk.cluster.refitting import fitting_facts, needs_new_grids
from dpmk.errors import DamagedError, StoreError
from dpmk.exact.reranking import MEASURES
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kinds import parameters_from
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.signing.partitions import partition
from dpmk.storage.features.originals import Originals
from dpmk.storage.features.origins import (
    find_anywhere,
    find_beside,
    has_most_of,
    hash_all,
    is_as_it_was,
    origin_of,
    origins_of,
)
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
    n_threads: int = 1  # for choosing the grids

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
        """The plan that this job builds on. It has the same grids."""
        return self.latest if self._kept_grids else None

    @cached_property
    def grids(self) -> Grids:
        return fit_grids(self._kept_grids or self.kernel, self.store, n_threads=self.n_threads)

    @property
    def is_refitted(self) -> bool:
        return bool(self.latest and not self.earlier)

    @cached_property
    def finished(self) -> Result | None:
        """The last whole version, if its values can serve."""
        with suppress(DamagedError):
            if self.earlier and self.published and self.journal.finished:
                return Result(self.published)
        return None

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
        return Plan(
            number=earlier.number + (earlier.n_rows != n_rows) if earlier else 0,
            parameters=earlier.parameters if earlier else self.grids.parameters.record(),
            grids=self.grids.digest,
            sets="",
            against=self.against.plan.sets if self.against else None,
            n_rows=n_rows,
            n_columns=n_columns,
            chunk=chunk,
            top_k=self.top_k,
            rerank=self.rerank,
            candidates=self.candidates
            or (self.latest.candidates if self.latest else self._usual_candidates),
        )

    @property
    def may_have_changed(self) -> bool:
        """In more than appended rows."""
        if not self.earlier or not self.published:
            return False
        is_same = any(is_as_it_was(self.store, origin) for origin in origins_of(self.published))
        return not is_same or self.earlier.against != self.plan.against

    def only_extends(self, hashes: np.ndarray) -> bool:
        """Whether the store has at most gained sets at its end, so the result can grow in place."""
        earlier = self.earlier
        return bool(earlier and earlier.against == self.plan.against and _starts(earlier, hashes))

    def facts(self) -> dict[str, Any]:
        """What the header says of the inputs."""
        before = self.published.header if self.earlier and self.published else None
        return {
            "store": str(self.store.location),
            "origins": [origin_of(self.store, self.out, range(len(self.store)))],
            "against": self.against and str(self.against.location),
            "extraction": self.store.extraction,
            **fitting_facts(before, isinstance(self.kernel, Grids), self.store),
        }

    @cached_property
    def partitions(self) -> list[range]:
        return partition(self.store.sizes, self.grids, self.plan.chunk)

    @property
    def _usual_candidates(self) -> int | None:
        if not self.rerank or not self.top_k:
            return None
        usual_size = float(np.median((self.columns or self.store).sizes))
        return MEASURES[self.rerank].n_candidates(self.top_k, usual_size)

    @cached_property
    def latest(self) -> Plan | None:
        """The plan that is there, which must be this job's for other versions of its inputs."""
        if self.overwrite or not self.published or not (plan := self.journal.latest_plan()):
            return None
        self._check_against(self.published, plan)
        self._check_settings(plan)
        self._check_store(self.published, plan)
        return plan

    @cached_property
    def _kept_grids(self) -> Grids | None:
        if not (latest := self.latest) or not self.published:
            return None
        if isinstance(self.kernel, Grids):
            return self.kernel if self.kernel.digest == latest.grids else None
        try:
            grids = read_grids(self.out, grids_entry(latest.grids))
        except DamagedError:
            grids = fit_grids(self.kernel, self.store, n_threads=self.n_threads)
            if grids.digest != latest.grids:
                raise self._conflict("its grids are damaged, and cannot be chosen again") from None
        return None if needs_new_grids(self.published, grids, self.store) else grids

    def _check_against(self, published: Published, earlier: Plan) -> None:
        if (self.against.plan.sets if self.against else None) == earlier.against:
            return
        if self.against and earlier.against and (recorded := published.header.get("against")):
            home = origins_of(published)[0].get("home")
            if find_beside(self.out, home, recorded) == self.against.location:
                return
        raise self._conflict("the sets to compare against have changed")

    def _check_store(self, published: Published, earlier: Plan) -> None:
        """A mistyped `out` must not cost another store its result."""
        origin = next(iter(origins_of(published)), None)
        place = origin and find_anywhere(self.out, origin.get("home"), origin["store"])
        if place == self.store.location or _starts(earlier, hash_all(self.store)):
            return
        if (
            place
            or not published.is_finished
            or not has_most_of(self.store, published.read("sets/hashes"))
        ):
            name = origin["store"] if origin else "other features"
            raise self._conflict(f"it was computed from {name}")

    def _check_settings(self, earlier: Plan) -> None:
        wanted = self.kernel.parameters if isinstance(self.kernel, Grids) else self.kernel
        if self.against:  # which decides the kernel, and may have got another
            wanted = parameters_from(earlier.parameters)
        if wanted.kind != (kind := earlier.parameters["kind"]):
            raise self._conflict(
                f"`kernel` was {kind} and is now {wanted.kind}. Go on with it by giving "
                f"`kernel={kind!r}`"
            )
        now = _settings(wanted, self)
        before = _settings(parameters_from(earlier.parameters), earlier)
        now["candidates"] = self.candidates or earlier.candidates
        if changes := [
            f"`{name}` was {_shown(before[name])} and is now {_shown(now[name])}"
            for name in now
            if now[name] != before.get(name, now[name])
        ]:
            raise self._conflict("; ".join(changes))
        is_given = isinstance(self.kernel, Grids) and not self.against
        if is_given and cast(Grids, self.kernel).digest != earlier.grids:
            raise self._conflict("the grids have changed")

    def _conflict(self, change: str) -> StoreError:
        return StoreError(
            f"{self.out} holds another job: {change}. Replace it with `overwrite=True`, or choose "
            "another `out`."
        )


def _starts(plan: Plan, hashes: np.ndarray) -> bool:
    return digest_of(plan.grids, hashes[: plan.n_rows]) == plan.sets


def _settings(parameters: KernelParameters, job: Job | Plan) -> dict[str, Any]:
    ranking = {name: getattr(job, name) for name in ("top_k", "rerank", "candidates")}
    return {**asdict(parameters), **ranking}


def _shown(value: Any) -> Any:
    return "unset" if value is None else value
