"""Which column is the id, the label or the group, and which are features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from dpmk.errors import InputError
from dpmk.ingest.findings import Note
from dpmk.ingest.options import EXTRA_OPTIONS, ROLES, Options
from dpmk.labels.tables import column_name, find_column

A_SET = re.compile(
    r"(bag|set|image|patient|slide|sample|donor|subject|case|molecule|graph)"
    r"[ _.-]?(id|no|num|name)?|id"
)
NO_FEATURE = re.compile(
    r"(.*[ _.-])?(id|idx|index|label)|(row|bag|set|image|instance|patient|slide)_?(id|no|num)?"
    r"|#|no\.|class|target|group|fold|split|(attention_)?mask"
)


def is_position(given: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+|[0-9]+-[0-9]*", given.strip()))


def find_columns(given: str, names: Sequence[str], option: str) -> list[int]:
    """Columns from a list such as `x,y,5-9,12-`."""
    found: list[int] = []
    for item in [given] if column_name(given) in names else given.split(","):
        span = re.fullmatch(r"([0-9]+)-([0-9]*)", item.strip())
        if span and column_name(item) not in names:
            ends = span[1], span[2] or "-1"
            first, last = (find_column(end, [""] * len(names), option) for end in ends)
            found += range(first, last + 1)
        else:
            found.append(find_column(item, names, option))
    return found


def _lookup(option: str, names: Sequence[str], options: Options) -> list[int]:
    if not (given := getattr(options, option)):
        return []
    try:
        if option in ROLES:
            return [find_column(given, names, option)]
        return find_columns(given, names, option)
    except InputError:
        if option in options.reused and option != "feature_columns":
            return []  # queries need no labels
        raise


def find_extras(names: Sequence[str], options: Options) -> dict[str, list[int]]:
    """The columns that were named as the positions, and as the weights."""
    named = {extra: option for extra, option in EXTRA_OPTIONS.items() if options.source_of(extra)}
    found = {extra: _lookup(option, names, options) for extra, option in named.items()}
    return {extra: places for extra, places in found.items() if places}


@dataclass
class Columns:
    names: Sequence[str]
    roles: dict[str, int]
    features: list[int]
    extras: dict[str, list[int]]
    notes: list[Note]
    depth: int = 0
    """1 if one column holds whole features, and 2 if it holds whole sets."""

    @property
    def places(self) -> list[int]:
        return [] if self.depth else self.features

    @property
    def numbers(self) -> list[int]:
        """The features' columns, and then those of each extra."""
        return [*self.features, *(place for places in self.extras.values() for place in places)]

    def title(self, position: int) -> str:
        return f"column {self.names[position]!r}" if self.names[position] else f"column {position}"

    def feature_names(self) -> tuple[str, ...] | None:
        names = tuple(self.names[position] for position in self.features)
        are_distinct = all(names) and len(set(names)) == len(names)
        return names if are_distinct and not self.depth else None


def assign_roles(
    names: Sequence[str], options: Options, has_extras: bool = True
) -> tuple[dict[str, int], list[int]]:
    """The columns that flags give a role, and those that may be features."""
    roles = {role: found[0] for role in ROLES if (found := _lookup(role, names, options))}
    given = {place for role, place in roles.items() if role not in options.reused}
    # A query that lacks the label's column may have its id in that position.
    roles = {r: place for r, place in roles.items() if not (r in options.reused and place in given)}
    taken = {*roles.values(), *_lookup("ignore_columns", names, options)}
    for extra, places in (find_extras(names, options) if has_extras else {}).items():
        if extra == "weights" or not options.feature_columns:  # a point may be its own position
            taken.update(places)
    offered = _lookup("feature_columns", names, options) or range(len(names))
    return roles, [position for position in dict.fromkeys(offered) if position not in taken]
