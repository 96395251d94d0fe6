"""Text tables with a row for each feature: one set, or many with an id column.

Arrow parses each block of lines. A block that it refuses is read again cell by cell, which
forgives blank rows and finds the line of a real mistake.
"""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TextIO

import numpy as np

from dpmk.errors import InputError, import_extra
from dpmk.ingest.findings import BATCH_BYTES, Finding, Note
from dpmk.ingest.options import EXTRA_OPTIONS, Options
from dpmk.ingest.sources import SourceFile
from dpmk.ingest.tables.columns import ROLES, Columns, assign_roles, choose_columns, is_position
from dpmk.ingest.tables.gathering import Block, empty_set, table_sets
from dpmk.labels.dialect import (
    NUMBER,
    SAMPLE_LINES,
    SPACES,
    Dialect,
    ends_in_quotes,
    is_blank,
    open_text,
    sniff,
)
from dpmk.labels.tables import column_name
from dpmk.pyramid.sets import first_non_finite_row

pa = import_extra("pyarrow", "tables")
arrow_csv = import_extra("pyarrow.csv", "tables")

MAX_LINE = 16 << 20
_MAX_CELL_LINES = 1000
_SAMPLE_CELLS = 2000
_STARTS_AS_NUMBER = re.compile(r"[-+\u2212(.$\u20ac]*\d")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "inf", "-inf", "null", "none", "?", "-"}
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def read(file: SourceFile, options: Options) -> Iterator[Finding]:
    with open_text(file.path, options.encoding) as text:
        n_lines = (options.skip_lines or 0) + SAMPLE_LINES
        head = list(islice(iter(lambda: _read_line(text), ""), n_lines))
        dialect = sniff(head, options.skip_lines, options.delimiter, of_numbers=True)
        if dialect.n_skipped == len(head):
            if not is_blank(text.read(MAX_LINE)):
                raise InputError("no table starts in its first lines. Say where with `skip_lines`.")
            if options.id_column:
                raise InputError("it has no rows.")
            yield empty_set(file)
            return
        if options.skip_lines is None and not all(map(is_blank, head[: dialect.n_skipped])):
            yield Note(f"Skipped {dialect.n_skipped} line(s) of title above the first row.")
        parser, first_line = _find_parser(head, dialect, options)
        blocks = parser.blocks("".join(head[first_line:]), text, first_line + 1)
        yield from table_sets(blocks, parser.columns, file, options)


def _read_line(text: TextIO) -> str:
    if len(line := text.readline(MAX_LINE)) == MAX_LINE:
        raise InputError(f"it has a line of over {MAX_LINE:,} characters.")
    return line


def _rest_of_row(text: TextIO) -> str:
    """The lines up to the end of a quoted cell that holds line breaks."""
    lines, n_quotes = list[str](), 1
    while n_quotes % 2 and len(lines) < _MAX_CELL_LINES and (line := _read_line(text)):
        lines.append(line)
        n_quotes += line.count('"')
    if n_quotes % 2:
        raise InputError("it has a quotation mark that is never closed.")
    return "".join(lines)


