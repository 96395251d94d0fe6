"""The labels and groups that a stage works with: the stored ones, or others joined on by id."""

import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dpmk.columns import as_column, as_text, encode, is_blank, spelling_notes, with_blanks
from dpmk.errors import InputError, StoreError
from dpmk.labels.side_table import LabelTable, SideTable

log = logging.getLogger(__name__)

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
    try:
        return bool((result.hashes[rows] != result.reference().hashes[columns]).any())
    except StoreError:
        return True


def _join(
    ids: np.ndarray, stored: Labelling, labels: Any, groups: Any, row_ids: np.ndarray | None = None
) -> Labelling:
    """With `row_ids`, these are the columns of a result that has those rows."""
    found = stored if groups is None else stored._replace(groups=aligned(groups, ids, "groups"))
    if isinstance(groups, Mapping) and found.groups is not None and is_blank(found.groups).all():
        raise InputError(
            f"The groups name none of the sets, whose ids are like {as_text(ids[0])!r}."
        )
    if isinstance(labels, str | os.PathLike):
        table = labels if isinstance(labels, LabelTable) else LabelTable(labels)
        try:
            found = _read_table(table, ids, found, row_ids)
        except InputError as error:
            if table is not labels:  # the cure may be an option that a bare path cannot carry
                error.add_note("A table's options go in dpmk.LabelTable(path, label_column=...).")
            raise
    elif labels is not None:
        given = aligned(labels, ids, "labels")
        if row_ids is None or not is_blank(given).all():
            found = found._replace(labels=given)
    tidy = Labelling(*map(with_blanks, found))
    if found.labels is not None and tidy.labels is not None and found.labels.dtype.kind == "O":
        for note in spelling_notes(zip(found.labels, tidy.labels, strict=True)):
            log.info(note)
    return tidy


def aligned(values: Any, ids: np.ndarray, name: str) -> np.ndarray:
    """A column from a mapping of ids, or from one value for each set."""
    if isinstance(values, Mapping) or _is_indexed_by(values, ids):
        by_text = {as_text(key): value for key, value in values.items()}
        values = [by_text.get(as_text(set_id)) for set_id in ids.tolist()]
    if len(column := as_column(values, name)) != len(ids):
        raise InputError(f"There are {len(column):,} {name} for {len(ids):,} sets. Give one each.")
    return column


def _is_indexed_by(values: Any, ids: np.ndarray) -> bool:
    """A pandas Series whose index holds ids as text. An index of numbers may be only its rows'."""
    keys = set(values.keys()) if hasattr(values, "keys") else set()
    return any(as_text(set_id) in keys for set_id in ids.tolist()) if keys else False


def _read_table(
    table: LabelTable, ids: np.ndarray, stored: Labelling, rivals: np.ndarray | None
) -> Labelling:
    if table.join_on == "group" and stored.groups is None:
        raise InputError("The sets have no groups to join on. Drop `join_on`.")
    names = stored.groups if table.join_on == "group" and stored.groups is not None else ids
    known = [*names.tolist(), *([] if rivals is None else rivals.tolist())]
    side = SideTable(table, list(map(as_text, known)), guess_groups=stored.groups is None)
    for note in side.notes if rivals is None else ():
        log.info(note)
    for rival in () if rivals is None or side.on_group else rivals.tolist():
        side.row_of(as_text(rival))  # so that no short name serves two sets
    rows = [side.row_of(as_text(name)) for name in names.tolist()]
    if not (matched := [row for row in rows if row]):
        if rivals is not None:  # a result's columns need not be in the table
            return stored
        raise InputError(
            f"{table.path} has a row for none of the sets, whose ids are like "
            f"{as_text(ids[0])!r}. Choose its column of ids with `join_column`."
        )
    if len(matched) < len(rows):
        log.info(f"{table.path} has no row for {len(rows) - len(matched):,} of {len(rows):,} sets.")
    labels, groups = stored
    if matched[0].label is not None:
        labels = np.array([row.label if row else "" for row in rows], object)
    elif table.group_column is None and table.split_column is None:
        raise InputError(f"{table.path}: choose its labels with `label_column`.")
    else:
        log.info(f"Taking no labels from {table.path}. If it has some, give `label_column`.")
    if matched[0].group is not None:
        before = [None] * len(ids) if groups is None else groups.tolist()
        pairs = zip(rows, before, strict=True)
        groups = np.array([as_text(row.group if row else old) for row, old in pairs], object)
    return Labelling(labels, groups)
