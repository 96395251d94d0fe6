import numpy as np
import pytest
import zarr

from dpmk import DamagedError, StoreError
from dpmk.storage.files import arrays
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.header import FORMAT_VERSION, read_header, write_header
from dpmk.storage.publishing.publication import check_place
from tests.samples import flip_a_bit


@pytest.fixture
def root(tmp_path):
    return Location.of(tmp_path)


@pytest.mark.parametrize(
    "values",
    [
        np.zeros(arrays.COLUMN_CHUNK + 1),
        np.arange(12, dtype=np.uint64).reshape(2, 3, 2),
        np.array(["", "ränn", "x" * 300], object),
        np.empty((1, 0), np.int32),
    ],
    ids=["all fill", "cube", "text", "no columns"],
)
def test_an_array_comes_back_as_it_was(root, values):
    arrays.write_array(root, values)
    found = arrays.read_array(root)
    assert found.dtype == values.dtype
    np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize("name", ["c/1", "zarr.json"])
@pytest.mark.parametrize("spoil", [flip_a_bit, lambda file: file.unlink()], ids=["flip", "delete"])
def test_damage_never_reads_as_values(root, name, spoil):
    arrays.write_array(root, np.zeros(arrays.COLUMN_CHUNK * 2))
    spoil(root.path / name)
    with pytest.raises(DamagedError):
        arrays.read_array(root)


def test_raw_chunks_are_what_zarr_would_have_written(root):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    arrays.write_raw_metadata(root, shape=(2, 3), chunks=(2, 3), dtype=np.float32)
    arrays.write_chunk(root / "c/0/0", values[0], values[1])
    np.testing.assert_array_equal(zarr.open_array(root.path, mode="r")[:], values)

    zarr.open_array(root.path, mode="r+")[:] = values + 1
    assert arrays.read_chunk(root / "c/0/0", 24)[0].tobytes() == (values + 1).tobytes()
    with pytest.raises(DamagedError):
        arrays.read_chunk(root / "c/0/0", 16)


def test_a_later_format_is_refused(root):
    arrays.write_group(root, {"dpmk": {"kind": "gram", "format": FORMAT_VERSION + 1}})
    with pytest.raises(StoreError, match="Upgrade dpmk"):
        read_header(root)


def test_only_an_empty_place_or_one_of_the_same_kind_may_be_written(root):
    (root / ".DS_Store").write(b"")
    assert not check_place(root, "gram")
    arrays.write_group(root)
    with pytest.raises(StoreError, match="dpmk did not write"):
        check_place(root, "gram")
    write_header(root, {"kind": "gram", "finished": None})
    assert check_place(root, "gram")
    with pytest.raises(StoreError, match="a gram store"):
        check_place(root, "features")
