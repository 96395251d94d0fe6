import numpy as np
import pytest

import dpmk
from dpmk.pyramid.sets import as_sets
from dpmk.pyramid.signing.merging import gather
from dpmk.pyramid.signing.partitions import sign
from tests.cluster.jobs import assert_matrix, assert_neighbours
from tests.samples import clustered_sets, flip_a_bit

SETS = clustered_sets(120)


def matrix_of(result, sets):
    return dpmk.DAPMK(grids=result.grids).fit_transform(sets).astype(np.float32)


@pytest.mark.parametrize("kernel", [dpmk.DAPMK(2), dpmk.AutoPMK(n_trees=2)], ids=repr)
def test_gathered_signatures_are_those_of_signing_the_sets_together(kernel):
    grids, owners = kernel.fit(SETS).grids_, np.random.default_rng(0).integers(4, size=120)
    pieces = []
    for places in (np.flatnonzero(owners == owner) for owner in range(4)):
        own = as_sets([one for place in places for one in (SETS[place], -SETS[place])])
        pieces.append((sign(grids, own, range(len(own))), np.arange(0, len(own), 2), places))
    for found, expected in zip(gather(pieces), sign(grids, as_sets(SETS), range(120)), strict=True):
        assert found.dtype == expected.dtype and found.tolist() == expected.tolist()


def test_only_a_row_that_has_used_up_its_spares_is_matched_again(tmp_path):
    store = dpmk.write_store(tmp_path / "s", SETS)
    top = dpmk.compute_neighbours(store, k=2)
    best = np.argsort(-matrix_of(top, SETS)[0], kind="stable")[1:]
    for gone, is_matched in (best[:1], False), (best[1:7], True):
        store = dpmk.remove_sets(store, gone)
        top = dpmk.compute_neighbours(store, k=2)
        assert (0 < top.report.pairs_matched < 20 * len(store)) == is_matched
        assert_neighbours(top.location, matrix_of(top, store), 2)


def test_an_update_mends_what_it_would_have_copied(tmp_path):
    gram = dpmk.compute_gram(dpmk.write_store(tmp_path / "s", SETS), tile_size=32)
    flip_a_bit(gram.location.path / "gram/c/2/1")
    flip_a_bit(next(gram.location.path.glob("signatures/*/c/0")))
    store = dpmk.remove_sets(tmp_path / "s", 7)
    forecast = dpmk.estimate_gram(store, tile_size=32)
    assert forecast.tiles_to_compute == 0 and forecast.disk_bytes >= 4 * 119**2
    assert_matrix(dpmk.compute_gram(store, tile_size=32).location, matrix_of(gram, store))
