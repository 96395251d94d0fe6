import shutil

import dask.array
import numpy as np
import pytest
import xarray
import zarr

import dpmk
from tests.samples import clustered_sets, labels_of

SETS = clustered_sets(21)
IDS = [f"sét {position}" for position in range(len(SETS))]


@pytest.fixture(scope="module")
def matrix():
    return dpmk.DAPMK().fit_transform(SETS).astype(np.float32)


@pytest.fixture(scope="module")
def gram(tmp_path_factory):
    path = tmp_path_factory.mktemp("gram") / "features.zarr"
    store = dpmk.write_store(path, SETS, IDS, labels_of(len(SETS)), np.arange(len(SETS)) // 3)
    return dpmk.compute_gram(store, tile_size=8)


@pytest.fixture
def copy(gram, tmp_path):
    return shutil.copytree(gram.location.path, tmp_path / "copy.zarr")


@pytest.mark.parametrize(
    "selection",
    [None, slice(3, 19), slice(None, None, -2), [20, 0, 9, 9, -3], [], np.arange(21) % 4 == 0],
    ids=["all", "slice", "backwards", "positions", "none", "mask"],
)
def test_any_selection_reads_as_numpy_would(gram, matrix, selection):
    index = slice(None) if selection is None else selection
    found = gram.to_numpy(selection, selection)
    assert (found.dtype, found.flags.c_contiguous) == (np.float64, True)
    np.testing.assert_array_equal(found, matrix[index][:, index])
    np.testing.assert_array_equal(gram.to_numpy(columns=selection), matrix[:, index])


@pytest.mark.parametrize("selection", [[21], [0.5], [True, False]])
def test_an_impossible_selection_is_refused(gram, selection):
    with pytest.raises(dpmk.InputError, match="21 sets"):
        gram.to_numpy(selection)


def test_blocks_dask_and_distances_agree_with_the_matrix(gram, matrix):
    np.testing.assert_array_equal(np.vstack([block for _, block in gram.row_blocks()]), matrix)
    np.testing.assert_array_equal(gram.to_dask().compute(), matrix)
    np.testing.assert_array_equal(gram.to_distances(), np.sqrt(2 - 2 * matrix.astype(float)))
    assert not gram.to_distances().diagonal().any()


@pytest.mark.filterwarnings("error::UserWarning")
def test_plain_zarr_dask_and_xarray_read_it(gram, matrix):
    path = gram.location.path
    group = zarr.open_group(path, mode="r")
    assert (group["gram"].dtype, np.isnan(group["gram"].fill_value)) == (np.float32, True)
    assert group.attrs["dpmk"]["format"] == 2
    assert len(dict(group.members(max_depth=None))) > len(list(group))
    np.testing.assert_array_equal(group["gram"][:], matrix)
    np.testing.assert_array_equal(dask.array.from_zarr(str(path), component="gram"), matrix)

    dataset = xarray.open_zarr(path, consolidated=False)
    assert dataset["gram"].dims == ("row", "column")
    np.testing.assert_array_equal(dataset["gram"], matrix)
    np.testing.assert_array_equal(dataset["labels"], labels_of(len(SETS)))
    assert dataset["ids"].values.tolist() == IDS


def test_its_grids_are_the_estimators(gram):
    assert dpmk.open_gram(gram.location).grids == dpmk.DAPMK().fit(SETS).grids_


def test_the_dask_array_refuses_a_chunk_that_has_gone(copy):
    lazy = dpmk.open_gram(copy).to_dask()
    (copy / "gram/c/1/1").unlink()
    with pytest.raises(dpmk.DamagedError, match="missing"):
        lazy.compute()


def test_an_open_gram_does_not_read_the_one_that_replaced_it(gram, copy):
    old = dpmk.open_gram(copy)
    other = dpmk.DAPMK(random_state=1)
    dpmk.compute_gram(gram.header["store"], copy, other, tile_size=8, overwrite=True)
    for read in (old.to_numpy, old.to_dask().compute):
        with pytest.raises(dpmk.StoreError, match="Open it again"):
            read()


def test_other_things_are_not_opened_as_a_gram(gram, tmp_path):
    for path, message in (
        (tmp_path / "missing", "nothing at"),
        (tmp_path, "something else"),
        (gram.header["store"], "a features store"),
    ):
        with pytest.raises(dpmk.StoreError, match=message):
            dpmk.open_gram(path)
    assert not (tmp_path / "missing").exists()
