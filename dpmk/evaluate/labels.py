"""The labels and groups that a stage works with: the stored ones, or others joined on by id."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dpmk.errors import InputError, StoreError
from dpmk.ingest.findings import FoundSet, tidy
from dpmk.ingest.labels import NoRowError, SideTable
from dpmk.ingest.options import Options
from dpmk.storage.arrays import read_array
from dpmk.storage.columns import as_column, is_blank
from dpmk.storage.location import Location

log = logging.getLogger(__name__)

NO_CODE = -1
_MISSING_NUMBERS = {"", "na", "n/a", "nan", "null", "none", "#n/a"}
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_NO_FEATURES = np.empty((0, 0))


@dataclass(frozen=True)
class LabelTable:
    """A CSV or Parquet file with a row for each set's id or, with `join_on="group"`, each group."""

    path: "str | os.PathLike[str]"
    label_column: str | None = None
    group_column: str | None = None
    join_column: str | None = None
    join_on: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.join_on == "group" and self.group_column is not None:
            raise InputError(
                "A table that is joined on the groups cannot change them. Drop --group-column, or "
                "give a table with a row for each set. --join-column names the column to join on."
            )

    def __fspath__(self) -> str:
        return os.fspath(self.path)


Labels: TypeAlias = "LabelTable | str | os.PathLike[str] | Mapping[Any, Any] | Iterable[Any] | None"
"""A table, a mapping from ids, one value for each set, or None for the stored ones."""


class Labelling(NamedTuple):
    """Columns in which "" or NaN marks a set that has no value."""

    labels: np.ndarray | None
    groups: np.ndarray | None


def labels_for(sets: Any, labels: Labels = None, groups: Any = None) -> Labelling:
    """For the sets of a store, or the rows of a result. One that a table omits is unlabelled."""
    return _join(sets.ids, Labelling(sets.labels, sets.groups), labels, groups)


def labels_of_both(result: Any, labels: Labels = None) -> tuple[Labelling, Labelling]:
    """For the rows and the columns of a result. Columns that `labels` do not name keep theirs."""
    of_rows = labels_for(result, labels)
    if result.is_square:
        return of_rows, of_rows
    if not isinstance(labels, str | os.PathLike | Mapping):
        labels = None
    elif _has_namesakes(result):
        log.info("Some ids name both a row and another column, so only the rows get these labels.")
        labels = None
    stored = Labelling(result.column_labels, result.column_groups)
    return of_rows, _join(result.column_ids, stored, labels, None, row_ids=result.ids)


def _has_namesakes(result: Any) -> bool:
    """Whether one id stands for different sets in two stores, as their positions do."""
    row_codes, column_codes = encode(result.ids, result.column_ids)[1]
    _, rows, columns = np.intersect1d(row_codes, column_codes, return_indices=True)
    if not len(rows):
        return False
    reference = Location.of(result.header["against"])
    try:
        column_hashes = read_array(reference / f"sets/{result.plan.against}/hashes")
    except StoreError:
        return True
    return bool((result.journal.hashes(result.plan)[rows] != column_hashes[columns]).any())


def _join(
    ids: np.ndarray, stored: Labelling, labels: Any, groups: Any, row_ids: np.ndarray | None = None
) -> Labelling:
    """With `row_ids`, these are the columns of a result that has those rows."""
    found = stored if groups is None else stored._replace(groups=_aligned(groups, ids, "groups"))
    if isinstance(groups, Mapping) and found.groups is not None and is_blank(found.groups).all():
        raise InputError(f"The groups name none of the sets, whose ids are like {tidy(ids[0])!r}.")
    if isinstance(labels, str | os.PathLike):
        table = labels if isinstance(labels, LabelTable) else LabelTable(labels)
        joined = _read_table(table, ids, found, row_ids)
        if joined is None and row_ids is None:
            raise InputError(
                f"{table.path} has a row for none of the sets, whose ids are like "
                f"{tidy(ids[0])!r}. Choose its column of ids with --join-column."
            )
        found = joined or found
    elif labels is not None:
        given = _aligned(labels, ids, "labels")
        found = (
            found if row_ids is not None and is_blank(given).all() else found._replace(labels=given)
        )
    return Labelling(*map(_with_blanks, found))


def _aligned(values: Any, ids: np.ndarray, name: str) -> np.ndarray:
    if isinstance(values, Mapping) or _is_indexed_by(values, ids):
        by_text = {tidy(key): value for key, value in values.items()}
        values = [by_text.get(tidy(set_id)) for set_id in ids.tolist()]
    if len(column := as_column(values, name)) != len(ids):
        raise InputError(f"There are {len(column):,} {name} for {len(ids):,} sets. Give one each.")
    return column


