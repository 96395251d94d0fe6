"""Reading a small table whole, and finding its columns."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from zipfile import BadZipFile

from dpmk.columns import as_text
from dpmk.errors import InputError, import_extra
from dpmk.labels.dialect import open_text, sniff

_PARQUET, _WORKBOOK = (".parquet", ".pq"), (".xlsx", ".xlsm")


def read_rows(path: str, encoding: str | None = None) -> list[list[str]]:
    if path.lower().endswith((".xls", ".ods")):
        raise InputError("it is a workbook of a kind that dpmk does not read. Save it as .xlsx.")
    if path.lower().endswith(_PARQUET):
        table = import_extra("pyarrow.parquet", "tables").ParquetFile(path).read()
        rows = [table.column_names, *zip(*table.to_pydict().values(), strict=True)]
    else:
        with (
            _open_sheet(path)
            if path.lower().endswith(_WORKBOOK)
            else open_text(path, encoding) as text
        ):
            lines = text.readlines()
        dialect = sniff(lines, None, None, of_numbers=False)
        rows = list(dialect.split(lines[dialect.n_skipped :]))
    return [[as_text(cell) for cell in row] for row in rows if any(row)]


def _open_sheet(path: str) -> io.StringIO:
    """A workbook's first sheet, as CSV, so that titles and empty rows are found in the one way."""
    text, load = io.StringIO(), import_extra("openpyxl", "tables").load_workbook
    with closing(load(path, read_only=True, data_only=True)) as workbook:
        (sheet := workbook.worksheets[0]).reset_dimensions()  # which some programs write wrongly
        rows = [list(map(as_text, row)) for row in sheet.iter_rows(values_only=True)]
    width = max(map(len, rows), default=0)
    csv.writer(text, "excel-tab", lineterminator="\n").writerows(
        row + [""] * (width - len(row)) for row in rows
    )
    text.seek(0)
    return text


@contextmanager
def naming_table(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, csv.Error, BadZipFile) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def column_name(cell: str) -> str:
    return as_text(cell).removeprefix("# ").casefold()


def find_column(given: str, names: Sequence[str], option: str) -> int:
    """A column by its position or, failing that, by its name."""
    name = column_name(given)
    if re.fullmatch(r"-?[0-9]+", name) and -len(names) <= int(name) < len(names):
        return int(name) % len(names)
    if names.count(name) > 1:
        raise InputError(f"`{option}={given!r}` could mean two columns. Give its position.")
    if name in names:
        return names.index(name)
    shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "") if any(names) else "unnamed"
    raise InputError(
        f"`{option}={given!r}` is none of its {len(names):,} columns ({shown}). "
        "Positions start at 0."
    )
