"""How a text table is spelled: its delimiter, and the title lines above it."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TextIO

from dpmk.errors import InputError
from dpmk.ingest.options import Options
from dpmk.ingest.sources import SourceFile

SAMPLE_LINES = 40
SPACES = " "
NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": SPACES}
_DELIMITERS = ("\t", ";", ",", "|", SPACES)
_BLANK = ' \t\n,;|"\xa0'


@contextmanager
def open_text(file: SourceFile, encoding: str | None) -> Iterator[TextIO]:
    opener: Any = gzip.open if file.suffix.endswith(".gz") else open
    try:
        with opener(file.path, "rt", encoding=encoding or "utf-8-sig") as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"it is not {encoding or 'UTF-8'} text. Name its encoding, such as --encoding cp1252 "
            "or --encoding utf-16."
        ) from None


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
        return [cell.strip() for cell in next(self.split([line]))]


def sniff(lines: Sequence[str], options: Options, of_numbers: bool = True) -> Dialect:
    """Judge by a table's first lines. A line is a title only if it cannot be a row."""
    first = options.skip_lines or 0
    numbered = enumerate(lines[first : first + SAMPLE_LINES], first)
    filled = {number: line for number, line in numbered if not is_blank(line)}
    body = [line for line in filled.values() if not line.startswith("#")] or list(filled.values())
    delimiter = _NAMED_DELIMITERS.get(options.delimiter or "", options.delimiter)
    dialect = Dialect(delimiter or _find_delimiter(body[-3:], of_numbers))
    widths = Counter(len(dialect.cells(line)) for line in reversed(body[-5:]))
    for number, line in filled.items():
        is_judged = options.skip_lines is None
        if not is_judged or not _is_title(line, dialect.cells(line), widths.most_common(1)[0][0]):
            return Dialect(dialect.delimiter, number)
    return Dialect(dialect.delimiter, len(lines))


def _find_delimiter(lines: Sequence[str], of_numbers: bool) -> str:
    """The one that sets most numbers apart or, in a table of words, splits each line."""

    def merit(delimiter: str) -> tuple[int, bool]:
        rows = [Dialect(delimiter).cells(line) for line in lines]
        numbers = sum(bool(NUMBER.fullmatch(cell)) for row in rows for cell in row[:12] + row[-2:])
        return numbers * of_numbers, 2 * sum(len(row) > 1 for row in rows) > len(rows)

    present = [d for d in _DELIMITERS if d == SPACES or any(d in line for line in lines)]
    return max(present, key=merit) if len(present) > 1 else SPACES


def _is_title(line: str, cells: list[str], width: int) -> bool:
    n_filled = sum(map(bool, cells))
    if line.startswith(("# ", "sep=")):  # NumPy puts "# " before the columns' names too
        return len(cells) != width or cells[0] == "#" or width == 1
    fits = len(cells) == width and 2 * n_filled >= width
    numbers = [bool(NUMBER.fullmatch(cell)) for cell in cells]
    # A damaged first row is no title: it starts or ends with numbers.
    return not fits and not numbers[0] and not (numbers[-1] and 2 * sum(numbers) >= width - 1)
