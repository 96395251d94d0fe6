import numpy as np
import pytest

import dpmk
from dpmk.cluster.gram.tiling import choose_chunk
from tests.samples import clustered_sets


@pytest.mark.parametrize(
    ("sizes", "chunk"),
    [([256] * 30_000, 512), ([50_000] * 1000, 8), ([5] * 10_000 + [2_000_000] * 3, 512)],
)
def test_chunks_shrink_for_large_sets_but_not_for_a_few_of_them(sizes, chunk):
    grids = dpmk.DAPMK().fit(clustered_sets(3)).grids_
    assert choose_chunk(np.array(sizes), grids, tile_size=None) == chunk


def test_many_neighbours_count_towards_a_tiles_memory(tmp_path):
    store = dpmk.write_store(tmp_path / "sets.zarr", clustered_sets(1000, most=2))
    few, many = (dpmk.estimate_gram(store, k=k, tile_size=512) for k in (1, 500))
    assert many.memory_per_thread_bytes - few.memory_per_thread_bytes > 2 * 512 * 499 * 12
