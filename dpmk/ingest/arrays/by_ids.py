"""Cutting a flat array by an id for each row, which may be one of its columns or lie beside it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dpmk.columns import PATIENT
from dpmk.errors import InputError
from dpmk.ingest.arrays.views import load, row_bytes
from dpmk.ingest.findings import (
    BATCH_BYTES,
    Bundle,
    Finding,
    FoundSet,
    Note,
    check_set_bytes,
    unclear,
)
from dpmk.ingest.gathering import SET, gather
from dpmk.ingest.naming import Coded, SetNames
from dpmk.ingest.options import ROLES, Options
from dpmk.ingest.roles import A_SET, assign_roles, is_position
from dpmk.labels.tables import column_name, find_column

_SIDES = dict(zip(ROLES, ("set_ids", "labels", "groups"), strict=True))


class RowColumns(NamedTuple):
    roles: dict[str, Coded]
    places: list[int]
    """Of the array's columns that are features."""
    names: tuple[str, ...] | None
    notes: list[Note]


def row_columns(
    array: Any,
    bundle: Bundle,
    sides: Mapping[str, Any],
    options: Options,
    names: tuple[str, ...] | None,
) -> RowColumns | None:
    """None if nothing names each row's set, label or group."""
    n_rows, found, notes = array.shape[0], _named_columns(bundle, options), list[Note]()
    own, places = assign_roles(
        names or [""] * array.shape[1], options.without(*found), has_extras=False
    )
    has_one_each = sides["ids"] is not None and math.prod(sides["ids"].shape) == n_rows
    usual = (
        sides["set_ids"] if sides["set_ids"] is not None else sides["ids"] if has_one_each else None
    )
    if "id_column" not in (*found, *own) and usual is not None:
        if math.prod(usual.shape) == n_rows and (
            options.set_ids or 1 < len(np.unique(load(usual))) < n_rows
        ):
            found["id_column"] = load(usual)
        elif options.set_ids:
            raise InputError(
                f"it has {n_rows:,} rows, but `set_ids` has {math.prod(usual.shape):,}."
            )
    if "id_column" not in (*found, *own):
        _refuse_one_giant_set(bundle, n_rows, options)
        if not found:
            return None
    elif options.group_column is None:
        for name in [name for name in bundle.columns if PATIENT.fullmatch(column_name(name))][:1]:
            if bundle.columns[name] is not found.get("id_column"):
                found["group_column"] = bundle.columns[name]
                notes.append(Note(f"Took the groups from the column {name!r}."))
    blocks = [array[rows][:, list(own.values())] for rows in _blocks(array)] if own else []
    found |= {role: np.concatenate([block[:, n] for block in blocks]) for n, role in enumerate(own)}
    roles = {role: Coded.of(values) for role, values in found.items()}
    for role in ROLES[1:] if "id_column" in roles else ():
        if role not in roles and (side := sides[_SIDES[role]]) is not None:
            roles[role] = _for_each_row(load(side).ravel(), roles["id_column"], _SIDES[role])
    for role in (role for role, coded in roles.items() if len(coded.codes) != n_rows):
        raise InputError(
            f"it has {n_rows:,} rows, but `{role}` has {len(roles[role].codes):,} values."
        )
    return RowColumns(roles, places, names and tuple(names[place] for place in places), notes)


def cut_by_ids(
    array: Any, columns: RowColumns, extras: Mapping[str, Any], name: str, options: Options
) -> Iterator[Finding]:
    yield from columns.notes
    naming = SetNames(name, options)
    numbers = naming.number(columns.roles, array.shape[0])
    sizes, is_all = np.bincount(numbers), columns.places == list(range(array.shape[1]))
    check_set_bytes(int(sizes.max(initial=0)) * row_bytes(array), name)
    blocks = (
        {
            SET: numbers[rows],
            "features": array[rows] if is_all else array[rows][:, columns.places],
            **{extra: values[rows] for extra, values in extras.items()},
        }
        for rows in _blocks(array)
    )
    sets = gather(blocks, sizes, bool((np.diff(numbers) >= 0).all()))
    for (set_id, label, group), rows in zip(naming.rows(), sets, strict=True):
        own = {extra: rows[extra] for extra in extras}
        yield FoundSet(
            set_id, rows["features"], label, group or "", columns.names, columns.places, extras=own
        )


def _blocks(array: Any) -> list[slice]:
    step = max(BATCH_BYTES // row_bytes(array), 1)
    return [slice(row, min(row + step, array.shape[0])) for row in range(0, array.shape[0], step)]


def _named_columns(bundle: Bundle, options: Options) -> dict[str, Any]:
    found, names = {}, [column_name(name) for name in bundle.columns]
    of_features = {column_name(name) for own in bundle.names.values() for name in own} - set(names)
    for role in ROLES:
        if (given := getattr(options, role)) in bundle.arrays and given:
            found[role] = load(bundle.arrays[given])
        elif (
            given
            and names
            and not is_position(given)
            and column_name(given) not in of_features
            and (role not in options.reused or column_name(given) in names)
        ):
            found[role] = list(bundle.columns.values())[find_column(given, names, role)]
    return found


def _for_each_row(values: np.ndarray, ids: Coded, role: str) -> Coded:
    """One value for each set follows the sets' numbers or, for other ids, their order."""
    coded = Coded.of(values)
    if len(values) == len(ids.codes):
        return coded
    if len(values) != len(ids.values):
        raise InputError(f"it has {len(ids.values):,} sets, but {len(values):,} {role}.")
    ranks = np.argsort(ids.values).argsort()
    if isinstance(ids.values[0], str | bytes):
        ranks = np.arange(len(ranks))
    return Coded(coded.values, coded.codes[ranks][ids.codes])


def _refuse_one_giant_set(bundle: Bundle, n_rows: int, options: Options) -> None:
    """A file that is to be a whole store, and has something that could cut it, needs cutting."""
    if not options.is_only_file or options.lengths or bundle.group:
        return
    if any(name in bundle.arrays for name in ("lengths", "offsets")):
        return
    vectors = {
        n: load(a)
        for n, a in bundle.arrays.items()
        if a.shape in ((n_rows,), (n_rows, 1), (1, n_rows)) and a.dtype.kind != "O"
    }
    counts = {
        name: len(Coded.of(own).values) for name, own in (vectors | dict(bundle.columns)).items()
    }
    counts |= {
        n: 2 for own in bundle.names.values() for n in own if A_SET.fullmatch(column_name(n))
    }
    if likely := [name for name, count in counts.items() if 1 < count <= n_rows / 2]:
        named = [name for name in likely if A_SET.fullmatch(column_name(name))]
        best = max(named or likely, key=counts.__getitem__)
        raise unclear(
            f"say what names each row's set with `id_column`, from {', '.join(likely[:12])}. If it "
            "is all one set, give it with the other sets, or with `like` or `append=True`.",
            id_column=best,
        )
