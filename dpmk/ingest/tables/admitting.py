"""Finding the sets in a table: a feature in each row, or a set or a text in each."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from dpmk.columns import as_text
from dpmk.errors import InputError
from dpmk.ingest.arrays.cutting import as_lengths, check_lengths, shortened
from dpmk.ingest.arrays.side_files import open_side_file
from dpmk.ingest.arrays.views import load
from dpmk.ingest.findings import (
    RELEASED,
    Batch,
    BytesRead,
    Finding,
    FoundSet,
    Table,
    check_set_bytes,
    unclear,
)
from dpmk.ingest.gathering import SET, gather, open_spool
from dpmk.ingest.naming import Coded, SetNames
from dpmk.ingest.options import Options
from dpmk.ingest.roles import Columns
from dpmk.ingest.source_file import SourceFile
from dpmk.ingest.tables import arrow
from dpmk.ingest.tables.choosing import choose_columns
from dpmk.ingest.tables.guessing import guess_options
from dpmk.pyramid.sets import first_non_finite_row

_MATRICES = (".txt", ".dat", ".xyz")


def table_sets(table: Table, file: SourceFile, options: Options) -> Iterator[Finding]:
    try:
        if table.doubt:
            raise InputError(table.doubt)
        columns = choose_columns(table, options)
        _check_choice(columns, file, options)
    except InputError as error:
        raise unclear(str(error), **(error.settings or guess_options(table, options))) from None
    yield from columns.notes
    batches = table.read(columns.numbers, list(columns.roles.values()))
    if columns.depth == 2 or "text_column" in columns.roles:
        yield from _set_per_row(batches, columns, file)
    else:
        yield from _feature_per_row(batches, columns, file, options)


def _check_choice(columns: Columns, file: SourceFile, options: Options) -> None:
    is_cut = bool(columns.depth == 2 or options.set_ids or options.lengths)
    is_cut = is_cut or "id_column" in columns.roles or "text_column" in columns.roles
    if options.is_only_file and not is_cut and file.suffix.removesuffix(".gz") not in _MATRICES:
        raise InputError(
            "say which column names each row's set, with `id_column`. If the whole table is one "
            "set, give it with the other sets, or with `like` or `append=True`."
        )
    if options.transpose and columns.extras:
        raise InputError(
            "with `transpose=True` its columns are features, not positions or weights."
        )


def _feature_per_row(
    batches: Iterator[Batch], columns: Columns, file: SourceFile, options: Options
) -> Iterator[Finding]:
    naming, n_rows = SetNames(file.id, options), 0
    side = None if "id_column" in columns.roles else _ids_from_a_file(options)
    with open_spool() as spool:
        for batch in batches:
            if not (size := len(batch.columns[columns.features[0]])):
                continue
            roles = {role: Coded.of(batch.columns[place]) for role, place in columns.roles.items()}
            if side is not None and len(ids := side[n_rows : n_rows + size]) == size:
                roles["id_column"] = Coded.of(ids)
            rows = _rows_of(batch, columns, n_rows, options)
            spool.put({SET: _numbers(naming, roles, batch, columns, size), **rows})
            n_rows += size
            yield BytesRead(batch.n_bytes)
        is_cut = side is not None or "id_column" in columns.roles
        if side is not None and len(side) != n_rows:
            if options.lengths:
                check_lengths(_side_file("lengths", options), n_rows, options)
            raise InputError(f"it has {n_rows:,} rows, but `set_ids` has {len(side):,}.")
        if not n_rows:
            if is_cut:
                raise InputError("it has no rows.")
            yield FoundSet(file.id, np.empty((0, 0)))
            return
        _check_sets(list(naming.ids), spool.sizes, rows["features"][0].nbytes)
        names, sets = columns.feature_names(), gather(spool.blocks(), spool.sizes, spool.is_sorted)
        for (set_id, label, group), own in zip(naming.rows(), sets, strict=True):
            set_id = f"{file.id}:{set_id}" if options.lengths else set_id
            found = FoundSet(set_id, own.pop("features"), label, group or "", names, columns.places)
            found.extras, found.may_be_padded = {n: own[n] for n in columns.extras}, not is_cut
            if options.transpose and not is_cut:
                found.features, found.columns, found.places = found.features.T, None, ()
            yield found


def _numbers(
    naming: SetNames, roles: dict[str, Coded], batch: Batch, columns: Columns, size: int
) -> np.ndarray:
    if batch.cell and (place := columns.roles.get("id_column")) is not None:
        ids = roles["id_column"]
        for code in (code for code, value in enumerate(ids.values) if not as_text(value)):
            line = batch.cell(int(np.argmax(ids.codes == code)), place).partition(",")[0]
            raise InputError(f"{line} has no id.")
    return naming.number(roles, size)


def _side_file(option: str, options: Options) -> np.ndarray:
    with ExitStack() as stack:
        values = load(open_side_file(option, getattr(options, option), stack, "its columns"))
    return as_lengths(values, "lengths") if option == "lengths" else values.ravel()


def _ids_from_a_file(options: Options) -> np.ndarray | None:
    if options.lengths:
        return np.arange(len(lengths := _side_file("lengths", options))).repeat(lengths)
    return _side_file("set_ids", options) if options.set_ids else None


def _rows_of(batch: Batch, columns: Columns, start: int, options: Options) -> dict[str, np.ndarray]:
    features = arrow.side_by_side([batch.columns[place] for place in columns.features], start)
    is_allowed = options.non_finite or options.padding == "nan"
    if not is_allowed and (row := first_non_finite_row(features)) is not None:
        place = columns.features[0 if columns.depth else int(np.isfinite(features[row]).argmin())]
        fault = f"row {start + row} has a missing, NaN or infinite value"
        raise unclear(
            f"{f'{batch.cell(row, place)} is no finite number' if batch.cell else fault}. Correct "
            "it, name its column in `ignore_columns`, or drop such rows with `non_finite='drop'`.",
            non_finite="drop",
        )
    extras = {
        name: _as_extra(name, arrow.side_by_side([batch.columns[place] for place in own], start))
        for name, own in columns.extras.items()
    }
    return {"features": features, **extras}


def _as_extra(name: str, columns: np.ndarray) -> np.ndarray:
    """Weights and a mask are one column, and so lose that axis."""
    is_one = name != "positions" and columns.shape[1] == 1
    return (columns[:, 0] if is_one else columns).astype(np.float64)


def _check_sets(ids: list[str], sizes: np.ndarray, row_bytes: int) -> None:
    if ids[-1].casefold().rstrip(":") in ("total", "totals", "sum") and sizes[-1] == 1:
        raise InputError(f"its last row, {ids[-1]!r}, seems to sum up the others. Delete it.")
    check_set_bytes(int(sizes.max()) * row_bytes, ids[sizes.argmax()])


def _set_per_row(batches: Iterator[Batch], columns: Columns, file: SourceFile) -> Iterator[Finding]:
    start = 0
    for batch in batches:
        texts = {role: batch.columns[place].to_pylist() for role, place in columns.roles.items()}
        if columns.features:
            sets = arrow.sets_of(batch.columns[columns.features[0]], start)
        else:
            sets = [RELEASED] * len(texts["text_column"])
        extras = {
            name: arrow.lists_by_set(name, [batch.columns[place] for place in own], sets, start)
            for name, own in columns.extras.items()
        }
        for row, features in enumerate(sets):
            own = {role: as_text(values[row]) for role, values in texts.items()}
            if not (set_id := own.get("id_column", f"{file.id}:{start + row}")):
                raise InputError(f"row {start + row} has no id.")
            carried = {
                name: _as_extra(name, values[row])
                for name, values in extras.items()
                if len(features)
            }
            if "lengths" in own:
                features, carried = shortened((features, carried), int(own["lengths"]), set_id)
            found = FoundSet(set_id, features, own.get("label_column"), own.get("group_column", ""))
            found.extras, found.raw, found.places = carried, own.get("text_column"), ()
            found.may_be_padded = "lengths" not in own
            yield found
        start += len(sets)
