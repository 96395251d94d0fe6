"""Labels and groups from a pattern on each set's name, or from a side table."""

import csv
import os
import re
from collections.abc import Iterator

from dpmk.errors import InputError, import_extra
from dpmk.ingest.findings import FoundSet, tidy
from dpmk.ingest.options import Options, flag
from dpmk.ingest.sources import describe_file
from dpmk.ingest.tables.columns import column_name, find_column
from dpmk.ingest.tables.dialect import open_text, sniff

_ENDING = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,6}(\.gz)?$")
_USUAL_NAMES = {"label_column": ("label", "labels", "class"), "group_column": ("group", "groups")}


class NoRowError(InputError):
    """A side table says nothing of a set."""


class Labeller:
    def __init__(self, options: Options) -> None:
        self._label_pattern = _compile(options.label_pattern, "label_pattern")
        self._group_pattern = _compile(options.group_pattern, "group_pattern")
        self.table = SideTable(options) if options.side_table() else None

    def apply(self, found: FoundSet) -> None:
        if self._label_pattern:
            found.label = _search(self._label_pattern, found.id)
        if self._group_pattern:
            found.group = _search(self._group_pattern, found.id)
        if self.table:
            self.table.apply(found)


def _compile(pattern: str | None, option: str) -> re.Pattern[str] | None:
    try:
        return re.compile(pattern) if pattern else None
    except re.error as error:
        raise InputError(f"{flag(option)} is not a regular expression: {error}.") from None


def _search(pattern: re.Pattern[str], set_id: str) -> str:
    name = set_id if "/" in pattern.pattern else set_id.rpartition("/")[2]
    match = pattern.search(name)
    if not (text := match and match[min(pattern.groups, 1)]):
        raise InputError(f"the pattern {pattern.pattern} finds nothing in {name!r}.")
    return text


class SideTable:
    """Rows are found by a set's id or group, with or without its folders and its ending."""

    def __init__(self, options: Options) -> None:
        self.path, self._on_group = str(options.labels), options.join_on == "group"
        self._rows: dict[str, tuple[str | None, str | None]] = {}
        self._users: dict[str, str] = {}
        try:
            self._load(read_rows(self.path, options), options)
        except (InputError, OSError, ValueError, csv.Error) as error:
            raise InputError(f"{self.path}: {getattr(error, 'strerror', None) or error}") from error
        stems: dict[str, list[str]] = {}
        for key in self._rows:
            stems.setdefault(_ENDING.sub("", key), []).append(key)
        self._keys = {stem: keys[0] for stem, keys in stems.items() if len(keys) == 1}
        self._keys |= {key: key for key in self._rows}

    def _load(self, rows: list[list[str]], options: Options) -> None:
        if not rows:
            raise InputError("it has no rows.")
        names = [column_name(cell) for cell in rows[0]]
        first = int(len(names) > 2 and not names[0])  # past the index that pandas writes
        usual = "id" if "id" in names and not self._on_group else str(first)
        key = find_column(options.join_column or usual, names, "join_column")
        label, group = (self._column(option, options, names) for option in _USUAL_NAMES)
        if label is None and group is None:
            if len(others := [n for n in range(first, len(names)) if n != key]) != 1:
                raise InputError(f"choose its labels with --label-column, from {', '.join(names)}.")
            label = others[0]
        # The first row is kept too: it may be no header, and a header's key matches no set.
        self._first_key = rows[0][key]
        for row in rows:
            if len(row) > len(names) and any(row[len(names) :]):
                raise InputError(f"the row of {row[0]!r} has more cells than the first row.")
            row += [""] * (len(names) - len(row))
            values = (None if label is None else row[label], None if group is None else row[group])
            if row[key] and self._rows.setdefault(row[key], values) != values:
                raise InputError(f"its rows for {row[key]!r} disagree. Is --join-column right?")

    def _column(self, option: str, options: Options, names: list[str]) -> int | None:
        if option == "group_column" and self._on_group:
            return None
        if (given := getattr(options, option)) and option not in options.reused:
            return find_column(given, names, option)
        if option == "group_column" and options.group_pattern:
            return None  # a column that merely is called "group" may be a study's arm
        return next((names.index(name) for name in _USUAL_NAMES[option] if name in names), None)

    def apply(self, found: FoundSet) -> None:
        name = found.group if self._on_group else found.id
        if not name:
            raise NoRowError(f"set {found.id!r} has no group to join on. Give --group-pattern.")
        key = next((self._keys[form] for form in _forms(name) if form in self._keys), None)
        if key is None:
            raise NoRowError(
                f"{self.path} has no row for {name!r}. Add one, choose another column with "
                "--join-column, or leave such sets out with --skip-bad."
            )
        if (rival := self._users.setdefault(key, name)) != name:
            raise InputError(
                f"{rival!r} and {name!r} both match {key!r} in {self.path}. Give whole ids there."
            )
        label, group = self._rows[key]
        found.label = found.label if label is None else label
        found.group = found.group if group is None else group

    def unused(self) -> list[str]:
        return [key for key in self._rows if key not in self._users and key != self._first_key]


def _forms(name: str) -> Iterator[str]:
    for form in (name, name.rpartition("/")[2], name.rpartition(":")[2]):
        yield form
        yield _ENDING.sub("", form)


def read_rows(path: str, options: Options) -> list[list[str]]:
    file = describe_file(path, os.path.dirname(path))
    if file.kind == "parquet":
        table = import_extra("pyarrow.parquet", "tables").ParquetFile(path).read()
        rows = [table.column_names, *zip(*table.to_pydict().values(), strict=True)]
    else:
        with open_text(file, options.encoding) as text:
            lines = text.readlines()
        dialect = sniff(lines, Options(), of_numbers=False)
        rows = list(dialect.split(lines[dialect.n_skipped :]))
    return [[tidy(cell) for cell in row] for row in rows if any(row)]
