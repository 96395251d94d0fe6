"""The arrays of a feature store while sets are added to them, kept in step with each other."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.columns import COLUMNS, is_blank, register_ids
from dpmk.errors import InputError
from dpmk.pyramid.feature_set import Carried, extras_of
from dpmk.pyramid.sets import (
    carried_by,
    check_carried,
    check_dimension,
    first_non_finite_row,
)
from dpmk.storage.features.layouts import (
    ARRAYS,
    PER_FEATURE,
    array_lengths,
)
from dpmk.storage.files.arrays import METADATA
from dpmk.storage.files.growing import GrowingArray, exactly_as
from dpmk.storage.files.location import remove_all
from dpmk.storage.publishing.publication import Publication

_NARROW = "features.narrow"


class SetArrays(ABC):
    """Arrays that go on from `n_sets` sets, of which readers may have seen `n_whole`."""

    def __init__(
        self, publication: Publication, n_whole: int, n_sets: int, next_id: int | None
    ) -> None:
        self._publication, self.root = publication, publication.root
        self.n_whole, self._next_id = n_whole, next_id
        self.n_sets = self._n_at_start = n_sets
        self._arrays: dict[str, GrowingArray] = {}
        self._dimension = 0
        self.ids: dict[Any, int] = {}
        """The position of each set that has an id. One that was added again has the later."""

    @abstractmethod
    def _after_adding(self) -> None:
        """Called when the arrays are in step again."""

    @abstractmethod
    def _before_rewriting(self) -> None:
        """Called before features that were written are replaced."""

    def _open_all(self) -> None:
        if self.n_sets:
            self._reopen()
        else:
            self._start()
        self.ids = {id_: position for position, id_ in enumerate(self.column("ids"))}

    def _start(self) -> None:
        remove_all([self._publication.draft / name for name in ARRAYS])
        self._n_features = 0
        self._create("offsets", np.dtype(np.int64)).extend(np.zeros(1, np.int64))

    def _create(self, name: str, dtype: np.dtype, *row_shape: int) -> GrowingArray:
        is_large = name in (*PER_FEATURE, _NARROW)
        GrowingArray.create(self._publication.draft / name, dtype, *row_shape, is_large=is_large)
        self._arrays[name] = self._open(name)
        return self._arrays[name]

    def _open(self, name: str) -> GrowingArray:
        return GrowingArray(self._publication.draft / name, self._publication.ticket.check)

    def _reopen(self) -> None:
        """Cut every array back to the sets that are known to be good."""
        self._n_features = int(self._open("offsets").read(self.n_sets, self.n_sets + 1)[0])
        lengths = array_lengths(self.n_sets, self._n_features)
        self._arrays = {}
        for name in (name for name in ARRAYS if (self.root / name / METADATA).exists()):
            array, length = self._open(name), lengths[name]
            if name in (*COLUMNS, "weights") and len(array) < length and not self.n_whole:
                array.location.remove()  # it first appeared after the checkpoint
                continue
            array.truncate(length)
            array.read(max(length - 1, 0), length)  # Zarr would refill a missing chunk with zeros
            self._arrays[name] = array

    def columns(self) -> set[str]:
        return self._arrays.keys() & COLUMNS

    def column(self, name: str) -> list[Any]:
        """The ids, labels or groups so far; empty if the store has none."""
        return self._arrays[name].read(0, self.n_sets).tolist() if name in self._arrays else []

    @property
    def carried(self) -> Carried | None:
        """The extras that new features must have, or None if the first are still to come."""
        if not (self._n_features or self.n_whole):
            return None
        positions = self._arrays.get("positions")
        return 0 if positions is None else positions.row_shape[0], "weights" in self._arrays

    def change_carried(self, n_coordinates: int, is_weighted: bool) -> None:
        """In a store that no reader has seen, drop the positions so far or add weights of 1."""
        if not n_coordinates and "positions" in self._arrays:
            self._publication.ticket.check()
            place = self._arrays.pop("positions").location
            (place / METADATA).remove()  # first, so that a kill leaves no array with holes
            place.remove()
        if is_weighted and "weights" not in self._arrays:
            weights = self._create("weights", np.dtype(np.float64))
            for start in range(0, self._n_features, weights.chunk_rows):
                weights.extend(np.ones(min(weights.chunk_rows, self._n_features - start)))
            weights.flush()

    def add(
        self,
        features: np.ndarray,
        sizes: Sequence[int] | np.ndarray,
        columns: Mapping[str, np.ndarray],
        may_repeat: bool = False,
    ) -> None:
        """Add sets whose features lie end to end, with their ids, labels and groups.

        If ids `may_repeat`, an `edit` must drop the earlier sets.
        """
        offsets = offsets_of(np.asarray(sizes))

        def name(row: int) -> tuple[str, int]:
            place = min(int(np.searchsorted(offsets, row, side="right")), len(sizes)) - 1
            count = self.n_sets - self._n_at_start + place
            known = columns["ids"].tolist()[place] if "ids" in columns else count
            return f"set {known!r}", row - offsets[place]

        if (row := first_non_finite_row(features)) is not None:
            raise InputError(
                "{}, row {} holds NaN or an infinite value. ".format(*name(row))
                + "Drop or fill that feature."
            )
        self._dimension = self._dimension or features.shape[1]
        if len(features):
            self._add_features(np.asarray(features), name(0)[0])
            self._add_extras(features, name(0)[0])
        if "ids" in columns or self._next_id is None:
            self._next_id = None
        else:  # the ids were positions until sets were removed, and none is used again
            columns = {**columns, "ids": self._next_id + np.arange(len(sizes))}
            self._next_id += len(sizes)
        for column in COLUMNS:
            self._add_column(column, columns.get(column), len(sizes), may_repeat)
        self._arrays["offsets"].extend(self._n_features + offsets[1:])
        self._n_features += len(features)
        self.n_sets += len(sizes)
        self._after_adding()

    def _add_features(self, features: np.ndarray, name: str) -> None:
        if not self._n_features and not self.n_whole:
            self._create("features", features.dtype, features.shape[1])
        array = self._arrays["features"]
        check_dimension(features.shape[1], array.row_shape[0], name)
        if (cast := exactly_as(features, array.dtype)) is None:
            wider = np.promote_types(array.dtype, features.dtype)
            cast = None if self.n_whole else exactly_as(features, wider)
            if cast is None or not self._widen(wider):
                raise InputError(
                    f"{name} has {features.dtype} values, which the {array.dtype} of the sets "
                    "before it cannot hold exactly. Convert it, or write all sets to a new store."
                )
        self._arrays["features"].extend(cast)

    def _add_extras(self, features: np.ndarray, name: str) -> None:
        if self.carried:
            check_carried(carried_by(features), self.carried, name)
        for extra, values in extras_of(features).items():
            if extra not in self._arrays:
                self._create(extra, values.dtype, *values.shape[1:])
            array = self._arrays[extra]
            if (cast := exactly_as(values, array.dtype)) is None:  # plain Zarr wrote that array
                raise InputError(
                    f"The {extra} of {self.root} are {array.dtype}, which cannot hold those of "
                    f"{name} exactly. Write all sets to a new store."
                )
            array.extend(cast)

    def _widen(self, dtype: np.dtype) -> bool:
        """Rewrite the features of a store that no reader has seen, if they all stay the same."""
        self._before_rewriting()
        array = self._arrays["features"]
        for name in (_NARROW, "features"):  # there and back, since object stores cannot rename
            copy = self._create(name, dtype, *array.row_shape)
            for start in range(0, len(array), array.chunk_rows):
                if (rows := exactly_as(array.read(start, start + array.chunk_rows), dtype)) is None:
                    return False
                copy.extend(rows)
            array = copy
        self._arrays.pop(_NARROW).location.remove()
        return True

    def _add_column(
        self, name: str, values: np.ndarray | None, count: int, may_repeat: bool
    ) -> None:
        if name not in self._arrays:
            if values is None or (values.dtype.kind == "O" and is_blank(values).all()):
                return
            if self.n_whole:
                raise InputError(f"The new sets have {name}, but those in {self.root} have none.")
            self._create(name, values.dtype).extend(np.full(self.n_sets, "", dtype=object))
        array = self._arrays[name]
        if values is None:
            raise InputError(f"The sets in {self.root} have {name}, so the new ones need them too.")
        if (values.dtype.kind == "O") != (array.dtype.kind == "O"):
            cast = values.astype(str).astype(object) if values.dtype.kind in "iu" else None
        else:
            cast = exactly_as(values, array.dtype)
        if cast is None:
            kind = "text" if array.dtype.kind == "O" else array.dtype
            raise InputError(
                f"The {name} of {self.root} are {kind}, which cannot hold "
                f"{values.tolist()[0]!r}. Write all sets to a new store."
            )
        if name == "ids":
            for place in np.flatnonzero(is_blank(cast)):
                raise InputError(f"The new set {self.n_sets - self._n_at_start + place} has no id.")
            if may_repeat:
                self.ids.update(zip(cast.tolist(), itertools.count(self.n_sets)))
            else:
                register_ids(cast.tolist(), self.ids, self.root)
        array.extend(cast)

    def _flush(self) -> None:
        for array in self._arrays.values():
            array.flush()
