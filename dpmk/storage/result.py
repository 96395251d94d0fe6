"""What a finished Gram matrix and a finished table of neighbours have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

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

    def _columns(self, prefix: str, length: int) -> tuple[Any, Any, Any]:
        ids, labels, groups = (self._column(prefix + name, length) for name in COLUMNS)
        return ids, labels, groups

    def _column(self, name: str, length: int) -> np.ndarray | None:
        if not name.endswith("ids") and name not in self.header.get("columns", [name]):
            return None
        try:
            values = read_column(self.location, name, length)
            if values is None or len(values) < length:
                raise DamagedError(f"{self.location} has lost its {name}.")
        except DamagedError as error:
            raise DamagedError(f"{error} Run its `dpmk gram` again to mend it.") from error
        return values

    def _as_distances(self, scores: np.ndarray) -> np.ndarray:
        if not self.plan.parameters["normalize"]:
            raise InputError(f"{self.location} is not normalised, so it has no distances.")
        scores *= -2
        scores += 2
        return np.sqrt(np.maximum(scores, 0, out=scores), out=scores)
