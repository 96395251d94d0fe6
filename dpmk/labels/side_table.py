"""A table of labels and groups, and finding the row of each set in it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dpmk.columns import PATIENT, spelling_notes, with_blanks
from dpmk.errors import InputError
from dpmk.formats import without_endings
from dpmk.labels.dialect import check_encoding
from dpmk.labels.tables import column_name, find_column, naming_table, read_rows

_NAMES_TRIED = 200
_USUAL_LABELS, _USUAL_GROUPS = ("label", "labels", "class"), ("group", "groups")


@dataclass(frozen=True)
class LabelTable:
    """A CSV, Parquet or Excel file of labels, to give as `labels=`.

    Parameters
    ----------
    label_column, group_column
        Which columns hold those, by name or by position from 0.
    join_column
        The column that names the sets.
    join_on
        "group" if that column names groups, as in a table with a row for each patient.
    """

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

    The column to join on is the one that has most of the `names`. Without `guess_groups`, only a
    column that was named gives the groups.
    """

    def __init__(self, table: LabelTable, names: Sequence[str], guess_groups: bool = True) -> None:
        self.path, self.on_group = os.fspath(table), table.join_on == "group"
        self.notes: list[str] = []
        self._table, self._users = table, dict[str, str]()
        with naming_table(self.path):
            rows = read_rows(self.path, table.encoding)
            self._header = _even_out(rows)
            key = self._key_column(rows, names[:: len(names) // _NAMES_TRIED + 1])
            # The first row is kept too: it may be no header, and a header's key matches no set.
            self._first_key = rows[0][key]
            self._rows = self._read(rows, key, guess_groups and not self.on_group)
        self._keys = _keys_of(list(self._rows))

    def _column(self, option: str, *usual: str) -> int | None:
        if (given := getattr(self._table, option)) is not None:
            return None if given == "" else find_column(str(given), self._header, option)
        return next((self._header.index(name) for name in usual if name in self._header), None)

    @property
    def _first_column(self) -> int:
        return int(len(self._header) > 2 and not self._header[0])  # past pandas's index

    def _key_column(self, rows: list[list[str]], names: Sequence[str]) -> int:
        usual = self._column("join_column", *["id"] * (not self.on_group))
        if self._table.join_column:
            return usual or 0
        usual = self._first_column if usual is None else usual

        def merit(place: int) -> tuple[int, bool]:
            keys = _keys_of([row[place] for row in rows])
            return sum(any(form in keys for form in _forms(name)) for name in names), place == usual

        if merit(usual)[0] == len(names):
            return usual
        if (best := max(range(self._first_column, len(self._header)), key=merit)) != usual:
            self.notes.append(f"Joined {self.path} on its column {self._header[best]!r}.")
        return best

    def _read(self, rows: list[list[str]], key: int, guess_groups: bool) -> dict[str, Row]:
        label, split = self._column("label_column", *_USUAL_LABELS), self._column("split_column")
        group = self._column("group_column", *_USUAL_GROUPS * guess_groups)
        patients = [
            n for n, name in enumerate(self._header) if PATIENT.fullmatch(name) and n != key
        ]
        if label is None and group is None:
            places = range(self._first_column, len(self._header))
            others = [place for place in places if place not in (key, split, *patients)]
            if len(others) > 1 or not (others or patients or split is not None):
                names = ", ".join(self._header)
                raise InputError(f"choose its labels with `label_column`, from {names}.")
            label = others[0] if others else None
        for place in patients if guess_groups and self._table.group_column is None else ():
            if place != label and _repeats({row[key]: row[place] for row in rows}):
                self.notes.append(f"Took the groups from the column {self._header[place]!r}.")
                group = place
                break
        found: dict[str, Row] = {}
        labels = _cells(rows, label)
        if label is not None:
            self.notes += spelling_notes(
                zip((row[label] for row in rows), map(str, labels), strict=True)
            )
        for row, *values in zip(rows, labels, _cells(rows, group), strict=True):
            if row[key] and found.setdefault(row[key], Row(*values)) != Row(*values):
                raise InputError(f"its rows for {row[key]!r} disagree. Is `join_column` right?")
        return found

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


def _even_out(rows: list[list[str]]) -> list[str]:
    """Give all rows one length. Returns the columns' names."""
    if not rows:
        raise InputError("it has no rows.")
    for row in rows:
        if any(row[len(rows[0]) :]):
            raise InputError(f"the row of {row[0]!r} has more cells than the first row.")
        row += [""] * (len(rows[0]) - len(row))
    return [column_name(cell) for cell in rows[0]]


def _cells(rows: list[list[str]], place: int | None) -> list[str | None]:
    """A column, with one spelling for each value. A header would spoil a column of numbers."""
    if place is None:
        return [None] * len(rows)
    cells = np.array([row[place] for row in rows], object)
    first = int(not cells[0][-1:].isdecimal())
    tidy = with_blanks(cells[first:])
    return [*cells[:first], *([""] * len(cells[first:]) if tidy is None else tidy)]


def _repeats(by_key: dict[str, str]) -> bool:
    values = list(filter(None, by_key.values()))
    return len(set(values)) < len(values)


def _keys_of(cells: list[str]) -> dict[str, str]:
    """Each cell by itself and, where that is unique, by its name without endings."""
    stems: dict[str, set[str]] = {}
    for cell in cells:
        stems.setdefault(without_endings(cell), set()).add(cell)
    return {stem: min(own) for stem, own in stems.items() if len(own) == 1} | {c: c for c in cells}


def _forms(name: str) -> Iterator[str]:
    for form in (name, name.rpartition("/")[2], name.rpartition(":")[2]):
        yield form
        yield without_endings(form)
