"""Whole kernel matrices in memory, on threads."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from dpmk.blocks import group_into_blocks, offsets_of
from dpmk.progress import Progress, Tally, silent
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.matching.panels import Panels, build_panels
from dpmk.pyramid.matching.tiles import Matcher, mirror_lower_triangle
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.partitions import shares_of, sign
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.threads import map_on_threads

BLOCK_SETS = 4096
BLOCK_BYTES = 2**28

Result = TypeVar("Result")


def map_sets(
    work: Callable[[range], Result], grids: Grids, sets: Sets, n_threads: int, progress: Progress
) -> list[Result]:
    """Work on each partition of the sets, in this process."""

    def reported(part: range) -> Result:
        result = work(part)
        tally.add(len(part))
        return result

    grids.check_sets(sets)
    tally = Tally(progress, "sets", len(sets))
    results = map_on_threads(reported, shares_of(sets.sizes, grids, n_threads), n_threads)
    sets.check_unchanged()
    return results


def sign_sets(
    grids: Grids, sets: Sets, n_threads: int = 1, progress: Progress = silent
) -> list[Signatures]:
    """The signatures of all sets, as consecutive partitions."""
    return map_sets(partial(sign, grids, sets), grids, sets, n_threads, progress)


class Columns:
    """The sets that others are compared with. Their panels are built once, on first use."""

    def __init__(self, grids: Grids, parts: Sequence[Signatures], n_threads: int = 1) -> None:
        self.grids, self.parts, self.n_threads = grids, list(parts), n_threads

    def __len__(self) -> int:
        return sum(len(part.sizes) for part in self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Columns, (self.grids, self.parts, self.n_threads)

    @cached_property
    def blocks(self) -> list[Panels]:
        blocks = group_into_blocks(
            ([len(part.sizes) for part in self.parts], BLOCK_SETS),
            ([part.nbytes for part in self.parts], BLOCK_BYTES),
        )
        return map_on_threads(build_panels, (self.parts[block] for block in blocks), self.n_threads)

    def match(
        self, rows: Sequence[Signatures], dtype: Any = np.float64, progress: Progress = silent
    ) -> np.ndarray:
        """The (rows, columns) kernel matrix."""
        return self._matrix(rows, dtype, progress, lower_triangle=False)

    def gram(self, dtype: Any = np.float64, progress: Progress = silent) -> np.ndarray:
        """These sets against themselves."""
        matrix = self._matrix(self.parts, dtype, progress, lower_triangle=True)
        mirror_lower_triangle(matrix)
        return matrix

    def _matrix(
        self, rows: Sequence[Signatures], dtype: Any, progress: Progress, lower_triangle: bool
    ) -> np.ndarray:
        edges = offsets_of([len(part.sizes) for part in rows])
        matrix = np.empty((edges[-1], len(self)), dtype)
        tally = Tally(
            progress, "pairs", np.diff(edges) @ edges[1:] if lower_triangle else matrix.size
        )

        def fill(panels: Panels, first: int, pending: Iterator[int]) -> None:
            matcher = Matcher(self.grids, panels)
            for index in pending:
                start, stop = edges[index : index + 2]
                last = min(first + len(panels.sizes), stop if lower_triangle else len(self))
                if last > first:
                    matcher.match(rows[index], matrix[start:stop, first:last])
                    tally.add((stop - start) * (last - first))

        first, n_threads = 0, min(self.n_threads, len(rows))
        for panels in self.blocks:
            longest_first = iter(range(len(rows))[::-1])  # one iterator, which all threads drain
            map_on_threads(partial(fill, panels, first), [longest_first] * n_threads, n_threads)
            first += len(panels.sizes)
        return matrix
