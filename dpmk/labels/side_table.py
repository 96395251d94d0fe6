"""A table of labels and groups, and finding the row of each set in it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dpmk.errors import InputError
from dpmk.labels.dialect import check_encoding
from dpmk.labels.tables import column_name, find_column, naming_table, read_rows

_ENDING = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,6}(\.gz)?$")
_USUAL_LABELS, _USUAL_GROUPS = ("label", "labels", "class"), ("group", "groups")


@dataclass(frozen=True)
class LabelTable:
    """A CSV or Parquet file with a row for each set's id or, with `join_on="group"`, each group."""

    path: "str | os.PathLike[str]"
    label_column: str | None = None
    group_column: str | None = None
    join_column: str | None = None
    join_on: str | None = None
    encoding: str | None = None
    split_column: str | None = None
    """The column that says which sets train and which test. It is never taken for the labels."""

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.join_on not in (None, "id", "group"):
            raise InputError("`join_on` must be 'id' or 'group'.")
        if self.join_on == "group" and self.group_column is not None:
            raise InputError(
                "A table that is joined on the groups cannot change them. Drop `group_column`, or "
                "give a table with a row for each set. `join_column` names the column to join on."
            )

    def __fspath__(self) -> str:
        return os.fspath(self.path)


class Row(NamedTuple):
    """None where the table has no such column."""

    label: str | None
    group: str | None


class SideTable:
    """Rows are found by a set's id or group, with or without its folders and its ending.

    Without `guess_groups`, a column that merely is called "group" is not taken for the groups.
    """

    def __init__(self, table: LabelTable, guess_groups: bool = True) -> None:
        self.path, self.on_group = os.fspath(table), table.join_on == "group"
        self._rows: dict[str, Row] = {}
        self._users: dict[str, str] = {}
        with naming_table(self.path):
            rows = read_rows(self.path, table.encoding)
            self._load(rows, table, guess_groups and not self.on_group)
        stems: dict[str, list[str]] = {}
        for key in self._rows:
            stems.setdefault(_ENDING.sub("", key), []).append(key)
        self._keys = {stem: keys[0] for stem, keys in stems.items() if len(keys) == 1}
        self._keys |= {key: key for key in self._rows}

    def _load(self, rows: list[list[str]], table: LabelTable, guess_groups: bool) -> None:
        if not rows:
            raise InputError("it has no rows.")
        names = [column_name(cell) for cell in rows[0]]

        def column(option: str, *usual: str) -> int | None:
            if (given := getattr(table, option)) not in (None, ""):
                return find_column(str(given), names, option)
            return next((names.index(name) for name in usual if name in names), None)

        first = int(len(names) > 2 and not names[0])  # past the index that pandas writes
        key = column("join_column", *["id"] * (not self.on_group))
        key = first if key is None else key
        label = column("label_column", *_USUAL_LABELS)
        group = column("group_column", *_USUAL_GROUPS * guess_groups)
        split = column("split_column")
        if label is None and group is None:
            others = [n for n in range(first, len(names)) if n not in (key, split)]
            if len(others) > 1 or (not others and split is None):
                raise InputError(f"choose its labels with `label_column`, from {', '.join(names)}.")
            label = others[0] if others else None
        # The first row is kept too: it may be no header, and a header's key matches no set.
        self._first_key = rows[0][key]
        for row in rows:
            if len(row) > len(names) and any(row[len(names) :]):
                raise InputError(f"the row of {row[0]!r} has more cells than the first row.")
            row += [""] * (len(names) - len(row))
            values = Row(*(None if place is None else row[place] for place in (label, group)))
            if row[key] and self._rows.setdefault(row[key], values) != values:
                raise InputError(f"its rows for {row[key]!r} disagree. Is `join_column` right?")

    def row_of(self, name: str) -> Row | None:
        """The row for an id or a group. No row may serve two."""
        key = next((self._keys[form] for form in _forms(name) if form in self._keys), None)
        if key is None or not name:
            return None
        if (rival := self._users.setdefault(key, name)) != name:
            raise InputError(
                f"{rival!r} and {name!r} both match {key!r} in {self.path}. Give whole ids there."
            )
        return self._rows[key]

    def unused(self) -> list[str]:
        return [key for key in self._rows if key not in self._users and key != self._first_key]


def _forms(name: str) -> Iterator[str]:
    for form in (name, name.rpartition("/")[2], name.rpartition(":")[2]):
        yield form
        yield _ENDING.sub("", form)
