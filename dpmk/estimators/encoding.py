"""The kernel as a map: one sparse row for each set, whose dot products are the kernel's values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from dpmk.blocks import offsets_of
from dpmk.errors import InputError
from dpmk.estimators.base import SetTransformer, n_threads_of
from dpmk.pyramid.grids.kinds import fit_grids
from dpmk.pyramid.matching.matrix import sign_sets
from dpmk.pyramid.native.jit import compiled, read_only
from dpmk.pyramid.sets import Sets, as_sets
from dpmk.pyramid.signing.by_set import segment_values, split
from dpmk.pyramid.signing.signatures import SET_BITS, Signatures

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
    kernel : one of dpmk's kernels, `DAPMK()` by default, or a run's `grids`.
    dtype : float64, or float32 to save a third of the memory.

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
        self._fit(as_sets(X))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> sparse.csr_array:
        return self._encode(self._fit(as_sets(X)))

    def transform(self, X: Any) -> sparse.csr_array:
        """One row for each set."""
        check_is_fitted(self)
        return self._encode(self._sign(as_sets(X)))

    def _fit(self, sets: Sets) -> list[Signatures]:
        if self.dtype not in (np.float32, np.float64, "float32", "float64"):
            raise InputError(f"`dtype` must be float32 or float64, not {self.dtype!r}.")
        self.grids_ = fit_grids(self.kernel, sets)
        parts = self._sign(sets)
        self._segments = list(_number_columns(parts))
        self._first_top = int(self._segments[-1].columns[-1]) if self._segments else 0
        largest = max(int(part.sizes.max()) for part in parts)
        self._n_features_out = self._first_top + largest + 1  # the last is the empty sets'
        self.n_features_in_ = self.grids_.dimension
        return parts

    def _sign(self, sets: Sets) -> list[Signatures]:
        if (n_values := self._most_values(self.grids_.capped_sizes(sets.sizes))) > MAX_VALUES:
            raise InputError(
                f"The rows would hold {n_values:,} values; the limit is {MAX_VALUES:,}. Encode "
                "fewer sets at a time, or use fewer projections or `max_features`."
            )
        return sign_sets(self.grids_, sets, n_threads_of(self.kernel))

    def _most_values(self, sizes: np.ndarray) -> int:
        return int(sizes.sum()) * (self.grids_.n_segments + 1) + len(sizes)

    def _encode(self, parts: Sequence[Signatures]) -> sparse.csr_array:
        grids, n_columns = self.grids_, self._n_features_out
        most = sum(self._most_values(part.sizes) for part in parts)
        indices, values = np.empty(most, np.int32), np.empty(most, self.dtype)
        heights, ends = np.sqrt(segment_values(grids)), [0]
        for one in (one for part in parts for one in split(self._with_columns(part))):
            scale = grids.weights[0] * one.size if grids.parameters.normalize and one.size else 1
            own = heights / scale**0.5
            end = _write_row(*one[1:], own, ends[-1], indices, values)
            top = np.arange(self._first_top, min(self._first_top + one.size, n_columns - 1))
            if not one.size and grids.parameters.normalize:
                top, own = np.array([n_columns - 1]), np.ones(1)
            ends.append(end + len(top))
            indices[end : ends[-1]], values[end : ends[-1]] = top, own[-1]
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