def _find_parser(head: list[str], dialect: Dialect, options: Options) -> tuple["_RowParser", int]:
    """How to read the rows, and the number of lines before the first."""
    reader = dialect.split(head[dialect.n_skipped :])
    first = [cell.strip() for cell in next(reader)]
    after_first = dialect.n_skipped + reader.line_num
    filled = (row for row in reader if len(row) == len(first) and "".join(row).strip())
    rows = [[c.strip() for c in row] for row in islice(filled, max(_SAMPLE_CELLS // len(first), 3))]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(first, rows, options, f"line {dialect.n_skipped + 1}")
    names = [column_name(cell) if has_header else "" for cell in first]
    sample = list(zip(*(rows if has_header else [first, *rows]), strict=True))
    text = {place for place, cells in enumerate(sample) if _is_text(cells)}
    unused = {n for n in range(len(names)) if not names[n] and not (sample and any(sample[n]))}
    width = max(set(range(len(names))) - unused, default=-1) + 1
    columns = choose_columns(names, options, text, {n for n in unused if not 0 < n < width})
    width = max(width, *(place + 1 for place in (*columns.numbers, *columns.roles.values())))
    cells = [cell for place in columns.numbers if sample for cell in sample[place]]
    parser = _RowParser(dialect, columns, width, options.decimal or _find_decimal(cells))
    return parser, after_first if has_header else dialect.n_skipped


def _is_text(cells: tuple[str, ...]) -> bool:
    has_numbers = any(map(_STARTS_AS_NUMBER.match, cells))
    return not has_numbers and any(cell.casefold() not in _MISSING for cell in cells)


def _is_header(first: list[str], rows: list[list[str]], options: Options, line: str) -> bool:
    """Whether the first row names the columns. Where it could be either, the user must say."""
    extras = [option for extra, option in EXTRA_OPTIONS.items() if options.source_of(extra)]
    for option in (*ROLES, "feature_columns", "ignore_columns", *extras):
        items = (getattr(options, option) or "0").split(",")
        names = {column_name(item) for item in items if not is_position(item)}
        if names and (option not in options.reused or names & set(map(column_name, first))):
            return True
    _, offered = assign_roles([""] * len(first), options)
    is_word = [
        bool(rows) and _is_text(tuple(row[n] for row in rows[:3])) for n in range(len(first))
    ]
    cells = [first[place] for place in offered if first[place] and not is_word[place]]
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell) or cell.casefold() in _MISSING]
    if not numbers:
        return True
    counts = len(numbers) > 1 and numbers == [str(count) for count in range(len(numbers))]
    if counts and not first[0] and any(row[0] for row in rows):  # as pandas writes a bare array
        return True
    if len(numbers) == len(cells) and not counts and not options.id_column:
        return False
    raise InputError(
        f"{line} could be a header or a row of features. Give `header=False` or `header=True`."
    )


def _find_decimal(cells: list[str]) -> str:
    with_comma = [cell for cell in cells if "," in cell and NUMBER.fullmatch(cell)]
    if with_comma and all(map(_MAY_BE_THOUSANDS.fullmatch, with_comma)):
        raise InputError(
            f"the comma in {with_comma[0]!r} could mark decimals or thousands. Give `decimal=','` "
            "or save the table without thousands separators."
        )
    return "," if with_comma else "."


@dataclass(frozen=True)
class _RowParser:
    dialect: Dialect
    columns: Columns
    width: int
    """The columns less the empty ones that spreadsheets leave on the right."""
    decimal: str

    def blocks(self, start: str, text: TextIO, line: int) -> Iterator[Block]:
        while lines := start + text.read(BATCH_BYTES) + _read_line(text):
            if ends_in_quotes(lines):
                lines += _rest_of_row(text)
            content = lines.encode()
            yield self._parse_quickly(content) or self._parse_slowly(lines, line)
            start, line = "", line + int(np.count_nonzero(np.frombuffer(content, np.uint8) == 10))

    def _parse_quickly(self, content: bytes) -> Block | None:
        numbers = [str(place) for place in self.columns.numbers]
        roles = {role: str(place) for role, place in self.columns.roles.items()}
        spare = [str(place) for place in range(self.width, len(self.columns.names))]
        types = dict.fromkeys([*roles.values(), *spare], pa.string())
        try:
            table = self._parse(content, types | dict.fromkeys(numbers, pa.float64()))
        except pa.ArrowInvalid:
            return None
        if not table.num_rows or any(table[name].unique().to_pylist() != [""] for name in spare):
            return None
        rows = np.concatenate([batch.to_tensor() for batch in table.select(numbers).to_batches()])
        texts = {role: table[name].combine_chunks() for role, name in roles.items()}
        has_blank_id = "id_column" in texts and "" in texts["id_column"].unique().to_pylist()
        if has_blank_id or first_non_finite_row(rows) is not None:
            return None
        return self._block(rows, texts, len(content))

    def _block(self, numbers: np.ndarray, roles: dict[str, Any], n_bytes: int) -> Block:
        widths = [len(places) for places in (self.columns.features, *self.columns.extras.values())]
        features, *extras = np.split(numbers, np.cumsum(widths)[:-1], axis=1)
        return Block(features, roles, n_bytes, dict(zip(self.columns.extras, extras, strict=True)))

    def _parse(self, content: bytes, types: dict[str, Any]) -> Any:
        is_quoted = b'"' in content
        if self.dialect.delimiter == SPACES and not is_quoted:
            content = b"\n".join(b" ".join(line.split()) for line in content.split(b"\n"))
        return arrow_csv.read_csv(
            pa.py_buffer(content),
            arrow_csv.ReadOptions(
                column_names=[str(place) for place in range(len(self.columns.names))],
                block_size=BATCH_BYTES // 8,
                use_threads=len(content) > BATCH_BYTES // 4,
            ),
            arrow_csv.ParseOptions(delimiter=self.dialect.delimiter, newlines_in_values=is_quoted),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[],
                decimal_point=self.decimal,
            ),
        )

    def _parse_slowly(self, lines: str, first_line: int) -> Block:
        reader = self.dialect.split(io.StringIO(lines))
        rows, texts = [], {role: list[str]() for role in self.columns.roles}
        for cells in (cells for cells in reader if not is_blank("".join(cells))):
            try:
                rows.append(self._row(cells))
            except InputError as error:
                if cells[0].startswith("# ") or cells[0] == "#":  # a comment
                    continue
                raise InputError(f"line {first_line + reader.line_num - 1}{error}") from None
            for role, place in self.columns.roles.items():
                texts[role].append(cells[place])
        numbers = np.reshape(rows, (len(rows), len(self.columns.numbers)))
        roles = {role: pa.array(cells, pa.string()) for role, cells in texts.items()}
        return self._block(numbers, roles, len(lines))

    def _row(self, cells: list[str]) -> np.ndarray:
        width, roles = self.width, self.columns.roles
        if len(cells) < width or "".join(cells[width:]).strip():
            raise InputError(
                f" has {len(cells):,} cells, but the first row has {width:,}. "
                "If that is a title, leave it out with `skip_lines`."
            )
        if "id_column" in roles and not cells[roles["id_column"]].strip():
            raise InputError(" has no id.")
        return np.array([self._number(cells[n].strip(), n) for n in self.columns.numbers])

    def _number(self, cell: str, place: int) -> float:
        other = "." if self.decimal == "," else ","
        is_number = NUMBER.fullmatch(cell)
        is_readable = is_number and other not in cell
        if is_readable and math.isfinite(value := float(cell.replace(",", "."))):
            return value
        cure = "Correct it, or name its column in `ignore_columns`."
        if is_number and other in cell:
            cure = f"The decimal mark was taken to be {self.decimal!r}; set it with `decimal`."
        raise InputError(
            f", {self.columns.title(place)}: {cell[:40]!r} is no finite number. {cure}"
        )
