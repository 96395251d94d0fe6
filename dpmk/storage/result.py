"""What a finished Gram matrix and a finished table of neighbours have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xxhash

from dpmk.errors import DamagedError, InputError, StoreError
from dpmk.pyramid.grids import Grids
from dpmk.storage.arrays import require_header
from dpmk.storage.columns import COLUMNS, read_column
from dpmk.storage.journal import Journal
from dpmk.storage.location import Location, PathLike


@dataclass(frozen=True)
class RunReport:
    """What the run that returned a result did. `seconds` has signatures, tiles and total."""

    tiles_computed: int
    tiles_reused: int
    signatures_computed: int
    seconds: dict[str, float]


class Result:
    """`ids`, `labels` and `groups` describe the rows, and `column_ids` and so on the columns."""

    KIND: ClassVar[str]
    report: RunReport | None = None

    def __init__(self, path: PathLike) -> None:
        self.location = Location.of(path)
        self.header = require_header(self.location, self.KIND)
        self.journal = Journal(self.location)
        if (plan := self.journal.finished_plan()) is None:
            raise StoreError(f"{self.location} is unfinished. Run its `dpmk gram` again to resume.")
        self.plan = plan
        self.is_square = plan.is_square
        self.extraction = self.header.get("extraction")
        self.ids, self.labels, self.groups = self._columns("", plan.n_rows)
        self.column_ids, self.column_labels, self.column_groups = (
            (self.ids, self.labels, self.groups)
            if plan.is_square
            else self._columns("column_", plan.n_columns)
        )

    @cached_property
    def grids(self) -> Grids:
        return self.journal.grids(self.plan)

    def __len__(self) -> int:
        return self.plan.n_rows

    def __repr__(self) -> str:
        shape = f"{self.plan.n_rows} x {self.plan.n_columns}"
        return f"<{type(self).__name__} {self.location}: {shape} sets>"

    def _columns(self, prefix: str, length: int) -> tuple[Any, ...]:
        names = (prefix + name for name in COLUMNS)
        return tuple(read_checked_column(self.location, self.header, n, length) for n in names)

    def _as_distances(self, scores: np.ndarray) -> np.ndarray:
        if not self.plan.parameters["normalize"]:
            raise InputError(f"{self.location} is not normalised, so it has no distances.")
        scores *= -2
        scores += 2
        return np.sqrt(np.maximum(scores, 0, out=scores), out=scores)


def column_checksum(values: np.ndarray) -> str:
    """Ties a column to the header, since a run may die between its chunks and its metadata."""
    is_text = values.dtype.kind == "O"
    content = "\0".join(values).encode() if is_text else values.astype(np.float64).tobytes()
    return xxhash.xxh3_64_hexdigest(content)


def read_checked_column(
    root: Location, header: Mapping[str, Any], name: str, length: int
) -> np.ndarray | None:
    if not name.endswith("ids") and name not in header.get("columns", [name]):
        return None
    try:
        values = read_column(root, name, length)
        checksum = header.get("column_checksums", {}).get(name)
        if (
            values is None
            or len(values) < length
            or checksum not in (None, column_checksum(values))
        ):
            raise DamagedError(f"{root} has lost its {name}.")
    except DamagedError as error:
        raise DamagedError(f"{error} Run its `dpmk gram` again to mend it.") from error
    return values
