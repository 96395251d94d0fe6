"""A file that is one text, for an encoder."""

from collections.abc import Iterator

from dpmk.ingest.findings import RELEASED, FoundSet
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.labels.dialect import open_text


def read(file: SourceFile, options: Options) -> Iterator[FoundSet]:
    with open_text(file.path, options.encoding) as text:
        yield FoundSet(file.id, RELEASED, raw=text.read())
