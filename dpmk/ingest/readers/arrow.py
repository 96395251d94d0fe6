"""Arrow's files and streams: Feather, and the data sets that Hugging Face saves to disk."""

from collections.abc import Iterator
from typing import Any

from dpmk.ingest.findings import Table
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.ingest.tables.arrow import pa, table_of


def read(file: SourceFile, options: Options) -> Iterator[Table]:
    def batches(names: list[str]) -> Iterator[Any]:
        for path in file.parts or [file.path]:
            with pa.OSFile(path) as source:
                yield from _open(source)[1]

    with pa.OSFile(file.path) as first:
        schema = _open(first)[0]
    yield table_of(schema, batches)


def _open(source: Any) -> tuple[Any, Iterator[Any]]:
    if source.read_at(6, 0) != b"ARROW1":
        source.seek(0)
        return (stream := pa.ipc.open_stream(source)).schema, stream
    whole = pa.ipc.open_file(source)
    return whole.schema, map(whole.get_batch, range(whole.num_record_batches))
