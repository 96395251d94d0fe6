"""What makes any matrix of similarities behave as an array."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpmk.columns import positions_of_ids
from dpmk.errors import InputError, import_extra
from dpmk.tables import with_none


class Matrix:
    """Rows and columns are chosen as in NumPy, or by id: `K[:3, :3]` or `K["a.jpg", "b.jpg"]`."""

    ndim, dtype = 2, np.dtype(np.float64)
    shape: tuple[int, int]
    location: Any
    ids: Any
    labels: Any
    groups: Any
    column_ids: Any
    column_labels: Any
    column_groups: Any

    @abstractmethod
    def to_numpy(self, rows: Any = None, columns: Any = None) -> np.ndarray:
        """The chosen rows and columns (slices, positions, masks or ids), as C-order float64."""

    @abstractmethod
    def row_blocks(self) -> Iterator[tuple[range, np.ndarray]]:
        """The matrix as float32, a band of rows at a time."""

    def to_pandas(self) -> Any:
        """The whole matrix as a DataFrame, labelled with the sets' ids."""
        pandas = import_extra("pandas", "pandas")
        return pandas.DataFrame(self.to_numpy(), self.ids, self.column_ids, copy=False)

    def to_xarray(self) -> Any:
        """The whole matrix as a DataArray, with ids, labels and groups along `row` and `column`."""
        along = {
            "row": {"row": self.ids, "label": self.labels, "group": self.groups},
            "column": {
                "column": self.column_ids,
                "column_label": self.column_labels,
                "column_group": self.column_groups,
            },
        }
        coordinates = {
            name: (axis, with_none(values))
            for axis, columns in along.items()
            for name, values in columns.items()
            if values is not None
        }
        xarray = import_extra("xarray", "pandas")
        return xarray.DataArray(self.to_numpy(), coordinates, tuple(along), name="gram")

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (row for _, block in self.row_blocks() for row in block.astype(np.float64))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A stored matrix becomes an array only by a copy.")
        return self.to_numpy().astype(dtype or self.dtype, copy=False)

    def __getitem__(self, key: Any) -> Any:
        """Only the rows and columns that the key names are read."""
        keys = list(key) if isinstance(key, tuple) else [key]
        if len(keys) > 2 or any(one is None for one in keys):
            raise InputError(f"Choose rows, or rows and columns, not {key!r}.")
        keys = [slice(None) if one is Ellipsis else one for one in [*keys, ...][:2]]
        read, picks = [], list[Any]()
        for one, positions in zip(keys, self.positions_of(*keys), strict=True):
            if isinstance(one, slice):
                read.append(positions)
                picks.append(slice(None))
            else:
                read.append(np.unique(positions))
                picks.append(read[-1].searchsorted(positions))
        return self.to_numpy(*read)[tuple(picks)]

    def positions_of(self, rows: Any, columns: Any) -> tuple[np.ndarray, np.ndarray]:
        return self._chosen(rows, self.ids), self._chosen(columns, self.column_ids)

    def _chosen(self, key: Any, ids: np.ndarray) -> np.ndarray:
        key = slice(None) if key is None else positions_of_ids(ids, key, self.location)
        try:
            return np.arange(len(ids))[key]
        except (IndexError, TypeError) as error:
            raise InputError(f"Cannot select from {len(ids)} sets: {error}") from error
