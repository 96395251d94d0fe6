"""Parquet tables, or the parts of one as Spark writes them."""

from collections.abc import Iterator
from typing import Any

from dpmk.errors import import_extra
from dpmk.ingest.findings import BATCH_BYTES, Table
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.ingest.tables.arrow import table_of

parquet = import_extra("pyarrow.parquet", "tables")


def read(file: SourceFile, options: Options) -> Iterator[Table]:
    def batches(names: list[str]) -> Iterator[Any]:
        for path in file.parts or [file.path]:
            with parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as part:
                for group in range(part.num_row_groups):
                    n_rows = _rows_in_a_batch(part.metadata.row_group(group))
                    yield from part.iter_batches(n_rows, [group], names)

    yield table_of(parquet.read_schema(file.path), batches)


def _rows_in_a_batch(metadata: Any) -> int:
    """By the count of values, since encoding can shrink their bytes without limit."""
    n_values = sum(metadata.column(n).num_values for n in range(metadata.num_columns))
    return max(BATCH_BYTES // 4 * metadata.num_rows // max(n_values, 1), 1)
