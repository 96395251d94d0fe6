"""The one way from what any reader finds to sets: cut them out, then clean each."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

from dpmk.errors import DpmkError, InputError
from dpmk.ingest.arrays.bundle import bundle_sets
from dpmk.ingest.cleaning import cleaned
from dpmk.ingest.findings import Bad, Bundle, Finding, FoundSet, Table, unclear
from dpmk.ingest.options import ROLES, Options
from dpmk.ingest.sources import SourceFile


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
    found = {
        role: keys[name]
        for role in ROLES
        if (name := (getattr(options, role) or "").casefold()) in keys
    }
    rest = [
        name for name in keys if name not in {(getattr(options, r) or "").casefold() for r in ROLES}
    ]
    if not options.label_column and keys:
        if len(rest) > 1 and options.label_column is None and not options.has_other_labels:
            message = (
                f"its folders give {' and '.join(rest)}. Choose the labels with `label_column`."
            )
            raise unclear(message, label_column=rest[-1])
        found["label_column"] = keys[rest[0]] if len(rest) == 1 else ""
        found = {role: value for role, value in found.items() if value or role != "label_column"}
    if found:
        is_only_file = options.is_only_file and "id_column" not in found
        options = replace(
            options, is_only_file=is_only_file, **dict[str, Any](dict.fromkeys(found))
        )
    return options, found
