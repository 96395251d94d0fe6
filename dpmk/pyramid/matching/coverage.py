"""How many of one set's bins another set holds too, however much else that holds."""

from collections.abc import Sequence

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.matching.pairing import Others, Pairing
from dpmk.pyramid.signing.signatures import SET_BITS, SET_MASK, Signatures, frozen_signatures


class HeldBins:
    """Some sets' bins at some levels, each with a mass of 1.

    A bin is left out if its mass is under `least` times its set's mean.
    """

    def __init__(
        self, grids: Grids, part: Signatures, levels: Sequence[int], least: float = 0.0
    ) -> None:
        self._grids, self._levels = grids, list(levels)
        owners, masses = part.entries & SET_MASK, part.entries >> SET_BITS
        segments = np.arange(grids.n_segments).repeat(np.diff(part.starts[:, 1]))
        of_entries, shape = segments % (grids.n_levels - 1), (len(part.sizes), grids.n_levels - 1)
        cells = owners * shape[1] + of_entries
        means = np.bincount(cells, masses) / np.bincount(cells).clip(1)
        is_kept = np.isin(of_entries, levels) & (masses >= least * means[cells])
        holders = np.diff(offsets_of(is_kept)[offsets_of(part.holders)]).astype(np.uint16)
        starts = [
            offsets_of(kept)[edges]
            for kept, edges in zip((holders > 0, is_kept), part.starts.T, strict=True)
        ]
        totals = np.bincount(cells[is_kept], minlength=shape[0] * shape[1]).reshape(shape)
        fields = part.keys[holders > 0], owners[is_kept] | 1 << SET_BITS, holders[holders > 0]
        self._signatures = frozen_signatures(
            part.sizes, np.column_stack(starts), *fields, totals, part.pooled
        )

    def compare(self, others: Others) -> tuple[np.ndarray, np.ndarray]:
        """The share of the bins that each other set holds, and the pooled vectors' cosines.

        They are float32, (levels, these sets, others) and (these sets, others).
        """
        pairing = Pairing(self._grids, self._signatures, others)
        cosines, totals = pairing.cosines(), self._signatures.totals.clip(1).astype(np.float32)
        shares = np.empty((len(self._levels), *cosines.shape), np.float32)
        for level, own in zip(self._levels, shares, strict=True):
            np.divide(pairing.intersections(level), totals[:, [level]], out=own)
        return shares, cosines
