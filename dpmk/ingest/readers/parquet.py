"""Parquet tables: a feature in each row, as columns or as one vector, or a set in each row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dpmk.columns import as_text
from dpmk.errors import InputError, import_extra
from dpmk.ingest.arrays.cutting import split_rows, strip_set
from dpmk.ingest.findings import BATCH_BYTES, Finding, FoundSet, Note, folder_of
from dpmk.ingest.options import Options
from dpmk.ingest.sources import SourceFile
from dpmk.ingest.tables.columns import (
    Columns,
    assign_roles,
    choose_columns,
    find_columns,
    find_extras,
)
from dpmk.ingest.tables.gathering import Block, as_extra, table_sets
from dpmk.labels.tables import column_name
from dpmk.pyramid.sets import first_non_finite_row

pa = import_extra("pyarrow", "tables")
parquet = import_extra("pyarrow.parquet", "tables")

_BUFFER_BYTES = 64 << 10  # for each column; without one, a whole row group is read at once

_Batch = tuple[int, list[Any], dict[str, Any], dict[str, list[Any]]]
"""The number of a batch's first row, and its columns: of features, by role, and by extra."""


def read(file: SourceFile, options: Options) -> Iterator[Finding]:
    with parquet.ParquetFile(file.path, pre_buffer=False, buffer_size=_BUFFER_BYTES) as table:
        columns, depth = _choose(table.schema_arrow, options)
        batches = _batches(table, columns)
        if depth == 2:
            yield from columns.notes
            yield from _set_per_row(batches, file, options)
        else:
            row_bytes = file.size / max(table.metadata.num_rows, 1)
            blocks = (_block(batch, depth, row_bytes) for batch in batches)
            yield from table_sets(blocks, columns, file, options)


def _depth(kind: Any) -> int | None:
    """How deeply a type nests lists of numbers, or None if it holds something else."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) if len(kind.shape) <= 2 and kind.permutation != [1, 0] else None
    kind = getattr(kind, "storage_type", kind)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        inner = _depth(kind.value_type)
        return None if inner is None or inner == 2 else inner + 1
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return 0 if any(test(kind) for test in tests) else None


def _choose(schema: Any, options: Options) -> tuple[Columns, int]:
    """The columns' roles, and the depth of lists in those that hold the features."""
    names = [column_name(name) for name in schema.names]
    depths = [_depth(kind) for kind in schema.types]
    if options.key and not options.feature_columns:
        find_columns(options.key, names, "key")  # so that a mistake is blamed on the right option
    options = replace(options, feature_columns=options.feature_columns or options.key)
    roles, offered = assign_roles(names, options)
    depth = max((depths[place] or 0 for place in offered), default=0)
    extras = find_extras(names, options)
    for extra, places in extras.items():
        allowed = (1, 2) if depth == 2 else (0, 1)
        for place in (place for place in places if depths[place] not in allowed):
            raise InputError(
                f"column {names[place]!r} holds {schema.types[place]}, not the {extra} of a "
                f"row's {'features' if depth == 2 else 'feature'}."
            )
    if not depth:
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        unused = {place for place, name in enumerate(schema.names) if name in indexes}
        text = {place for place in offered if depths[place] is None}
        columns = choose_columns(names, options, text, unused)
        for place in text.intersection(columns.features):
            raise InputError(f"{columns.title(place)} holds {schema.types[place]}, not numbers.")
        return columns, 0
    chosen = [place for place in offered if depths[place] == depth]
    if len(chosen) > 1:
        raise InputError(
            f"choose its features with `key`, from {', '.join(names[n] for n in chosen)}."
        )
    others = ", ".join(repr(names[place]) for place in offered if place not in chosen)
    note = Note(f"Took the features from column {names[chosen[0]]!r}, and left out {others}.")
    return Columns(names, roles, chosen, extras, [note] if others else [], has_vectors=True), depth


