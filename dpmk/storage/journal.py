"""What a job's output records about itself, so that runs can stop, resume and overlap unharmed.

There are no locks. Grids, set hashes and signatures are named by their content, so runs cannot
disagree about them. Before any tile is written, a run claims a numbered *plan*. Only one claim of a
number succeeds: equal runs share it and write equal chunks, and a different run is turned away.
A later plan may only add sets. The root's header names the last plan that was finished.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from dpmk.errors import DamagedError, StoreError
from dpmk.pyramid.grids import Grids
from dpmk.storage import arrays
from dpmk.storage.columns import COLUMNS
from dpmk.storage.grids import read_grids, write_grids
from dpmk.storage.location import Location, remove_all

if TYPE_CHECKING:
    from dpmk.pyramid.signatures import Signatures

KINDS = ("gram", "neighbours")
FOLDERS = ("grids", "plans", "progress", "sets", "signatures")
MEMBERS = (*FOLDERS, *COLUMNS, *(f"column_{name}" for name in COLUMNS), *KINDS, "scores")


@dataclass(frozen=True)
class Plan:
    """Everything that decides the values of a result and the bounds of its chunks."""

    number: int
    parameters: dict[str, Any]
    grids: str  # their digest
    sets: str  # the fingerprint of the rows
    against: str | None  # the fingerprint of the columns, where they are not the rows
    n_rows: int
    n_columns: int
    chunk: int
    top_k: int | None

    @property
    def kind(self) -> str:
        return "neighbours" if self.top_k else "gram"

    @property
    def is_square(self) -> bool:
        return self.against is None

    @property
    def chunk_grid(self) -> tuple[int, int]:
        return -(-self.n_rows // self.chunk), -(-self.n_columns // self.chunk)

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(json.dumps(asdict(self), sort_keys=True).encode())


class Part(NamedTuple):
    """A partition: its sets, and the name of their signatures."""

    sets: range
    name: str


def hash_sets(features: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each set's values, as stored."""
    seed = xxhash.xxh32_intdigest(f"{features.dtype.str}{features.shape[1]}".encode())
    sets = np.split(np.ascontiguousarray(features), np.cumsum(sizes)[:-1])
    hashes = [xxhash.xxh3_64_intdigest(values.data, seed) if len(values) else 0 for values in sets]
    return np.array(hashes, np.uint64)


def fingerprint(grids_digest: str, hashes: np.ndarray) -> str:
    """The name of these sets under these grids."""
    return xxhash.xxh3_128_hexdigest(grids_digest.encode() + hashes.tobytes())


