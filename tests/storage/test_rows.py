import pickle

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

import dpmk
from dpmk.errors import DamagedError
from dpmk.storage.files.location import Location
from dpmk.storage.files.rows import RowReader
from tests.samples import flip_a_bit

VALUES = np.arange(23 * 4, dtype=np.float32).reshape(23, 4) * (np.arange(23) // 5 != 2)[:, None]
LAYOUTS = {
    "default": {},
    "raw": {"compressors": None},
    "checksummed": {"compressors": [BloscCodec(), Crc32cCodec()]},
    "gzip": {"compressors": GzipCodec()},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "transposed": {"filters": TransposeCodec(order=(1, 0))},
    "sharded": {"shards": (10, 4)},
    "split rows": {"chunks": (5, 3)},
    "dotted keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "v2": {"zarr_format": 2},
    "v2 Fortran": {"zarr_format": 2, "order": "F"},
    "v2 big-endian": {"zarr_format": 2, "dtype": ">f4"},
}


def reader_of(path, layout):
    options = {"shape": VALUES.shape, "chunks": (5, 4), "dtype": "f4", **layout}
    zarr.create_array(path, **options)[...] = VALUES
    return RowReader(zarr.open_array(path, mode="r"), Location.of(path))


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_reads_as_zarr_reads_it(tmp_path, name):
    """One chunk is all zeros, so Zarr does not write it."""
    reader = pickle.loads(pickle.dumps(reader_of(tmp_path / "a", LAYOUTS[name])))
    for start, stop in (0, 23), (3, 4), (4, 7), (5, 10), (7, 7), (9, 21), (21, 23), (23, 23):
        assert_array_equal(reader.read(start, stop), VALUES[start:stop])


@pytest.mark.parametrize("name", ["default", "raw", "checksummed", "v2"])
def test_the_usual_layouts_need_no_zarr_pipeline(tmp_path, monkeypatch, name):
    reader = reader_of(tmp_path / "a", LAYOUTS[name])
    monkeypatch.delattr("dpmk.storage.files.rows.read_selection")
    assert_array_equal(reader.read(2, 10), VALUES[2:10])


def test_a_damaged_chunk_is_refused(tmp_path):
    reader = reader_of(tmp_path / "a", {"compressors": Crc32cCodec()})
    flip_a_bit(tmp_path / "a/c/1/0")
    with pytest.raises(DamagedError):
        reader.read(0, 10)


def test_a_group_of_arrays_reads_in_one_dtype_and_allows_a_shapeless_empty_set(tmp_path):
    group = zarr.open_group(tmp_path / "sets.zarr", mode="w")
    group.create_array("a", shape=(0, 0), chunks=(1, 1), dtype="f8")
    group.create_array("b", data=VALUES)
    group.create_array("c", data=VALUES.astype(np.uint8))
    store = dpmk.open_store(tmp_path / "sets.zarr")
    assert [(s.shape, s.dtype) for s in store] == [((m, 4), np.float32) for m in (0, 23, 23)]