def _batches(table: Any, columns: Columns) -> Iterator[_Batch]:
    places = sorted({*columns.numbers, *columns.roles.values()})
    every = table.schema_arrow.names
    start = 0
    for group in range(table.num_row_groups):
        metadata = table.metadata.row_group(group)
        n_values = sum(metadata.column(n).num_values for n in range(metadata.num_columns))
        n_rows = max(BATCH_BYTES // 4 * metadata.num_rows // max(n_values, 1), 1)
        for batch in table.iter_batches(n_rows, [group], [every[place] for place in places]):
            roles = {role: _plain(batch[every[place]]) for role, place in columns.roles.items()}
            extras = {name: [batch[every[n]] for n in own] for name, own in columns.extras.items()}
            yield start, [batch[every[place]] for place in columns.features], roles, extras
            start += batch.num_rows


def _block(batch: _Batch, depth: int, row_bytes: float) -> Block:
    start, features, roles, extras = batch
    rows = _vectors(features[0], f"rows {start} on") if depth else _side_by_side(features)
    if (row := first_non_finite_row(rows)) is not None:
        raise InputError(f"row {start + row} has a missing, NaN or infinite value.")
    numbers = {name: _extra_rows(columns, start) for name, columns in extras.items()}
    return Block(rows, roles, int(len(rows) * row_bytes), numbers)


def _extra_rows(columns: list[Any], start: int) -> np.ndarray:
    """Columns of numbers or of vectors, side by side."""
    parts = [
        _vectors(column, f"rows {start} on") if _depth(column.type) else _side_by_side([column])
        for column in columns
    ]
    return np.hstack(parts, dtype=np.float64)


def _extra_by_set(name: str, columns: list[Any], sizes: list[int], start: int) -> list[np.ndarray]:
    """Where a row is a set, each column has a list with an entry for each of its features."""
    parts = []
    for column in columns:
        if _depth(column.type) == 2:
            sets = _sets_of(column, start)
        else:
            lists = getattr(column, "storage", column)
            values = _numeric(lists.flatten()).to_numpy(zero_copy_only=False)
            sets = split_rows(values[:, np.newaxis], _lengths(lists).clip(0))
        for row in (row for row, size in enumerate(sizes) if len(sets[row]) != size):
            raise InputError(
                f"row {start + row} has {sizes[row]:,} features, but {len(sets[row]):,} {name}."
            )
        parts.append(sets)
    return [as_extra(name, np.hstack(own)) for own in zip(*parts, strict=True)]


def _plain(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _numeric(column: Any) -> Any:
    if pa.types.is_decimal(column.type):
        return column.cast(pa.float64())
    return column.cast(pa.uint8()) if pa.types.is_boolean(column.type) else column


def _side_by_side(columns: list[Any]) -> np.ndarray:
    columns = [_numeric(column) for column in columns]
    if len({column.type for column in columns}) > 1:
        columns = [column.cast(pa.float64()) for column in columns]  # which refuses to round
    batch = pa.RecordBatch.from_arrays(columns, [str(n) for n in range(len(columns))])
    return batch.to_tensor(null_to_nan=any(column.null_count for column in columns)).to_numpy()


def _lengths(lists: Any) -> np.ndarray:
    return lists.value_lengths().fill_null(-1).to_numpy()


def _vectors(lists: Any, where: str) -> np.ndarray:
    lists = getattr(lists, "storage", lists)
    if not len(lists):
        return np.empty((0, 0))
    lengths = _lengths(lists)
    if lengths.min() != lengths.max() or lengths[0] < 1:
        raise InputError(f"in {where}, vectors are missing or differ in length.")
    return _numeric(lists.flatten()).to_numpy(zero_copy_only=False).reshape(len(lists), -1)


def _sets_of(column: Any, start: int) -> list[np.ndarray]:
    if isinstance(column.type, pa.FixedShapeTensorType):
        return list(_vectors(column, f"rows {start} on").reshape(-1, *column.type.shape))
    column = getattr(column, "storage", column)
    if (sizes := _lengths(column)).min() < 0:
        raise InputError(f"row {start + sizes.argmin()} has no features, not even an empty list.")
    return split_rows(_vectors(column.flatten(), f"rows {start} on"), sizes)


def _set_per_row(
    batches: Iterator[_Batch], file: SourceFile, options: Options
) -> Iterator[FoundSet]:
    for start, (lists,), roles, extra_columns in batches:
        sets = _sets_of(lists, start)
        sizes = list(map(len, sets))
        extras = {name: _extra_by_set(name, of, sizes, start) for name, of in extra_columns.items()}
        texts = {role: column.to_pylist() for role, column in roles.items()}
        for row, features in enumerate(sets):
            own = {role: as_text(values[row]) for role, values in texts.items()}
            if not (set_id := own.get("id_column", f"{file.id}:{start + row}")):
                raise InputError(f"row {start + row} has no id.")
            label, group = own.get("label_column", folder_of(file.id)), own.get("group_column", "")
            carried = {name: values[row] for name, values in extras.items() if len(features)}
            yield strip_set(FoundSet(set_id, features, label, group, extras=carried), options)
