"""What a Gram job records while it runs, so that it can stop and resume. A commit deletes it.

Before any tile is written, a run claims a numbered *plan*, and then notes each finished tile. A
later plan may only add sets. Workers write only while their plan is the current one, since they
may outlive their run.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xxhash

from dpmk.errors import DamagedError
from dpmk.storage.files.arrays import METADATA, group_metadata, read_attributes, write_group
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.lock import overtaken
from dpmk.storage.publishing.published import Published

RESULT_KINDS = ("gram", "neighbours")


@dataclass(frozen=True)
class Plan:
    """Everything that decides the values of a result and the bounds of its chunks."""

    number: int
    parameters: dict[str, Any]
    grids: str  # their digest
    sets: str  # the digest of the grids and of the rows' hashes
    against: str | None  # the same of the columns, where they are not the rows
    n_rows: int
    n_columns: int
    chunk: int
    top_k: int | None
    rerank: str | None = None  # these two are recorded only where they are set
    candidates: int | None = None

    @property
    def kind(self) -> str:
        return "neighbours" if self.top_k else "gram"

    @property
    def is_square(self) -> bool:
        return self.against is None

    @property
    def is_mirrored(self) -> bool:
        """Whether one triangle of the tiles gives all values. Candidates have a direction."""
        return self.is_square and not self.rerank

    @property
    def n_neighbours(self) -> int:
        return min(self.top_k or 0, self.n_columns - self.is_square)

    @property
    def n_kept(self) -> int:
        """How many of each row's best the tiles must find."""
        return min(self.candidates or self.top_k or 0, self.n_columns - self.is_square)

    @property
    def n_ranked(self) -> int:
        """Those, and a few spare ones."""
        wanted = self.candidates or self.top_k
        return min(wanted + 4 + wanted // 8, self.n_columns - self.is_square) if wanted else 0

    @property
    def n_pairs(self) -> int:
        return self.n_rows * (self.n_columns + self.is_mirrored) // (1 + self.is_mirrored)

    @property
    def chunk_grid(self) -> tuple[int, int]:
        return -(-self.n_rows // self.chunk), -(-self.n_columns // self.chunk)

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(json.dumps(self._fields(), sort_keys=True).encode())

    def record(self) -> dict[str, Any]:
        return {**self._fields(), "digest": self.digest}

    def _fields(self) -> dict[str, Any]:
        unset = () if self.rerank else ("rerank", "candidates")
        return {name: value for name, value in asdict(self).items() if name not in unset}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], root: Location) -> "Plan":
        with suppress(TypeError):
            plan = cls(**{name: record[name] for name in record if name != "digest"})
            if plan.digest == record.get("digest"):
                return plan
        raise _lost_plan(root)

    def mark_done(self, done: np.ndarray, rows: range, columns: range) -> None:
        """Mark the chunks that a tile covers whole, and their mirror images."""

        def chunks(sets: range, n_sets: int) -> slice:
            stop = None if sets.stop >= n_sets else sets.stop // self.chunk
            return slice(sets.start // self.chunk, stop)

        across, down = chunks(rows, self.n_rows), chunks(columns, self.n_columns)
        done[across, down] = True
        if self.is_mirrored:
            done[down, across] = True


def _lost_plan(root: Location) -> DamagedError:
    return DamagedError(f"The plan of {root} is damaged. Compute it again with `overwrite=True`.")


@dataclass(frozen=True)
class Journal:
    """It lies beside the job's tiles. `finished` is the plan that was last committed there."""

    root: Location
    finished: Plan | None = None

    @classmethod
    def of(cls, root: Location, published: Published | None) -> "Journal":
        if not published or not published.is_finished:
            return cls(root)
        return cls(root, Plan.from_record(published.header["plan"], root))

    def plan(self, number: int) -> Plan | None:
        record = read_attributes(self.root / f"plans/{number}")
        return None if record is None else Plan.from_record(record, self.root)

    def latest_plan(self) -> Plan | None:
        """Tiles that have lost their plan must never pass for another's."""
        has_tiles = self.notes("done") or (self.root / "gram").exists()  # they come after the plan
        numbers = [int(name) for name in (self.root / "plans").names() if name.isdecimal()]
        plans = [plan for plan in (*map(self.plan, numbers), self.finished) if plan]
        if has_tiles and not plans:
            raise _lost_plan(self.root)
        return max(plans, key=lambda plan: plan.number, default=None)

    def claim(self, plan: Plan) -> None:
        for group in ("plans", "progress"):
            write_group(self.root / group)
        (self.root / f"plans/{plan.number}/{METADATA}").create(group_metadata(plan.record()))
        self.check_current(plan)

    def clear(self) -> None:
        """Forget an unfinished job. Its plan goes last, as it came first."""
        for name in ("progress", "gram", "plans"):
            (self.root / name).remove()

    def is_current(self, plan: Plan) -> bool:
        return self.plan(plan.number) == plan and self.plan(plan.number + 1) is None

    def check_current(self, plan: Plan) -> None:
        if not self.is_current(plan):
            raise overtaken(self.root)

    def done_before(self, plan: Plan) -> np.ndarray:
        """Which chunks of a plan the finished one has whole."""
        done = np.zeros(plan.chunk_grid, bool)
        if self.finished:
            plan.mark_done(done, range(self.finished.n_rows), range(self.finished.n_columns))
        return done

    def note(self, topic: str, subject: str) -> Location:
        """A small file that records progress ("done"), or a chunk to compute again ("damaged")."""
        return self.root / f"progress/{topic}-{subject}"

    def notes(self, topic: str) -> list[str]:
        names, prefix = (self.root / "progress").names(), f"{topic}-"
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
