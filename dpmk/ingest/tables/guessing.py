"""The options that would most likely read a table, judged by its first rows."""

import re
from contextlib import closing, suppress
from typing import Any

import numpy as np

from dpmk.columns import PATIENT, as_numbers, as_text
from dpmk.errors import InputError
from dpmk.ingest.findings import Table
from dpmk.ingest.naming import Coded
from dpmk.ingest.options import Options
from dpmk.ingest.roles import A_SET, NO_FEATURE, assign_roles
from dpmk.ingest.tables.arrow import depth_of
from dpmk.ingest.tables.choosing import is_index
from dpmk.labels.tables import column_name

_A_LABEL = re.compile(r"(.*[ _.-])?label|class|target|y|outcome|kind")
_END_COLUMNS = 12  # of a wide table without names, only those at either end are looked at
_ROWS = 20_000


def guess_options(table: Table, options: Options) -> dict[str, Any]:
    """Only those that differ from the given ones. Nothing, if there is no telling."""
    with suppress(InputError, StopIteration):
        names = [column_name(name) for name in table.names]
        roles, offered = assign_roles(names, options)
        plain = [
            place
            for place in offered
            if not depth_of(table.types[place]) and not is_index(place, names, table)
        ]
        wanted = {*plain[:_END_COLUMNS], *plain[-_END_COLUMNS:], *roles.values()}
        wanted |= {
            n for n in plain if depth_of(table.types[n]) is None or NO_FEATURE.fullmatch(names[n])
        }
        with closing(table.read([], sorted(wanted))) as batches:  # type: ignore[type-var]
            sample = {n: Coded.of(own[:_ROWS]) for n, own in next(batches).columns.items()}
        header = {"header": table.has_header} if table.doubt or table.has_header is False else {}
        if options.encoder:
            texts = {
                n: sum(len(as_text(value)) for value in own.values) for n, own in sample.items()
            }
            return header | {"text_column": _call(max(texts, key=texts.__getitem__), names)}
        return header | _Guess(table, names, roles, sample, options).options()
    return {}


def _call(place: int, names: list[str]) -> str:
    name = names[place]
    return (
        name
        if name and "," not in name and names.count(name) == 1 and not name.isdecimal()
        else str(place)
    )


class _Guess:
    def __init__(
        self,
        table: Table,
        names: list[str],
        roles: dict[str, int],
        sample: dict[int, Coded],
        options: Options,
    ) -> None:
        self._names, self._roles, self._sample, self._options = names, roles, sample, options
        self._texts = {place for place in sample if depth_of(table.types[place]) is None}
        self._numbers = {
            n: as_numbers(np.array(list(map(as_text, own.values)), object))
            for n, own in sample.items()
        }
        are_whole = {
            n for n, own in self._numbers.items() if own is not None and not (own % 1).any()
        }
        self._free = [n for n in sample if n not in roles.values() and n in self._texts | are_whole]

    def options(self) -> dict[str, Any]:
        found, ids = {}, self._roles.get("id_column")
        if ids is None and self._options.is_only_file:
            if (ids := self._find_ids()) is None:
                return {}
            found["id_column"] = _call(ids, self._names)
        free = [place for place in self._free if place != ids]
        per_set = [] if ids is None else [n for n in free if self._is_one_for_each_set(n, ids)]
        named = [place for place in free if _A_LABEL.fullmatch(self._names[place])]
        labels = named or [
            n for n in per_set if ids is not None and self._count(n) < self._count(ids)
        ]
        labels = [place for place in labels if not PATIENT.fullmatch(self._names[place])]
        if labels and not ("label_column" in self._roles or self._options.has_other_labels):
            free.remove(label := min(labels, key=self._count))
            found["label_column"] = _call(label, self._names)
            found |= {"label_rule": "max"} if ids is not None and label not in per_set else {}
        ignored = [
            _call(place, self._names)
            for place in free
            if (place in per_set and not self._names[place]) or self._is_no_feature(place, ids)
        ]
        if ignored and not self._options.feature_columns:
            found["ignore_columns"] = ",".join(
                filter(None, [self._options.ignore_columns, *ignored])
            )
        return found

    def _count(self, place: int) -> int:
        return len(self._sample[place].values)

    def _find_ids(self) -> int | None:
        """The finest column whose equal values stand together, or that is named as such."""
        n_rows = len(self._sample[self._free[0]].codes) if self._free else 0
        repeated = [place for place in self._free if self._count(place) < n_rows]
        named = [place for place in repeated if A_SET.fullmatch(self._names[place])]
        in_runs = [place for place in repeated if (np.diff(self._sample[place].codes) >= 0).all()]
        texts = [place for place in repeated if place in self._texts]
        return max(named or sorted({*in_runs, *texts}), key=self._count, default=None)

    def _is_one_for_each_set(self, place: int, ids: int) -> bool:
        pairs = self._sample[ids].codes.astype(np.int64) << 32 | self._sample[place].codes
        return len(np.unique(pairs)) == self._count(ids) < len(pairs) and self._count(place) > 1

    def _is_no_feature(self, place: int, ids: int | None) -> bool:
        if ids is not None and PATIENT.fullmatch(self._names[place]):
            return False
        if (numbers := self._numbers[place]) is None or place in self._texts:
            return ids is None
        steps = np.diff(numbers[self._sample[place].codes])
        within = steps if ids is None else steps[np.diff(self._sample[ids].codes) == 0]
        return bool(
            NO_FEATURE.fullmatch(self._names[place]) or (len(within) > 3 and (within == 1).all())
        )
