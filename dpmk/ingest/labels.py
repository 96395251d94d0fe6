"""Labels and groups from a pattern on each set's name, or from a side table."""

import re

from dpmk.errors import InputError
from dpmk.ingest.findings import FoundSet
from dpmk.ingest.options import Options
from dpmk.labels.side_table import SideTable


class Labeller:
    def __init__(self, options: Options) -> None:
        self._label_pattern = _compile(options.label_pattern, "label_pattern")
        self._group_pattern = _compile(options.group_pattern, "group_pattern")
        table = options.label_table()
        # A column that merely is called "group" may be a study's arm.
        self.table = SideTable(table, guess_groups=not options.group_pattern) if table else None

    def apply(self, found: FoundSet) -> None:
        if self._label_pattern:
            found.label = _search(self._label_pattern, found.id)
        if self._group_pattern:
            found.group = _search(self._group_pattern, found.id)
        if self.table:
            self._apply_row(self.table, found)

    def _apply_row(self, table: SideTable, found: FoundSet) -> None:
        if not (name := found.group if table.on_group else found.id):
            raise InputError(f"set {found.id!r} has no group to join on. Give `group_pattern`.")
        if (row := table.row_of(name)) is None:
            raise InputError(
                f"{table.path} has no row for {name!r}. Add one, choose another column with "
                "`join_column`, or leave such sets out with `skip_bad=True`."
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
