"""Labels and groups from a pattern on each set's name, or from a side table."""

import re
from collections.abc import Sequence

from dpmk.columns import Spellings
from dpmk.errors import InputError
from dpmk.ingest.findings import FoundSet, Verdict
from dpmk.ingest.options import Options
from dpmk.labels.side_table import LabelTable, SideTable

_OF_A_WORKBOOK = " Only its first sheet is read, and Excel drops an id's leading zeros."


class Labeller:
    def __init__(self, options: Options, file_ids: Sequence[str]) -> None:
        self._label_pattern = _compile(options.label_pattern, "label_pattern")
        self._group_pattern = _compile(options.group_pattern, "group_pattern")
        self._given, self._file_ids = options.label_table(), file_ids
        self.table: SideTable | None = None
        self.spellings = Spellings()

    def apply(self, found: FoundSet) -> None:
        if self._label_pattern:
            found.label = _search(self._label_pattern, found.id)
        if self._group_pattern:
            found.group = _search(self._group_pattern, found.id)
        if self._given:
            self._apply_row(self.table or self._open(self._given, found), found)
        found.label = self.spellings.of(found.label or "")

    def _open(self, given: LabelTable, first: FoundSet) -> SideTable:
        """Only now, since the names that choose the column to join on may come from a file."""
        names = self._file_ids if first.id in self._file_ids else [first.id]
        names = [first.group] if given.join_on == "group" else names
        try:  # a column that merely is called "group" may be a study's arm
            self.table = SideTable(given, names, guess_groups=not self._group_pattern)
        except InputError as error:
            raise Verdict(str(error)) from error
        return self.table

    def _apply_row(self, table: SideTable, found: FoundSet) -> None:
        if not (name := found.group if table.on_group else found.id):
            raise InputError(f"set {found.id!r} has no group to join on. Give `group_pattern`.")
        if (row := table.row_of(name)) is None:
            raise InputError(
                f"{table.path} has no row for {name!r}. Add one, choose another column with "
                "`join_column`, or leave such sets out with `skip_bad=True`."
                + _OF_A_WORKBOOK
                * table.path.lower().endswith(".xlsx")
            )
        found.label = found.label if row.label is None else row.label
        found.group = found.group if row.group is None else row.group


def _compile(pattern: str | None, option: str) -> re.Pattern[str] | None:
    try:
        return re.compile(pattern) if pattern else None
    except re.error as error:
        raise InputError(f"`{option}` is not a regular expression: {error}.") from None


def _search(pattern: re.Pattern[str], set_id: str) -> str:
    name = set_id if "/" in pattern.pattern else set_id.rpartition("/")[2]
    match = pattern.search(name)
    if not (text := match and match[min(pattern.groups, 1)]):
        raise InputError(f"the pattern {pattern.pattern} finds nothing in {name!r}.")
    return text
