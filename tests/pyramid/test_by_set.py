import numpy as np
import pytest

from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids.uniform import DAPMKParameters
from dpmk.pyramid.matching.matrix import sign_sets
from dpmk.pyramid.sets import as_sets
from dpmk.pyramid.signing.by_set import regroup, split
from tests.samples import clustered_sets


def pick(parts, positions):
    every = [one for part in parts for one in split(part)]
    return [every[position] for position in positions]


@pytest.mark.parametrize("n_levels", [1, 4])
@pytest.mark.parametrize("positions", [[], [2], [599, 0, 2, 0, 512], range(599, -1, -1)])
def test_selected_signatures_are_those_of_the_sets_signed_afresh(positions, n_levels):
    sets = as_sets(clustered_sets(600))
    grids = fit_grids(DAPMKParameters(n_components=3, n_pyramids=2, n_levels=n_levels), sets)
    selected = regroup(pick(sign_sets(grids, sets), positions))
    afresh = sign_sets(grids, as_sets(sets[list(positions)])) if positions else []
    assert len(selected) == len(afresh)
    for ours, theirs in zip(selected, afresh, strict=True):
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(one, other, strict=True)


def test_each_segment_of_a_set_counts_all_its_features():
    sets = as_sets(clustered_sets(20))
    grids = fit_grids(DAPMKParameters(n_components=3, n_pyramids=2), sets)
    for size, one in zip(sets.sizes, pick(sign_sets(grids, sets), range(20)), strict=True):
        assert [piece.sum() for piece in np.split(one.counts, one.starts[1:-1])] == [size] * 10
