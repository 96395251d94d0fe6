"""Sets' ids, labels and groups, from columns that have a value for each row."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dpmk.columns import as_numbers, as_text, with_blanks
from dpmk.errors import InputError
from dpmk.ingest.findings import unclear
from dpmk.ingest.options import Options


class Coded(NamedTuple):
    """A column as its distinct values, in the order that they first appear, and each row's."""

    values: list[Any]
    codes: np.ndarray

    @classmethod
    def of(cls, column: Any) -> "Coded":
        """Of an array of NumPy's, Arrow's or pandas's."""
        if hasattr(column, "dictionary_encode"):
            plain = column.dictionary_decode() if hasattr(column, "dictionary") else column
            encoded = plain.dictionary_encode(null_encoding="encode")
            return cls(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())
        if hasattr(column, "factorize"):
            codes, values = column.factorize(use_na_sentinel=False)
            return cls(values.tolist(), codes)
        values, firsts, codes = np.unique(np.ravel(column), return_index=True, return_inverse=True)
        return cls(values[firsts.argsort()].tolist(), firsts.argsort().argsort()[codes])

    def among(self, known: dict[str, int]) -> np.ndarray:
        """Each row's number in `known`, which takes in new texts."""
        numbers = [known.setdefault(as_text(value), len(known)) for value in self.values]
        return np.array(numbers, np.int64)[self.codes]


class SetNames:
    """Sets are numbered as they first appear. Without a column of ids, all rows are one set."""

    def __init__(self, name: str, options: Options) -> None:
        self.ids: dict[str, int] = {}
        self._name, self._options = name, options
        self._texts: dict[str, dict[str, int]] = {}
        self._pairs: dict[str, list[np.ndarray]] = {}

    def number(self, roles: Mapping[str, Coded], n_rows: int) -> np.ndarray:
        """The number of each row's set."""
        numbers = roles.get("id_column", Coded([self._name], np.zeros(n_rows, int))).among(self.ids)
        if "" in self.ids:
            raise InputError("some of its rows have no id.")
        for role in roles.keys() - {"id_column"}:
            pairs = numbers << 32 | roles[role].among(self._texts.setdefault(role, {}))
            self._pairs.setdefault(role, []).append(
                np.unique(pairs[np.diff(pairs, prepend=-1) != 0])
            )
        return numbers

    def rows(self) -> Iterator[tuple[str, Any, Any]]:
        """Each set's id, label and group, with None for a column that is not there."""
        return zip(
            self.ids, self._column("label_column"), self._column("group_column"), strict=True
        )

    def _column(self, role: str) -> list[Any]:
        if role not in self._texts:
            return [None] * len(self.ids)
        tidy = with_blanks(np.array(list(self._texts[role]), object))
        if tidy is None:
            return [""] * len(self.ids)
        texts, codes = np.unique(tidy, return_inverse=True)
        pairs = np.concatenate(self._pairs[role])
        sets, values = np.divmod(np.unique(pairs >> 32 << 32 | codes[pairs & 2**32 - 1]), 2**32)
        if len(sets) > len(self.ids):
            sets, values = self._settle(role, sets, values, texts)
        return texts[values].tolist()

    def _settle(
        self, role: str, sets: np.ndarray, values: np.ndarray, texts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some set's rows disagree."""
        truths = np.array([{"true": "1", "false": "0"}.get(t.lower(), t) for t in texts], object)
        numbers, what = as_numbers(truths), role.removesuffix("_column")
        can_choose = what == "label" and numbers is not None
        if numbers is not None and can_choose and (rule := self._options.label_rule):
            order = np.lexsort((numbers[values] * (-1 if rule == "max" else 1), sets))
            chosen = order[np.diff(sets[order], prepend=-1) > 0]
            return sets[chosen], values[chosen]
        row = int(np.flatnonzero(np.diff(sets) == 0)[0])
        cure = "If those belong to its rows, name their column in `ignore_columns`."
        if role in self._options.reused:
            cure = (
                "Its columns were taken to be like the store's. If they differ, give "
                f"`id_column`, and `{role}=''` if it has no {what}s."
            )
        elif can_choose:
            cure = "If a set is positive when any of its rows is, give `label_rule='max'`."
        elif not getattr(self._options, role):
            cure = f"To do without them, give `{role}=''`."
        raise unclear(
            f"set {list(self.ids)[sets[row]]!r} has the {what}s {texts[values[row]]!r} and "
            f"{texts[values[row + 1]]!r}, but a set has one. {cure}",
            **({"label_rule": "max"} if "label_rule" in cure else {}),
        )
