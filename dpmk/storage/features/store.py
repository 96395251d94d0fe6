"""An open feature store: its sets and columns as they were when it was opened."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import zarr

from dpmk.blocks import offsets_of
from dpmk.columns import COLUMNS, as_column, positions_of_ids, register_ids
from dpmk.errors import ChangedError, DamagedError, InputError
from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.sets import REAL_KINDS, Sets
from dpmk.storage.features.conventions import DECLARED_FILLS, fill_values, scaling_of
from dpmk.storage.files.arrays import digest_of, is_chunk, read_selection
from dpmk.storage.files.location import Location, Stamp
from dpmk.storage.files.rows import RowReader
from dpmk.storage.publishing.published import Published
from dpmk.tables import Table, Tabular, table_of


class FeatureStore(Sets, Tabular):
    """Stored sets, which are read only when they are used.

    `store[3]` and `store["cat/1.jpg"]` give one set as an (m, d) array, by position or by id. It is
    a `FeatureSet` if the store has positions or weights. `sizes`, `ids`, `labels` and `groups` have
    a value for each set. `extraction` records how `ingest_files` made the features, or is None.
    """

    dtype: np.dtype
    chunk_features: int
    """How many features are decoded at once, however few are asked for."""

    def __init__(
        self,
        location: Location,
        published: Published | None,
        mark: Location,
        n_sets: int | None = None,
    ) -> None:
        self.location, self._published = location, published
        self.header = published.header if published else {}
        self.extraction = self.header.get("extraction")
        # While sets are being appended, only those of the last finished write are shown.
        writing = self.header.get("writing") or {}
        self._n_shown = writing.get("whole_sets") if n_sets is None else n_sets
        self._mark, self._mark_stamp = mark, mark.stamp()
        self._extras: dict[str, RowReader] = {}
        self._open()
        self._state_when_opened = self._state(len(self))

    def __repr__(self) -> str:
        return f"<FeatureStore {self.location}: {len(self):,} sets of dimension {self.dimension}>"

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, int | np.integer | slice):
            key = positions_of_ids(self.ids, key, self.location)
        return super().__getitem__(key)

    def table(self) -> Table:
        return table_of(id=self.ids, size=self.sizes, label=self.labels, group=self.groups)

    def __getstate__(self) -> dict[str, Any]:
        self.check_unchanged()  # scikit-learn's caches know a store by its pickle
        # Workers need the columns only to name a bad set, and can read them then.
        return {name: value for name, value in vars(self).items() if name not in COLUMNS}

    @cached_property
    def ids(self) -> np.ndarray:
        """Each set's id; its position where the store has none."""
        if (ids := self.column("ids")) is None:
            return self._default_ids()
        register_ids(ids.tolist(), {}, self.location)
        return ids

    @cached_property
    def labels(self) -> np.ndarray | None:
        return self.column("labels")

    @cached_property
    def groups(self) -> np.ndarray | None:
        return self.column("groups")

    @property
    def n_bytes(self) -> np.ndarray:
        """Of each set's features."""
        return self.sizes * self.dimension * self.dtype.itemsize

    def name(self, position: int) -> str:
        return f"set {self.ids.item(position)!r} of {self.location}"

    def check_unchanged(self) -> None:
        """Sets may be appended to a store of dpmk's. Any other change is refused."""
        if self._published:
            self._published.latest()
        if self._state(len(self)) != self._state_when_opened:
            raise ChangedError.of(self.location)

    def check_not_replaced(self) -> None:
        """Whoever replaces a store rewrites its root, so only then is a closer look needed."""
        if (stamp := self._mark.stamp()) != self._mark_stamp:
            self.check_unchanged()
            self._mark_stamp = stamp

    def state_of_first(self, n_sets: int) -> str:
        """While this is the same, so are those sets and their columns. A copy has another."""
        state = self._state_when_opened if n_sets >= len(self) else self._state(n_sets)
        return digest_of(state, self.sizes[:n_sets])

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._reading():
            features = self._read(start, stop)
            if not self._published:
                self._refuse_lost_sets("features", np.asarray(features), start, stop)
                for name, values in extras_of(features).items():
                    if not self._extras[name].array.fill_value:  # whole sets may weigh 1
                        self._refuse_lost_sets(name, np.column_stack([values]), start, stop)
        return features

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._published.reading() if self._published else nullcontext():
                yield
        finally:
            self.check_not_replaced()

    @abstractmethod
    def _open(self) -> None:
        """Find the sets' sizes and dtype."""

    def _state(self, n_sets: int) -> str:
        """Changes when any program writes to the sets or to their columns."""
        return digest_of(chunk_stamps(self.location))

    @abstractmethod
    def _read(self, start: int, stop: int) -> np.ndarray: ...

    @abstractmethod
    def _rows_of(self, position: int) -> tuple[RowReader, int, int]:
        """The array that holds a set, and the set's first and last row in it."""

    @abstractmethod
    def _member(self, name: str) -> Any:
        """The array or group of this name, or None."""

    def _refuse_lost_sets(self, name: str, values: np.ndarray, start: int, stop: int) -> None:
        """Zarr leaves out a chunk that holds only the fill value, so a lost one reads as that."""

        def is_lost(position: int) -> bool:
            rows, first, last = self._rows_of(position)
            rows = self._extras.get(name, rows)
            if not rows.lacks_chunk(first, last):
                return False
            return bool((rows.read(first, last) == (rows.array.fill_value or 0)).all())

        sizes = self.sizes[start:stop]
        first_rows = values[offsets_of(sizes)[:-1][sizes > 0]]
        is_flat = (first_rows == first_rows[:, :1]).all(axis=1)
        if any(map(is_lost, start + np.flatnonzero(sizes)[is_flat])):
            lost = [
                repr(self.ids.item(n)) for n in np.flatnonzero(self.sizes).tolist() if is_lost(n)
            ]
            listed = ", ".join(lost if len(lost) <= 6 else [*lost[:4], "...", lost[-1]])
            place = self.location / name if name in self._extras else self.location
            raise DamagedError(
                f"{place} lacks the chunks of {len(lost):,} set(s), which would read as "
                f"the fill value: {listed}. Restore them. If those sets really are blank, write "
                "the array with Zarr's write_empty_chunks."
            )

    def _default_ids(self) -> np.ndarray:
        return np.arange(len(self))

    def column(self, name: str) -> np.ndarray | None:
        """An array of the store with one value for each set, or None if there is no such."""
        with self._reading():
            if (array := self._member(name)) is None:
                return None
            shape: tuple[int, ...] = getattr(array, "shape", ())
            if not self._fits(shape, len(self)):
                raise InputError(
                    f"{self.location} has {len(self)} sets, but its {name} have shape {shape}."
                )
            return as_column(read_selection(array, slice(len(self))), name)

    def _fits(self, shape: tuple[int, ...], n_rows: int, *row_shape: int) -> bool:
        """Whether an array has this shape, or is longer only because sets are being appended."""
        if shape == (n_rows, *row_shape):
            return True
        is_longer = bool(shape) and shape[1:] == row_shape and shape[0] > n_rows
        return is_longer and (self._n_shown is not None or self._mark.stamp() != self._mark_stamp)

    def _adopt(self, array: zarr.Array) -> None:
        if array.dtype.kind not in REAL_KINDS:
            raise InputError(f"{self.location} holds {array.dtype} values, not real numbers.")
        if scaling_of(array) or (
            any(name in array.attrs for name in DECLARED_FILLS) and fill_values(array)
        ):
            raise InputError(
                f"{self.location} declares a fill value or a scale for its numbers. Read it with "
                "`ingest_files`, which applies them."
            )
        self.dtype, self.dimension = array.dtype, array.shape[-1]


def chunk_stamps(place: Location) -> dict[str, Stamp]:
    return {key: stamp for key, stamp in place.stamps().items() if is_chunk(key)}