@dataclass(frozen=True)
class Journal:
    root: Location

    def start(self, kind: str) -> None:
        """Mark the output as dpmk's own, before anything else is put in it."""
        if not (self.root / arrays.METADATA).exists():
            arrays.write_header(self.root, kind, finished=None)
        for folder in FOLDERS:
            if not (self.root / folder / arrays.METADATA).exists():
                arrays.write_group(self.root / folder)

    def abandon(self, keep_folder: bool) -> None:
        """Undo `start`, unless a run has claimed a plan. The header goes last, as it came first."""
        if self.latest_plan() is None:
            for name in (*FOLDERS, arrays.METADATA):
                (self.root / name).remove()
            if self.root.path and not keep_folder:
                with suppress(OSError):
                    self.root.path.rmdir()

    def plan(self, number: int) -> Plan | None:
        place = self.root / f"plans/{number}"
        if (fields := arrays.read_attributes(place)) is None:
            return None
        with suppress(KeyError, TypeError):
            digest = fields.pop("digest")
            if (plan := Plan(**fields)).digest == digest:
                return plan
        raise DamagedError(f"{place} fails its checksum. Compute it again with --overwrite.")

    def latest_plan(self) -> Plan | None:
        numbers = [int(name) for name in (self.root / "plans").names() if name.isdecimal()]
        return self.plan(max(numbers)) if numbers else None

    def finished_plan(self) -> Plan | None:
        number = (arrays.read_header(self.root) or {}).get("finished")
        if number is None:
            return None
        if (plan := self.plan(number)) is None:
            raise self._lost_plan()
        return plan

    def plan_to_continue(self) -> Plan | None:
        """The latest plan. Tiles that have lost theirs must never pass for another's."""
        # In this order, because a rival run claims its plan before it writes anything else.
        has_results = self.finished_plan() or self.notes("done") or (self.root / "gram").exists()
        if (plan := self.latest_plan()) is None and has_results:
            raise self._lost_plan()
        return plan

    def _lost_plan(self) -> DamagedError:
        return DamagedError(f"{self.root} has lost its plan. Compute it again with --overwrite.")

    def claim(self, plan: Plan, grids: Grids, hashes: np.ndarray, parts: list[Part]) -> None:
        """Make this the plan that all runs follow, or fail if another took its number."""
        self.start(plan.kind)
        if not _reads(self.grids, plan):
            write_grids(self.root / f"grids/{plan.grids}", grids)
        record = arrays.group_metadata({**asdict(plan), "digest": plan.digest})
        if self.plan(plan.number) is None:
            (self.root / f"plans/{plan.number}/{arrays.METADATA}").create(record)
        self.check_current(plan)
        edges = np.array([0, *(part.sets.stop for part in parts)])
        arrays.write_arrays(self.root / f"sets/{plan.sets}", {"hashes": hashes, "edges": edges}, {})

    def is_current(self, plan: Plan) -> bool:
        return self.plan(plan.number) == plan and self.plan(plan.number + 1) is None

    def check_current(self, plan: Plan) -> None:
        if not self.is_current(plan):
            raise StoreError(
                f"Another run has taken over {self.root}. Let it finish, or choose another --out."
            )

    def finish(self, plan: Plan, parts: list[Part], **fields: Any) -> None:
        """Commit a plan, and then drop what only earlier or unfinished runs needed."""
        unused = self.signed() - {part.name for part in parts}
        self.check_current(plan)
        arrays.write_header(self.root, plan.kind, finished=plan.number, **fields)
        self.remove_notes("done", self.notes("done"))
        remove_all([self.signatures(name) for name in unused])

    def grids(self, plan: Plan) -> Grids:
        return read_grids(self.root / f"grids/{plan.grids}")

    def hashes(self, plan: Plan) -> np.ndarray:
        return arrays.read_array(self.root / f"sets/{plan.sets}/hashes")

    def parts(self, plan: Plan) -> list[Part]:
        hashes = self.hashes(plan)
        edges = arrays.read_array(self.root / f"sets/{plan.sets}/edges").tolist()
        return [
            Part(range(start, stop), fingerprint(plan.grids, hashes[start:stop]))
            for start, stop in pairwise(edges)
        ]

    def signed(self) -> set[str]:
        """The names of the partitions whose signatures have been written, or begun."""
        return set((self.root / "signatures").names()) - {arrays.METADATA}

    def signatures(self, name: str) -> Location:
        return self.root / f"signatures/{name}"

    def finished_signatures(self, part: Part) -> "Signatures":
        """For other jobs and stages, which cannot mend them."""
        from dpmk.storage.signatures import read_signatures  # loads Numba

        try:
            return read_signatures(self.signatures(part.name))
        except DamagedError as error:
            self.report_damage(part.name)
            raise DamagedError(f"{error} Run its `dpmk gram` again to mend it.") from error

    def note(self, topic: str, subject: str) -> Location:
        """A small file that records progress ("done") or damage ("damaged")."""
        return self.root / f"progress/{topic}-{subject}"

    def notes(self, topic: str) -> list[str]:
        names, prefix = (self.root / "progress").names(), f"{topic}-"
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def remove_notes(self, topic: str, subjects: list[str]) -> None:
        remove_all([self.note(topic, subject) for subject in subjects])

    def report_damage(self, subject: str) -> None:
        """Have the next run mend something, if this output can be written to."""
        with suppress(StoreError):
            self.note("damaged", subject).write(b"")


def _reads(read: Any, plan: Plan) -> bool:
    try:
        read(plan)
    except DamagedError:
        return False
    return True
