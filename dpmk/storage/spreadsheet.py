"""CSV files that are safe to open in a spreadsheet, and that never take an input's place."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.formats import KINDS
from dpmk.storage.files.arrays import METADATA
from dpmk.storage.files.location import Location, PathLike
from dpmk.tables import Tabular, rows_of

_ROWS_AT_ONCE = 4096
# Spreadsheets run what starts with = + - @, also in their full-width forms and after blanks.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_OWN_OUTPUT = re.compile(
    rb'"id","(predicted"|row",.*"share"\n|x","y","cluster")|"query","rank"|"row_a","row_b"'
    rb"|\x89PNG.*Software\x00dpmk",
    re.DOTALL,
)


def write_csv(
    path: "PathLike | None", header: Sequence[str], rows: Iterable[Iterable[Any]]
) -> None:
    """Write UTF-8 to a file, whole or not at all, or with None to standard output.

    Text is quoted, and gets a leading apostrophe if it would be run as a formula. None, NaN and
    infinities are left empty.
    """
    batches = _batches(chain([header], rows))
    if path is not None:
        check_destination(path)
        Location.of(path).write(*(text.encode(errors="backslashreplace") for text in batches))
        return
    for text in batches:
        sys.stdout.write(_CONTROL.sub("?", text) if sys.stdout.isatty() else text)


class Exportable(Tabular):
    """A result whose table can be written to a file."""

    def to_csv(self, path: "PathLike | None" = None) -> None:
        """Write the table of `to_pandas` to a file, or to standard output."""
        check_destination(path, *self._inputs())
        write_csv(path, list(table := self.table()), rows_of(table))

    def _inputs(self) -> list[Any]:
        """What the file must not replace."""
        return []


def _batches(rows: Iterator[Iterable[Any]]) -> Iterator[str]:
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(map(_cell, row) for row in batch)
        yield text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
    if isinstance(value, float | np.floating) and not -np.inf < value < np.inf:
        return None
    return value


def check_destination(path: "PathLike | None", *inputs: Any) -> None:
    """Refuse a place for a table or a plot that belongs to an input. Call it before the work.

    `inputs` are paths, sets, open stores of any kind, or None.
    """
    if path is None:
        return
    out = Location.of(path)
    for source in inputs:
        place = getattr(source, "location", source)
        if isinstance(place, str | os.PathLike | Location) and out.lies_in(Location.of(place)):
            raise InputError(
                f"Writing {out} would change the input {Location.of(place)}. Choose another path."
            )
        files = getattr(source, "files", None)
        is_query = files is not None and out.address in map(os.path.realpath, set(files))
        if is_query or _may_be_source(out, getattr(source, "extraction", None) or {}):
            raise InputError(
                f"{out} may be one of the files that the sets were read from. Choose another path."
            )
    if out.path and out.path.exists() and not out.path.is_file():
        raise InputError(f"{out} is not a file. Give a file's name.")
    if out.path and any((folder / METADATA).exists() for folder in out.path.parents):
        raise InputError(f"{out} lies in a Zarr store. Choose another path.")


def _may_be_source(out: Location, extraction: Any) -> bool:
    """The record names only the sources' folders, so spare whatever dpmk did not write there."""
    file = out.path
    if not file or not file.is_file() or not file.name.lower().endswith(tuple(KINDS)):
        return False
    if not any(file.is_relative_to(Path(root).resolve()) for root in extraction.get("sources", [])):
        return False
    with file.open("rb") as content:
        start = content.read(256)
    return bool(start) and not _OWN_OUTPUT.match(start)
