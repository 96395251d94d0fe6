"""The kernel as a map: one sparse row for each set, whose dot products are the kernel's values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from dpmk.blocks import offsets_of
from dpmk.errors import InputError
from dpmk.estimators.base import SetTransformer, n_threads_of, sets_of
from dpmk.progress import as_progress
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.matching.matrix import sign_sets
from dpmk.pyramid.native.jit import compiled, read_only
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.by_set import check_encodable, encoding_heights, split
from dpmk.pyramid.signing.signatures import SET_BITS, Signatures, level_totals

MAX_VALUES = 2**31 - 1  # scikit-learn's linear models take only 32-bit indices


class _Bins(NamedTuple):
    """The bins of one segment that the fitted sets hold, and the first column of each."""

    keys: np.ndarray
    columns: np.ndarray  # (bins + 1,)


@dataclass(eq=False, repr=False)
class PyramidEncoder(SetTransformer):
    """Writes each bin's count in unary, so that a histogram intersection is a dot product.

    The columns are the bins and counts that `fit` met. So the dot product of two rows is their
    sets' kernel value whenever either set was in the fit.

    Parameters
    ----------
    kernel
        One of dpmk's kernels, `DAPMK()` by default, or a run's `grids`.
    dtype
        Float64, or float32 to save a third of the memory.

    Examples
    --------
    >>> from dpmk import PMK
    >>> x, y = [[0], [4], [8], [12], [16]], [[0], [4], [9], [13], [18]]
    >>> kernel = PMK(n_shifts=0, n_levels=4, finest_side=1, normalize=False)
    >>> rows = PyramidEncoder(kernel).fit([x]).transform([x, y])
    >>> (rows @ rows.T).toarray()[0].round(9)
    array([5.  , 3.25])
    """

    kernel: Any = None
    dtype: Any = np.float64

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(sets_of(X))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_array:
        return self._encode(self._fit(sets_of(X)))

    def transform(self, X: Any) -> sparse.csr_array:
        """One row for each set."""
        check_is_fitted(self)
        return self._encode(self._sign(sets_of(X)))

    def _fit(self, sets: Sets) -> list[Signatures]:
        if self.dtype not in (np.float32, np.float64, "float32", "float64"):
            raise InputError(f"`dtype` must be float32 or float64, not {self.dtype!r}.")
        self.grids_ = fit_grids(self.kernel, sets, n_threads=n_threads_of(self.kernel))
        check_encodable(self.grids_)
        parts = self._sign(sets)
        self._segments = list(_number_columns(parts))
        self._first_top = int(self._segments[-1].columns[-1]) if self._segments else 0
        largest = max(int(part.sizes.max()) for part in parts)
        self._first_dense = self._first_top + largest
        dense = encoding_heights(self.grids_, split(parts[0], np.zeros(1, int))[0])[1]
        self._n_features_out = self._first_dense + len(dense)
        self.n_features_in_ = self.grids_.dimension
        return parts

    def _sign(self, sets: Sets) -> list[Signatures]:
        # Nearly every feature has a mass of at least 1, so this refuses early what it can.
        _check_size(int(self.grids_.capped_sizes(sets.sizes).sum()) * (self.grids_.n_segments + 1))
        return sign_sets(self.grids_, sets, n_threads_of(self.kernel), as_progress(True))

    def _encode(self, parts: Sequence[Signatures]) -> sparse.csr_array:
        grids, n_columns = self.grids_, self._n_features_out
        most = sum(
            level_totals(grids, part.sizes, part.totals)[:, :-1].sum()
            + (part.sizes + n_columns - self._first_dense).sum()
            for part in parts
        )
        _check_size(most)
        indices, values, ends = np.empty(most, np.int32), np.empty(most, self.dtype), [0]
        for one in (one for part in parts for one in split(self._with_columns(part))):
            heights, dense = encoding_heights(grids, one)
            end = _write_row(*one[1:4], heights, ends[-1], indices, values)
            n_top = min(one.size, self._first_dense - self._first_top) if heights[-1] else 0
            rest = np.append(
                self._first_top + np.arange(n_top), self._first_dense + dense.nonzero()[0]
            )
            ends.append(end + len(rest))
            indices[end : ends[-1]] = rest
            values[end : ends[-1]] = np.append(np.full(n_top, heights[-1]), dense[dense != 0])
        rows = values[: ends[-1]], indices[: ends[-1]], np.array(ends, np.int32)
        return sparse.csr_array(rows, shape=(len(ends) - 1, n_columns))

    def _with_columns(self, part: Signatures) -> Signatures:
        """Replace each key by its bin's first column and number of columns, 32 bits each."""
        places = np.zeros(len(part.keys), np.int64)
        for bins, start, stop in zip(
            self._segments, part.starts[:, 0], part.starts[1:, 0], strict=False
        ):
            if len(bins.keys):
                keys = part.keys[start:stop]
                found = np.minimum(np.searchsorted(bins.keys, keys), len(bins.keys) - 1)
                depths = bins.columns[found + 1] - bins.columns[found]
                places[start:stop] = bins.columns[found] << 32 | depths * (bins.keys[found] == keys)
        return part._replace(keys=read_only(places.view(np.uint64)))


def _check_size(n_values: int) -> None:
    if n_values > MAX_VALUES:
        raise InputError(
            f"The rows would hold {n_values:,} values; the limit is {MAX_VALUES:,}. Encode "
            "fewer sets at a time, or use fewer projections or `max_features`."
        )


def _number_columns(parts: Sequence[Signatures]) -> Iterator[_Bins]:
    """Each bin gets as many columns as its largest count."""
    first = 0
    for segment in range(len(parts[0].starts) - 1):
        keys, depths = map(np.concatenate, zip(*(_largest(p, segment) for p in parts), strict=True))
        distinct, inverse = np.unique(keys, return_inverse=True)
        largest = np.zeros(len(distinct), np.uint32)
        np.maximum.at(largest, inverse, depths)
        yield (bins := _Bins(distinct, first + offsets_of(largest)))
        first = bins.columns[-1]


def _largest(part: Signatures, segment: int) -> tuple[np.ndarray, np.ndarray]:
    bins, entries = (slice(*span) for span in part.starts[segment : segment + 2].T)
    firsts = offsets_of(part.holders[bins])[:-1]
    return part.keys[bins], np.maximum.reduceat(part.entries[entries], firsts) >> SET_BITS


@compiled
def _write_row(
    starts: np.ndarray,
    places: np.ndarray,
    counts: np.ndarray,
    heights: np.ndarray,
    end: int,
    indices: np.ndarray,
    values: np.ndarray,
) -> int:
    for segment in range(len(starts) - 1):
        for entry in range(starts[segment], starts[segment + 1]):
            place = np.int64(places[entry])
            for step in range(min(counts[entry], place & 0xFFFFFFFF) if heights[segment] else 0):
                indices[end], values[end] = (place >> 32) + step, heights[segment]
                end += 1
    return end
