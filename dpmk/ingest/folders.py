"""What folders say of the files in them: a class, a part of a split, or the value of a column."""

import os
from urllib.parse import unquote

from dpmk.columns import SIDES, side_in

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def meaning_of(root: str, below: str) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The label, and the columns that Hive's name=value folders give."""
    parts, classes, columns = below.split("/") if below else [], [], []
    for depth, part in enumerate(parts):
        name, is_column, value = part.partition("=")
        if is_column and name.isidentifier():
            if name.casefold() != "split":
                columns.append((name.casefold(), "" if value == _HIVE_NULL else unquote(value)))
        elif not _is_a_side(part, os.path.join(root, *parts[:depth])):
            classes.append(part)
    return "/".join(classes), tuple(columns)


def _is_a_side(name: str, parent: str) -> bool:
    """Beside "bus" and "car", "train" is a class. Alone or beside "test", it is part of a split."""
    if not side_in(name) or not os.path.isdir(parent):
        return False
    beside = {
        one.name.casefold() for one in os.scandir(parent) if one.is_dir() and one.name[0] != "."
    }
    return len(set(map(side_in, beside)) - {None}) > 1 or (len(beside) == 1 and beside <= SIDES)
