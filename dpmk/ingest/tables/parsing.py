"""Lines of text as Arrow's columns. A block that fails as numbers is read as text, and tidied."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from dpmk.errors import InputError, import_extra
from dpmk.ingest.findings import BATCH_BYTES, Batch
from dpmk.ingest.tables.arrow import pa
from dpmk.labels.dialect import NUMBER, SPACES, ends_in_quotes, is_blank, numbered_rows

arrow_csv = import_extra("pyarrow.csv", "tables")

MAX_LINE = 16 << 20
MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "inf", "-inf", "null", "none", "?", "-"}
_MAX_CELL_LINES = 100_000


def read_line(text: TextIO) -> str:
    if len(line := text.readline(MAX_LINE)) == MAX_LINE:
        raise InputError(f"it has a line of over {MAX_LINE:,} characters.")
    return line


def _rest_of_row(text: TextIO) -> str:
    """The lines up to the end of a quoted cell that holds line breaks."""
    lines, n_quotes = list[str](), 1
    while n_quotes % 2 and len(lines) < _MAX_CELL_LINES and (line := read_line(text)):
        lines.append(line)
        n_quotes += line.count('"')
    if n_quotes % 2:
        raise InputError("it has a quotation mark that is never closed.")
    return "".join(lines)


@dataclass(frozen=True)
class Parser:
    delimiter: str
    decimal: str
    names: Sequence[str]
    width: int
    """The columns less the empty ones that spreadsheets leave on the right."""
    numbers: Sequence[int]
    texts: Sequence[int]

    def batches(self, text: TextIO, n_above: int) -> Iterator[Batch]:
        for _ in range(n_above):
            read_line(text)
        line = n_above + 1
        while lines := text.read(BATCH_BYTES) + read_line(text):
            if ends_in_quotes(lines):
                lines += _rest_of_row(text)
            yield self._as_numbers(lines, line) or self._as_text(lines, line)
            line += lines.count("\n")

    def _as_numbers(self, lines: str, first_line: int) -> Batch | None:
        spare = range(self.width, len(self.names))
        types = dict.fromkeys([*self.texts, *spare], pa.string())
        try:
            columns = self._parse(lines, types | dict.fromkeys(self.numbers, pa.float64()))
        except pa.ArrowInvalid:
            return None
        if not self.numbers or any(columns[n].unique().to_pylist() != [""] for n in spare):
            return None

        def cell(row: int, place: int) -> str:
            return self._as_text(lines, first_line).cell(row, place)  # type: ignore[misc]

        return Batch(columns, len(lines), cell)

    def _as_text(self, lines: str, first_line: int) -> Batch:
        import pyarrow.compute as compute

        line_numbers, cells = self._cells(lines, first_line)

        def cell(row: int, place: int) -> str:
            title = repr(self.names[place]) if self.names[place] else place
            content = cells[place][row].as_py().strip()[:40]
            return f"line {line_numbers[row]}, column {title}: {content!r}"

        for place in range(self.width, len(self.names)):
            for row in compute.indices_nonzero(
                compute.utf8_length(compute.utf8_trim_whitespace(cells[place]))
            )[:1]:
                raise self._uneven(line_numbers[row.as_py()], place + 1)
        columns, other = dict(cells), "." if self.decimal == "," else ","
        number = NUMBER.pattern.replace("[.,]", f"[{self.decimal}]")
        for place in self.numbers:
            words = compute.utf8_lower(compute.utf8_trim_whitespace(cells[place]))
            is_number = compute.match_substring_regex(words, f"^({number}|[-+]?inf(inity)?)$")
            is_known = compute.or_(is_number, compute.is_in(words, pa.array(MISSING)))
            if (row := compute.index(is_known, False).as_py()) >= 0:
                cure = "Correct it, or name its column in `ignore_columns`."
                if other in (word := words[row].as_py()) and NUMBER.fullmatch(word):
                    cure = (
                        f"The decimal mark was taken to be {self.decimal!r}; set it with `decimal`."
                    )
                raise InputError(f"{cell(row, place)} is no finite number. {cure}")
            words = compute.replace_substring(compute.if_else(is_number, words, "nan"), ",", ".")
            columns[place] = words.cast(pa.float64())
        return Batch(columns, len(lines), cell)

    def _cells(self, lines: str, first_line: int) -> tuple[list[int], dict[int, Any]]:
        """The line of each row, and the columns. Blank lines and comments are no rows."""
        rows = [
            pair for pair in numbered_rows(io.StringIO(lines), first_line) if not is_blank(pair[1])
        ]
        types, uneven = dict.fromkeys(range(len(self.names)), pa.string()), list[Any]()
        cells = self._parse("".join(row for _, row in rows), types, uneven)
        for fault in uneven:
            (line, row), n_extra = rows[fault.number - 1], fault.actual_columns - len(self.names)
            row = row.rstrip("\n")
            if row.startswith("# ") or row == "#":
                rows[fault.number - 1] = line, ""
            elif fault.actual_columns >= self.width and row.endswith(self.delimiter * n_extra):
                even = row.removesuffix(self.delimiter * n_extra) + self.delimiter * -n_extra
                rows[fault.number - 1] = line, even + "\n"
            else:
                raise self._uneven(line, fault.actual_columns)
        if uneven:
            cells = self._parse("".join(row for _, row in rows), types)
        return [line for line, row in rows if row], cells

    def _uneven(self, line: int, n_cells: int) -> InputError:
        return InputError(
            f"line {line} has {n_cells:,} cells, but the first row has {self.width:,}. "
            "If that is a title, leave it out with `skip_lines`."
        )

    def _parse(
        self, lines: str, types: dict[int, Any], uneven: list[Any] | None = None
    ) -> dict[int, Any]:
        content, is_quoted = lines.encode() or b"\n", '"' in lines
        if self.delimiter == SPACES:
            content = b"\n".join(b" ".join(line.split()) for line in content.split(b"\n"))
        is_shared = uneven is None and len(content) > BATCH_BYTES // 4
        table = arrow_csv.read_csv(
            pa.py_buffer(content),
            arrow_csv.ReadOptions(
                column_names=[str(place) for place in range(len(self.names))],
                block_size=BATCH_BYTES // 8 if is_shared else len(content) + 1,
                use_threads=is_shared,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=is_quoted,
                invalid_row_handler=None
                if uneven is None
                else lambda row: uneven.append(row) or "skip",  # type: ignore[func-returns-value]
            ),
            arrow_csv.ConvertOptions(
                column_types={str(place): kind for place, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=[],
                decimal_point=self.decimal,
            ),
        )
        return {
            place: own.combine_chunks() for place, own in zip(types, table.columns, strict=True)
        }
