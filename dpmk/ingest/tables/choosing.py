"""Which of a table's columns are its features, by their types, their names and the options."""

import os
import re
from dataclasses import replace

from dpmk.columns import PATIENT
from dpmk.errors import InputError
from dpmk.ingest.cleaning import MASK
from dpmk.ingest.findings import Note, Table, unclear
from dpmk.ingest.options import Options
from dpmk.ingest.roles import NO_FEATURE, Columns, assign_roles, find_columns, find_extras
from dpmk.ingest.tables.arrow import depth_of
from dpmk.labels.tables import column_name, find_column

_WRITTEN_INDEX = re.compile(r"unnamed: \d+|__index_level_\d+__")
_MASKS = ("attention_mask", "mask", "masks")


def choose_columns(table: Table, options: Options) -> Columns:
    names = [column_name(name) for name in table.names]
    depths = [depth_of(kind) for kind in table.types]
    if options.key and not options.feature_columns:
        find_columns(options.key, names, "key")  # so that a mistake is blamed on the right option
    options = replace(options, feature_columns=options.feature_columns or options.key)
    roles, offered = assign_roles(names, options)
    roles |= {
        r: n
        for r, n in table.roles.items()
        if getattr(options, r) is None and n not in roles.values()
    }
    columns = Columns(names, roles, [], find_extras(names, options), [])
    _add_cutting(columns, options)
    offered = [n for n in offered if n not in (*roles.values(), *columns.extras.get(MASK, ()))]
    _add_patients(columns, offered, options)
    if options.encoder:
        return _with_text(columns, options)
    columns.depth = max((depths[place] or 0 for place in offered), default=0)
    if columns.depth:
        _choose_vectors(columns, offered, depths, options)
    else:
        _choose_numbers(columns, offered, table, options)
    for extra, places in columns.extras.items():
        for place in (
            n for n in places if depths[n] not in ((1, 2) if columns.depth == 2 else (0, 1))
        ):
            raise InputError(
                f"{columns.title(place)} holds {table.types[place]}, not the {extra} of a row's "
                f"{'features' if columns.depth == 2 else 'feature'}."
            )
    return columns


def is_index(place: int, names: list[str], table: Table) -> bool:
    """pandas and R leave the name of their row index empty."""
    is_corner = place == 0 and not names[0] and any(names)
    return is_corner or place in table.unused or bool(_WRITTEN_INDEX.fullmatch(names[place]))


def _add_cutting(columns: Columns, options: Options) -> None:
    for option, role in {"mask": MASK, "lengths": "lengths", "set_ids": "id_column"}.items():
        if (given := getattr(options, option)) and (option == "mask" or not os.path.isfile(given)):
            place = find_column(given, columns.names, option)
            if role == MASK:
                columns.extras[MASK] = [place]
            else:
                columns.roles[role] = place


def _add_patients(columns: Columns, offered: list[int], options: Options) -> None:
    if (
        options.group_column is None
        and "id_column" in columns.roles
        and not options.feature_columns
    ):
        for place in [place for place in offered if PATIENT.fullmatch(columns.names[place])][:1]:
            columns.roles["group_column"] = place
            columns.notes.append(Note(f"Took the groups from {columns.title(place)}."))
            offered.remove(place)


def _with_text(columns: Columns, options: Options) -> Columns:
    if not options.text_column:
        raise InputError("say which column holds the texts, with `text_column`.")
    columns.roles["text_column"] = find_column(options.text_column, columns.names, "text_column")
    for role, name in {"id_column": "id", "label_column": "label"}.items():
        if getattr(options, role) is None and name in columns.names:
            columns.roles[role] = columns.names.index(name)
            columns.notes.append(Note(f"Took the {name}s from column {name!r}."))
    used = set(columns.roles.values())
    if others := ", ".join(repr(n) for place, n in enumerate(columns.names) if place not in used):
        cure = "To keep ids or labels, give `id_column` or `label_column`."
        columns.notes.append(Note(f"Left out the column(s) {others}. {cure}"))
    return columns


def _choose_vectors(
    columns: Columns, offered: list[int], depths: list[int | None], options: Options
) -> None:
    names = columns.names
    columns.features = [place for place in offered if depths[place] == columns.depth]
    if len(columns.features) > 1:
        choices = [names[place] for place in columns.features]
        raise unclear(f"choose its features with `key`, from {', '.join(choices)}.", key=choices[0])
    if columns.depth == 2 and not (options.mask or options.lengths or options.padding):
        for place in [
            n for name in _MASKS for n in range(len(names)) if names[n] == name and depths[n] == 1
        ][:1]:
            columns.extras[MASK] = [place]
        if "lengths" in names and depths[names.index("lengths")] == 0:
            columns.roles["lengths"] = names.index("lengths")
    used = {*columns.numbers, *columns.roles.values()}
    if others := ", ".join(repr(names[place]) for place in offered if place not in used):
        title = columns.title(columns.features[0])
        columns.notes.append(Note(f"Took the features from {title}, and left out {others}."))


def _choose_numbers(columns: Columns, offered: list[int], table: Table, options: Options) -> None:
    names, has_ids = list(columns.names), "id_column" in columns.roles or options.set_ids
    for place in offered:
        title, is_text = columns.title(place), depth_of(table.types[place]) is None
        if options.feature_columns:
            if is_text and table.has_header is None:
                raise InputError(f"{title} holds {table.types[place]}, not numbers.")
            columns.features.append(place)
        elif is_index(place, names, table):
            if names[place] or place == 0:
                columns.notes.append(Note(f"Left out {title}, a row index."))
        elif is_text and has_ids:
            columns.notes.append(Note(f"Left out {title}, which does not hold numbers."))
        elif is_text or NO_FEATURE.fullmatch(names[place]):
            raise InputError(
                f"{title} {'holds text,' if is_text else 'is named'} like an id or a label. Name "
                "it in `id_column`, `label_column` or `ignore_columns`, or list the features with "
                "`feature_columns`."
            )
        else:
            columns.features.append(place)
    if not columns.features:
        raise InputError(
            f"its first row has {len(names)} column(s), and none is left for features. "
            "Check `delimiter` and `skip_lines`."
        )
