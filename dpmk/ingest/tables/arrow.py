"""Arrow's columns as NumPy's arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dpmk.errors import InputError, import_extra
from dpmk.ingest.arrays.cutting import split_rows
from dpmk.ingest.findings import BATCH_BYTES, Batch, Table

pa = import_extra("pyarrow", "tables")

_SPARK_VECTOR = ["type", "size", "indices", "values"]


def table_of(schema: Any, read: Any, **facts: Any) -> Table:
    """`read` takes columns' names, and yields record batches that have at least those."""

    def batches(numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Batch]:
        places = sorted({*numbers, *texts})
        for whole in read([schema.names[place] for place in places]):
            step = max(BATCH_BYTES * whole.num_rows // max(whole.nbytes, 1), 1)
            for batch in (whole.slice(row, step) for row in range(0, whole.num_rows, step)):
                yield Batch({place: batch[schema.names[place]] for place in places}, batch.nbytes)

    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    unused = {place for place, name in enumerate(schema.names) if name in indexes}
    return Table(schema.names, schema.types, batches, unused, **facts)


def depth_of(kind: Any) -> int | None:
    """How deeply a type nests lists of numbers, or None if it holds something else."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return len(kind.shape) if len(kind.shape) <= 2 and kind.permutation != [1, 0] else None
    kind = getattr(kind, "storage_type", kind)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        inner = depth_of(kind.value_type)
        return None if inner is None or inner == 2 else inner + 1
    if isinstance(kind, pa.StructType):
        return 1 if [field.name for field in kind] == _SPARK_VECTOR else None
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return 0 if any(test(kind) for test in tests) else None


def side_by_side(columns: list[Any], start: int) -> np.ndarray:
    """Columns of numbers, or of vectors, as a matrix. A missing number is NaN."""
    if any(depth_of(column.type) for column in columns[:3]):
        parts = [
            _vectors(one, start) if depth_of(one.type) else side_by_side([one], start)
            for one in columns
        ]
        return parts[0] if len(parts) == 1 else np.hstack(parts)
    columns = [_numeric(column) for column in columns]
    if len({column.type for column in columns}) > 1:
        columns = [column.cast(pa.float64()) for column in columns]  # which refuses to round
    batch = pa.RecordBatch.from_arrays(columns, [str(n) for n in range(len(columns))])
    return batch.to_tensor(null_to_nan=any(column.null_count for column in columns)).to_numpy()


def sets_of(column: Any, start: int) -> list[np.ndarray]:
    if isinstance(column.type, pa.FixedShapeTensorType):
        return list(_vectors(column, start).reshape(-1, *column.type.shape))
    column = getattr(column, "storage", column)
    if (sizes := _lengths(column)).min() < 0:
        raise InputError(f"row {start + sizes.argmin()} has no features, not even an empty list.")
    return split_rows(_vectors(column.flatten(), start), sizes)


def lists_by_set(
    name: str, columns: list[Any], sets: list[np.ndarray], start: int
) -> list[np.ndarray]:
    """Where a row is a set, these columns have a list with an entry for each of its features."""
    parts = []
    for column in columns:
        if depth_of(column.type) == 2:
            own = sets_of(column, start)
        else:
            lists = getattr(column, "storage", column)
            values = _numeric(lists.flatten()).to_numpy(zero_copy_only=False)
            own = split_rows(values[:, np.newaxis], _lengths(lists).clip(0))
        for row in (row for row in range(len(sets)) if len(own[row]) != len(sets[row])):
            raise InputError(
                f"row {start + row} has {len(sets[row]):,} features, but {len(own[row]):,} {name}."
            )
        parts.append(own)
    return [np.hstack(own) for own in zip(*parts, strict=True)]


def _numeric(column: Any) -> Any:
    if pa.types.is_decimal(column.type):
        return column.cast(pa.float64())
    return column.cast(pa.uint8()) if pa.types.is_boolean(column.type) else column


def _lengths(lists: Any) -> np.ndarray:
    return lists.value_lengths().fill_null(-1).to_numpy()


def _vectors(lists: Any, start: int) -> np.ndarray:
    lists = getattr(lists, "storage", lists)
    if not len(lists):
        return np.empty((0, 0))
    is_spark = isinstance(lists.type, pa.StructType)
    widths = lengths = _lengths(lists.field("values") if is_spark else lists)
    if is_spark:  # a sparse vector has a size and indices, and a dense one only values
        is_sparse = lists.field("type").fill_null(1).to_numpy() == 0
        widths = np.where(is_sparse, lists.field("size").fill_null(-1).to_numpy(), lengths)
    if widths.min() != widths.max() or widths[0] < 1 or lists.null_count:
        raise InputError(f"in rows {start} on, vectors are missing or differ in length.")
    values = _numeric((lists.field("values") if is_spark else lists).flatten()).to_numpy(
        zero_copy_only=False
    )
    if not is_spark or not is_sparse.any():
        return values.reshape(len(lists), -1)
    vectors, of_sparse = np.zeros((len(lists), widths[0]), values.dtype), is_sparse.repeat(lengths)
    vectors[~is_sparse] = values[~of_sparse].reshape(-1, widths[0])
    rows = np.flatnonzero(is_sparse).repeat(lengths[is_sparse])
    vectors[rows, lists.field("indices").filter(is_sparse).flatten().to_numpy()] = values[of_sparse]
    return vectors
