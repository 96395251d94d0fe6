"""A split that comes with the data, as a published one does."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpmk.columns import SIDES, TEST, TRAIN, VALIDATION, as_text, side_in
from dpmk.errors import InputError
from dpmk.labels.joining import aligned, labels_for
from dpmk.labels.side_table import LabelTable
from dpmk.storage.features.layouts import natural_order, open_store
from dpmk.storage.results.result import Result

_UNCLEAR = ({"0", "1"}, {"true", "false"}, {"yes", "no"})  # either might mark the training sets
_MOST_FOLDS = 100


@dataclass(frozen=True)
class GivenSplit:
    """Each set's side, as "train" or "test", or else the fold in which it is tested.

    Validation sets are tested if there are no test sets. Otherwise they are left out, as are sets
    without a side.
    """

    sides_of_sets: np.ndarray  # lower-case text

    @classmethod
    def of(cls, column: np.ndarray) -> "GivenSplit":
        split = cls(np.array([as_text(value).lower() for value in column.tolist()], object))
        names, known = split._names, SIDES
        if names & known and (unknown := names - known):
            raise InputError(f"The split has {min(unknown)!r}, which is not train, val or test.")
        if names & known and not (names & TRAIN and names - TRAIN):
            raise InputError(f"The split needs both train and test, but has only {sorted(names)}.")
        if names in _UNCLEAR:
            raise InputError(f"The split has only {sorted(names)}. Write train and test instead.")
        if not 2 <= len(names) <= _MOST_FOLDS:
            raise InputError(
                f"The split has {len(names):,} different values. Give train and test, or from 2 "
                f"to {_MOST_FOLDS} folds."
            )
        return split

    @property
    def _names(self) -> set[str]:
        return set(self.sides_of_sets.tolist()) - {""}

    @property
    def has_one_test(self) -> bool:
        return bool(self._names & TRAIN)

    def sides(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each fold's training and test sets, as positions among these rows."""

        def among(names: set[str]) -> np.ndarray:
            return np.flatnonzero([side in names for side in self.sides_of_sets[rows].tolist()])

        if self.has_one_test:
            yield among(TRAIN), among(self._names & TEST or VALIDATION)
        else:
            for name in sorted(self._names, key=natural_order):
                yield among(self._names - {name}), among({name})

    def describe(self, n_train: int, n_test: int) -> str:
        if not self.has_one_test:
            return f"{len(self._names)} given folds"
        unused = self._names & VALIDATION and self._names & TEST
        text = f"as given: {n_train:,} sets to train and {n_test:,} to test"
        return text + ", without the validation sets" * bool(unused)


def with_split_column(labels: Any, name: str | None) -> Any:
    """The labels, and if they are a table, with the knowledge that this column holds none."""
    if name is None or not isinstance(labels, str | os.PathLike):
        return labels
    table = labels if isinstance(labels, LabelTable) else LabelTable(labels)
    return replace(table, split_column=name)


def _split_by_folders(ids: np.ndarray) -> np.ndarray | None:
    """Where each id has a folder such as "train" or "split=test"."""
    folders = (as_text(set_id).lower().split("/")[:-1] for set_id in ids.tolist())
    sides = [next(filter(None, map(side_in, own)), "") for own in folders]
    return np.array(sides, object) if all(sides) else None


def read_split_column(sets: Any, labels: Any, name: str) -> np.ndarray:
    """A column of the table of labels or, if there is none, an array of the feature store."""
    if isinstance(labels, LabelTable):
        found = labels_for(sets, replace(labels, label_column=name)).labels
    elif isinstance(sets, Result):
        store = open_store(sets.store_location)
        found = store.column(name)
        if found is not None:
            found = aligned(
                dict(zip(store.ids.tolist(), found.tolist(), strict=True)), sets.ids, name
            )
    else:
        found = sets.column(name) if hasattr(sets, "column") else None
    if found is None and name == "split" and hasattr(sets, "ids"):
        found = _split_by_folders(sets.ids)
    if found is None:
        raise InputError(f"The sets have no column {name!r}. Give a table with it as `labels`.")
    return found
