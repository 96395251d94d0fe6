"""The one way from what any reader finds to sets: cut them out, then clean each."""

import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

from dpmk.errors import DpmkError, InputError
from dpmk.ingest.arrays.bundle import bundle_sets
from dpmk.ingest.cleaning import cleaned
from dpmk.ingest.findings import Bad, Bundle, Finding, FoundSet, Table, unclear
from dpmk.ingest.options import ROLES, Options
from dpmk.ingest.source_file import SourceFile

_NO_CLASS = re.compile(r"fold|seed|run|part|shard|bucket|batch|year|month|day|date|dt")


def read_file(file: SourceFile, options: Options) -> Iterator[Finding]:
    """All that a file holds. What is wrong with it is a finding too, never an exception."""
    reader = reader_of(file)
    try:
        options, by_folder = _roles_of_folders(file, options)
        for finding in _cut(reader.read(file, options), file, options):
            if not isinstance(finding, FoundSet):
                yield finding
                continue
            finding.label = file.label if finding.label is None else finding.label
            for role, value in by_folder.items():
                setattr(finding, role.removesuffix("_column"), value)
            yield from cleaned(finding, options) if finding.raw is None else [finding]
    except InputError as error:
        yield Bad(str(error), error.settings)
    except DpmkError:
        raise
    except Exception as error:  # each library meets a damaged file in its own way
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        yield Bad(f"cannot be read as {file.suffix}: {' '.join(cause.split()).rstrip('.')}.")


def reader_of(file: SourceFile) -> Any:
    """Imported late, since most readers need an extra."""
    return import_module(f"dpmk.ingest.readers.{file.kind}")


def _cut(contents: Iterator[Any], file: SourceFile, options: Options) -> Iterator[Finding]:
    for content in contents:
        if isinstance(content, Table):
            from dpmk.ingest.tables.admitting import table_sets

            yield from table_sets(content, file, options)
        elif isinstance(content, Bundle):
            try:
                yield from bundle_sets(content, file, options)
            except InputError as error:
                yield Bad(
                    f"in group {content.group!r}, " * bool(content.group) + str(error),
                    error.settings,
                )
        else:
            yield content


def _roles_of_folders(file: SourceFile, options: Options) -> tuple[Options, dict[str, str]]:
    """A folder such as Hive's kind=cat stands for a column, which the file itself lacks."""
    if not (keys := dict(file.folder_columns)):
        return options, {}
    given = {role: (getattr(options, role) or "").casefold() for role in ROLES}
    found = {role: keys[name] for role, name in given.items() if name in keys}
    rest = [name for name in keys if name not in given.values() and not _NO_CLASS.fullmatch(name)]
    if rest and options.label_column is None and not (file.label or options.has_other_labels):
        if len(rest) > 1:
            raise unclear(
                f"its folders give {' and '.join(rest)}. Choose the labels with `label_column`.",
                label_column=rest[-1],
            )
        found["label_column"] = keys[rest[0]]
    is_only_file = options.is_only_file and "id_column" not in found
    return replace(options.without(*found), is_only_file=is_only_file), found
