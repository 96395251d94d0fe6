"""Text tables. The first lines say how one is spelled, and Arrow parses the rest in blocks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from dpmk.columns import MAY_BE_THOUSANDS
from dpmk.errors import InputError
from dpmk.ingest.findings import RELEASED, Batch, FoundSet, Note, Table, unclear
from dpmk.ingest.options import EXTRA_OPTIONS, ROLES, Options
from dpmk.ingest.roles import assign_roles, is_position
from dpmk.ingest.source_file import SourceFile
from dpmk.ingest.tables.arrow import pa
from dpmk.ingest.tables.parsing import MAX_LINE, MISSING, Parser, read_line
from dpmk.labels.dialect import NUMBER, SAMPLE_LINES, SPACES, Dialect, is_blank, open_text, sniff
from dpmk.labels.tables import column_name

_SAMPLE_CELLS = 2000
_STARTS_AS_NUMBER = re.compile(r"[-+\u2212(.$\u20ac]*\d")


def read(file: SourceFile, options: Options) -> Iterator[Table | FoundSet | Note]:
    with open_text(file.path, options.encoding) as text:
        n_lines = (options.skip_lines or 0) + SAMPLE_LINES
        head = list(islice(iter(lambda: read_line(text), ""), n_lines))
        dialect = sniff(head, options.skip_lines, options.delimiter, of_numbers=True)
        if options.encoder and head:  # only the header says what the delimiter is
            dialect = sniff(
                head[: (options.skip_lines or 0) + 1],
                options.skip_lines or 0,
                options.delimiter,
                False,
            )
            dialect = replace(dialect, delimiter=dialect.delimiter.replace(SPACES, ","))
        if dialect.n_skipped == len(head):
            if not is_blank(text.read(MAX_LINE)):
                raise InputError("no table starts in its first lines. Say where with `skip_lines`.")
            if options.id_column or options.encoder:
                raise InputError("it has no rows.")
            yield FoundSet(file.id, RELEASED)
            return
    if options.skip_lines is None and not all(map(is_blank, head[: dialect.n_skipped])):
        yield Note(f"Skipped {dialect.n_skipped} line(s) of title above the first row.")
    yield _table(file.path, head, dialect, options)


def _table(path: str, head: list[str], dialect: Dialect, options: Options) -> Table:
    reader = dialect.split(head[dialect.n_skipped :])
    first = [cell.strip() for cell in next(reader)]
    after_first = dialect.n_skipped + reader.line_num
    filled = (row for row in reader if len(row) == len(first) and "".join(row).strip())
    rows = [[c.strip() for c in row] for row in islice(filled, max(_SAMPLE_CELLS // len(first), 3))]
    has_header, is_sure = _is_header(first, rows, options)
    names = [column_name(cell) if has_header else "" for cell in first]
    sample = list(zip(*(rows if has_header else [first, *rows]), strict=True)) or [()] * len(names)
    types = [pa.string() if _is_text(cells) else pa.float64() for cells in sample]
    unused = {place for place, name in enumerate(names) if not name and not any(sample[place])}
    width = max(set(range(len(names))) - unused, default=-1) + 1

    def batches(numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Batch]:
        decimal = options.decimal or _find_decimal([cell for n in numbers for cell in sample[n]])
        used = max([width, *(place + 1 for place in (*numbers, *texts))])
        parser = Parser(dialect.delimiter, decimal, names, used, numbers, texts)
        with open_text(path, options.encoding) as text:
            yield from parser.batches(text, after_first if has_header else dialect.n_skipped)

    table = Table(names, types, batches, {n for n in unused if not 0 < n < width})
    table.has_header = has_header
    if not is_sure:
        table.doubt = (
            f"line {dialect.n_skipped + 1} could be a header or a row of features. "
            "Give `header=False` or `header=True`."
        )
    return table


def _is_text(cells: Sequence[str]) -> bool:
    has_numbers = any(map(_STARTS_AS_NUMBER.match, cells))
    return not has_numbers and any(cell.casefold() not in MISSING for cell in cells)


def _is_header(first: list[str], rows: list[list[str]], options: Options) -> tuple[bool, bool]:
    """Whether the first row names the columns, and whether that is beyond doubt."""
    if options.header is not None or options.encoder:
        return options.header is not False, True
    extras = [option for extra, option in EXTRA_OPTIONS.items() if options.source_of(extra)]
    for option in (*ROLES, "feature_columns", "ignore_columns", *extras):
        items = (getattr(options, option) or "0").split(",")
        names = {column_name(item) for item in items if not is_position(item)}
        if names and (option not in options.reused or names & set(map(column_name, first))):
            return True, True
    roles, offered = assign_roles([""] * len(first), options)
    is_word = [bool(rows) and _is_text([row[n] for row in rows[:3]]) for n in range(len(first))]
    cells = [first[place] for place in offered if first[place] and not is_word[place]]
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell) or cell.casefold() in MISSING]
    if not numbers:
        return True, True
    counts = len(numbers) > 1 and numbers == [str(count) for count in range(len(numbers))]
    if counts and not first[0] and any(row[0] for row in rows):  # as pandas writes a bare array
        return True, True
    if len(numbers) < len(cells) or counts:
        may_be_values = len(numbers) < 4 and all(
            row[n].isdecimal() for row in rows for n in offered
        )
        return not (counts and may_be_values), False
    # A header may name its columns by numbers, but its id would be no set's.
    ids = roles.get("id_column")
    is_an_id = ids is None or any(row[ids] == first[ids] for row in rows)
    return False, is_an_id and not (ids is not None and first == [*map(str, range(len(first)))])


def _find_decimal(cells: list[str]) -> str:
    with_comma = [cell for cell in cells if "," in cell and NUMBER.fullmatch(cell)]
    if with_comma and all(map(MAY_BE_THOUSANDS.fullmatch, with_comma)):
        raise unclear(
            f"the comma in {with_comma[0]!r} could mark decimals or thousands. Give `decimal=','` "
            "or save the table without thousands separators.",
            decimal=",",
        )
    return "," if with_comma else "."
