"""Which columns of a result each row may retrieve, whatever their labels."""

import logging
from functools import cached_property

import numpy as np

from dpmk.columns import NO_CODE, encode
from dpmk.errors import StoreError
from dpmk.labels.copies import whole_groups
from dpmk.labels.joining import Labelling
from dpmk.storage.results.result import Result

log = logging.getLogger(__name__)


class Candidates:
    """A row never retrieves itself nor, with `other_groups`, its group or its copies.

    `row_groups` and `column_groups` number the groups of both sides alike, and copies share one.
    A row is barred from the columns whose `column_bars` equal its own of `row_bars`.
    """

    def __init__(
        self, stored: Result, sides: tuple[Labelling, Labelling], other_groups: bool
    ) -> None:
        self.stored, self.other_groups = stored, other_groups
        if stored.is_square:
            groups = [whole_groups(sides[0].groups, stored.fingerprints)] * 2
        else:
            groups = np.split(self._groups_of_both(sides), [len(stored)])
        self.row_groups, self.column_groups = groups
        self.row_bars, self.column_bars = groups
        if not other_groups:
            self.column_bars = np.arange(stored.plan.n_columns)
            self.row_bars = self.column_bars if stored.is_square else np.full(len(stored), NO_CODE)

    def may_retrieve(self, row: int, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.column_bars[columns] != self.row_bars[row]

    @cached_property
    def column_source(self) -> Result | None:
        """The result whose first rows are these columns, if it can still be read."""
        try:
            return self.stored if self.stored.is_square else self.stored.reference()
        except StoreError as error:
            log.warning(
                f"The columns' own result, {self.stored.header['against']}, is needed to tell "
                f"their copies and to score mean pooling. Both are skipped. {error}"
            )
            return None

    def _groups_of_both(self, sides: tuple[Labelling, Labelling]) -> np.ndarray:
        lengths = len(self.stored), self.stored.plan.n_columns
        named = [
            np.full(length, np.nan) if side.groups is None else side.groups
            for side, length in zip(sides, lengths, strict=True)
        ]
        codes = np.concatenate(encode(*named)[1])
        of_rows = self.stored.fingerprints
        if self.column_source is None:
            of_columns = np.zeros((lengths[1], 1), of_rows.dtype)  # as of empty sets: no copies
        else:
            of_columns = self.column_source.fingerprints[: lengths[1]]
        n_hashes = min(of_rows.shape[1], of_columns.shape[1])  # format 1 has fewer
        fingerprints = np.concatenate([of_rows[:, :n_hashes], of_columns[:, :n_hashes]])
        return whole_groups(np.where(codes == NO_CODE, np.nan, codes), fingerprints)
