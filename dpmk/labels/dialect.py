"""How a text table is spelled: its delimiter, and the title lines above it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import mode
from typing import Any, TextIO

import fsspec.utils
from fsspec.implementations.local import LocalFileSystem

from dpmk.errors import InputError

SAMPLE_LINES = 40
SPACES = " "
NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": SPACES}
_DELIMITERS = ("\t", ";", ",", "|", SPACES)
_BLANK = ' \t\n,;|"\xa0'


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"`encoding={encoding!r}` is no encoding's name.") from None


@contextmanager
def open_text(path: str, encoding: str | None) -> Iterator[TextIO]:
    packing = fsspec.utils.infer_compression(path)
    try:
        with LocalFileSystem().open(
            path, "rt", compression=packing, encoding=encoding or "utf-8-sig"
        ) as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"it is not {encoding or 'UTF-8'} text. Name its encoding, such as `encoding='cp1252'` "
            "or `encoding='utf-16'`."
        ) from None


def ends_in_quotes(text: str) -> bool:
    """Whether a cell is left open. A quote within a cell, as for inches, opens none."""
    if '"' not in text or not text.count('"') % 2:
        return False
    return text[: text.rindex('"')][-1:] in ("", "\n", '"', *_DELIMITERS)


def is_blank(line: str) -> bool:
    return not line.strip(_BLANK)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    n_skipped: int = 0
    """The lines above the first row."""

    def split(self, lines: Iterable[str]) -> Any:
        """A csv reader, which knows its `line_num`."""
        if self.delimiter == SPACES:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)

    def cells(self, line: str) -> list[str]:
        return [cell.strip() for cell in next(self.split(io.StringIO(line)))]


def sniff(
    lines: Sequence[str], skip_lines: int | None, delimiter: str | None, of_numbers: bool
) -> Dialect:
    """Judge by a table's first lines. A line is a title only if it cannot be a row."""
    first = skip_lines or 0
    numbered = numbered_rows(lines[first : first + SAMPLE_LINES], first)
    filled = {number: line for number, line in numbered if not is_blank(line)}
    body = [line for line in filled.values() if not line.startswith("#")] or list(filled.values())
    delimiter = _NAMED_DELIMITERS.get(delimiter or "", delimiter)
    dialect = Dialect(delimiter or _find_delimiter(body[-3:], of_numbers))
    rows = [dialect.cells(line) for line in reversed(body[-5:])]
    width = mode(map(len, rows)) if rows else 0
    usual = max((sum(map(bool, row)) for row in rows), default=0)
    firsts = Counter(dialect.cells(line)[0] for line in body)
    for number, line in filled.items():
        cells = dialect.cells(line)
        has_an_id = of_numbers and len(cells) > 1 and cells[0] and firsts[cells[0]] > 1
        if skip_lines is not None or has_an_id or not _is_title(line, cells, width, usual):
            return Dialect(dialect.delimiter, number)
    return Dialect(dialect.delimiter, len(lines))


def numbered_rows(lines: Iterable[str], first: int) -> Iterator[tuple[int, str]]:
    """Numbered lines, joined where a quoted cell holds a line break."""
    row = ""
    for number, line in enumerate(lines, first):
        first, row = first if row else number, row + line
        if not ends_in_quotes(row):
            yield first, row
            row = ""
    if row:
        yield first, row


def _find_delimiter(lines: Sequence[str], of_numbers: bool) -> str:
    """The one that sets most numbers apart or, in a table of words, splits each line."""

    def merit(delimiter: str) -> tuple[int, bool]:
        rows = [Dialect(delimiter).cells(line) for line in lines]
        numbers = sum(bool(NUMBER.fullmatch(cell)) for row in rows for cell in row[:12] + row[-2:])
        return numbers * of_numbers, 2 * sum(len(row) > 1 for row in rows) > len(rows)

    present = [d for d in _DELIMITERS if d == SPACES or any(d in line for line in lines)]
    return max(present, key=merit) if len(present) > 1 else SPACES


def _is_title(line: str, cells: list[str], width: int, usual: int) -> bool:
    """The table's rows have `width` cells, of which the `usual` number are filled."""
    if line.startswith(("# ", "sep=")):  # NumPy puts "# " before the columns' names too
        return len(cells) != width or cells[0] == "#" or width == 1
    numbers = [bool(NUMBER.fullmatch(cell)) for cell in cells if cell] or [False]
    fits = len(cells) == width and 2 * len(numbers) >= usual
    has_values = sum(numbers) > 1 or any(
        re.fullmatch(r"[-+]?[0-9]*\.[0-9]+", cell) for cell in cells
    )
    is_damaged_row = numbers[0] or (numbers[-1] and (has_values or 2 * len(numbers) > usual))
    return not fits and not is_damaged_row
