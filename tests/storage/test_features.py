import pickle

import numpy as np
import pytest
import zarr

import dpmk

ROWS = np.arange(1.0, 25).reshape(12, 2)


def flat_store(path, offsets=(0, 5, 5, 12), zarr_format=3, **columns):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    root.create_array("features", data=ROWS, chunks=(4, 2))
    for name, values in {"offsets": offsets, **columns}.items():
        root.create_array(name, data=np.array(values))
    return path


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_plain_zarr_group_is_a_store(tmp_path, zarr_format):
    store = dpmk.open_store(flat_store(tmp_path, zarr_format=zarr_format, labels=[4, 5, 4]))
    copy = pickle.loads(pickle.dumps(store))
    assert [s.tolist() for s in copy] == [ROWS[:5].tolist(), [], ROWS[5:].tolist()]
    assert (copy.ids.tolist(), copy.labels.tolist(), copy.groups) == ([0, 1, 2], [4, 5, 4], None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"offsets": [0, 7, 5, 12]}, "backwards at set 1"),
        ({"offsets": [0, 5, 11]}, "number of features, 12"),
        ({"labels": [1, 2]}, "3 sets, but its labels"),
        ({"ids": [1, 2, 1]}, "share the id 1"),
    ],
)
def test_arrays_that_disagree_are_refused(tmp_path, arrays, message):
    with pytest.raises(dpmk.InputError, match=message):
        dpmk.open_store(flat_store(tmp_path, **arrays))


def test_an_array_for_each_set_is_read_in_natural_order(tmp_path):
    root = zarr.open_group(tmp_path, mode="w")
    root.create_array("set10", data=ROWS[:3])
    root.create_array("set2", data=ROWS[3:])
    store = dpmk.open_store(tmp_path)
    assert store.ids.tolist() == ["set2", "set10"]
    assert store[1].tolist() == ROWS[:3].tolist()


def test_a_bare_array_is_read_unless_it_may_be_padded(tmp_path):
    cube = zarr.create_array(tmp_path, data=ROWS.reshape(3, 4, 2))
    assert dpmk.open_store(tmp_path)[2].tolist() == ROWS[8:].tolist()
    cube[2, 3] = 0
    with pytest.raises(dpmk.InputError, match="padding"):
        dpmk.open_store(tmp_path)[2]


def test_a_mistyped_path_is_not_created(tmp_path):
    with pytest.raises(dpmk.StoreError, match="no feature store"):
        dpmk.open_store(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