def _is_indexed_by(values: Any, ids: np.ndarray) -> bool:
    """A pandas Series whose index holds ids as text. An index of numbers may be only its rows'."""
    keys = set(values.keys()) if hasattr(values, "keys") else set()
    return any(tidy(set_id) in keys for set_id in ids.tolist()) if keys else False


def _read_table(
    table: LabelTable, ids: np.ndarray, stored: Labelling, rivals: np.ndarray | None
) -> Labelling | None:
    if table.join_on == "group" and stored.groups is None:
        raise InputError("The sets have no groups to join on. Drop --join-on.")
    options = asdict(table)
    rows = SideTable(Options.of({"labels": os.fspath(options.pop("path")), **options}))
    for rival in () if rivals is None or table.join_on == "group" else rivals.tolist():
        _apply(rows, FoundSet(tidy(rival), _NO_FEATURES))  # so that no short name serves two sets
    groups = [""] * len(ids) if stored.groups is None else map(tidy, stored.groups.tolist())
    unset: Any = None  # stays where the table has no such column
    sets = [
        FoundSet(tidy(set_id), _NO_FEATURES, unset, group)
        for set_id, group in zip(ids.tolist(), groups, strict=True)
    ]
    matched = [one for one in sets if _apply(rows, one)]
    if not matched:
        return None
    if len(matched) < len(sets):
        log.info(f"{table.path} has no row for {len(sets) - len(matched):,} of {len(sets):,} sets.")
    labels = stored.labels
    if matched[0].label is not None:
        labels = np.array([one.label or "" for one in sets], object)
    elif table.group_column is None:
        raise InputError(f"{table.path}: choose its labels with --label-column.")
    else:
        log.info(f"Taking only groups from {table.path}. Name its labels with --label-column.")
    # A column that merely is called "group" must not undo the stored protection against leaks.
    if stored.groups is not None and table.group_column is None:
        return Labelling(labels, stored.groups)
    return Labelling(labels, np.array([one.group for one in sets], object))


def _apply(rows: SideTable, found: FoundSet) -> bool:
    try:
        rows.apply(found)
    except NoRowError:
        return False
    return True


def _with_blanks(column: np.ndarray | None) -> np.ndarray | None:
    """Tables spell out NaN. "NA" and the like are missing among numbers, but names among text."""
    if column is not None and column.dtype.kind == "O":
        distinct = set(column.tolist())
        spelled = {text for text in distinct if text.lower() in _MISSING_NUMBERS}
        if distinct == spelled or as_numbers(np.array(list(distinct - spelled), object)) is None:
            spelled = {text for text in spelled if text.lower() == "nan"}
        column = np.array(["" if text in spelled else text for text in column.tolist()], object)
    return None if column is None or is_blank(column).all() else column


def as_numbers(column: np.ndarray) -> np.ndarray | None:
    """A column as float64, with NaN for blanks, or None if it holds other text."""
    if column.dtype.kind != "O":
        return column.astype(np.float64)
    if any("_" in text for text in column.tolist()):  # Python reads "1_2" as 12
        return None
    try:
        return np.where(column == "", "nan", column).astype(np.float64)
    except ValueError:
        return None


def encode(*columns: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct values of some columns, and each column as positions in them, or NO_CODE.

    Numbers equal their text, since a table or another store may hold either.
    """
    filled = [~is_blank(column) for column in columns]
    values = [column[mask] for column, mask in zip(columns, filled, strict=True)]
    if len(columns) > 1 and any(column.dtype.kind == "O" for column in columns):
        values = [np.array(list(map(_spelling, part.tolist())), object) for part in values]
    distinct, inverse = np.unique(np.concatenate(values), return_inverse=True)
    if distinct.dtype.kind == "f" and (abs(distinct) < 2**53).all() and not (distinct % 1).any():
        distinct = distinct.astype(np.int64)  # they were floats only to make room for NaN
    codes = np.full(sum(map(len, columns)), NO_CODE)
    codes[np.concatenate(filled)] = inverse
    return distinct, np.split(codes, np.cumsum([len(column) for column in columns])[:-1])


def _spelling(value: Any) -> str:
    text = value if isinstance(value, str) else tidy(value)
    return text[:-2] if _WHOLE_FLOAT.fullmatch(text) else text  # as pandas writes gappy integers
