"""Each kind of file gives the values that were put into it."""

import anndata
import flowio
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
import zarr
from safetensors.numpy import save_file

import dpmk
from dpmk import InputError
from dpmk.formats import FORMATS

OWNERS = np.repeat([0, 1, 2], [6, 4, 2])


def holds(store, sets):
    return [own.tolist() for own in store] == [own.tolist() for own in sets]


def cells(*columns):
    grid = np.empty((len(columns[0]), len(columns)), object)
    for place, column in enumerate(columns):
        for row, value in enumerate(column):
            grid[row, place] = value
    return grid


def test_each_format_has_a_reader():
    from importlib.util import find_spec

    assert all(find_spec(f"dpmk.ingest.readers.{name}") for name in FORMATS)


def test_safetensors_in_bfloat16(source, sets, ingest):
    rounded = [own.astype(ml_dtypes.bfloat16) for own in sets]
    save_file(dict(zip(["d1", "d2", "d10"], rounded, strict=True)), source / "a.safetensors")
    store = ingest(source).store
    assert store.ids.tolist() == ["d1", "d2", "d10"]
    assert holds(store, [own.astype(np.float32) for own in rounded])
    save_file({"x": np.vstack(sets), "lengths": np.array([6, 4, 2])}, source / "a.safetensors")
    assert holds(ingest(source).store, sets)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_anndata_is_cut_by_a_column_of_obs(source, sets, ingest, layout):
    mixed = np.random.default_rng(0).permutation(12)
    rows, owners = np.vstack(sets)[mixed], OWNERS[mixed]
    names = [str(n) for n in range(12)]
    obs = pd.DataFrame({"sample": pd.Categorical(owners), "ill": owners > 0}, names)
    data = anndata.AnnData(layout(rows), obs, obsm={"X_pca": rows[:, :2]})
    data.write_h5ad(source / "a.h5ad")
    store = ingest(source, id_column="sample", label_column="ill").store
    assert holds(store, [rows[owners == int(name)] for name in store.ids])
    assert store.labels.tolist() == [str(name != "0") for name in store.ids]
    reduced = ingest(source, id_column="sample", key="obsm/X_pca").store
    assert holds(reduced, [own[:, :2] for own in store])
    with pytest.raises(InputError, match="id_column") as caught:
        ingest(source)
    assert caught.value.settings == {"id_column": "sample"}


def test_torch_gives_tensors_and_runs_nothing(source, sets, ingest):
    torch = pytest.importorskip("torch")
    tensors = [torch.from_numpy(own).bfloat16() for own in sets]
    labels, ids = ["a", "b", "a"], [2**60 + n for n in range(3)]
    for content in [
        (tensors, labels),
        {
            n: {"features": t[None], "label": y}
            for n, t, y in zip(ids, tensors, labels, strict=True)
        },
        {"features": tensors, "labels": labels, "ids": ids},
    ]:
        torch.save(content, source / "a.pt")
        store = ingest(source).store
        assert holds(store, [own.float() for own in tensors])
        assert store.labels.tolist() == labels
        assert isinstance(content, tuple) or store.ids.tolist() == list(map(str, ids))

    class Trap:
        def __reduce__(self):
            return open, (str(source / "ran"), "w")

    torch.save({"features": Trap()}, source / "a.pt")
    with pytest.raises(InputError, match="could run code"):
        ingest(source)
    assert not (source / "ran").exists()


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow(source, sets, ingest, writer):
    table = pa.table({"id": list("abc"), "emb": [own.tolist() for own in sets]})
    with writer(source / "data-00000-of-00001.arrow", table.schema) as file:
        file.write_table(table)
    assert holds(ingest(source, id_column="id").store, sets)


def test_sparks_vectors_in_parts_that_split_a_set(source, ingest):
    dense = {"type": 1, "size": None, "indices": None, "values": [1.5, 2.0, 3.0]}
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [7.0]}
    table = pa.table({"bag": list("abab"), "features": [dense, sparse, sparse, dense]})
    for part in (0, 1):
        pq.write_table(table[2 * part : 2 * part + 2], source / f"part-0000{part}-c000.parquet")
    rows = np.array([[1.5, 2, 3], [0, 0, 7]])
    assert holds(ingest(source, id_column="bag").store, [rows, rows[::-1]])


def test_relational_arff(source, ingest):
    (source / "a.arff").write_text(
        "@relation r\n@attribute name {a,b}\n@attribute bag relational\n@attribute x numeric\n"
        "@attribute y numeric\n@end bag\n@attribute class {0,1}\n@data\n"
        'a,"1,2\\n3,4.5",1\nb,"5,6",?\n'
    )
    store = ingest(source).store
    assert holds(store, [np.array([[1, 2], [3, 4.5]]), np.array([[5, 6]])])
    assert (store.ids.tolist(), store.labels.tolist()) == (["a", "b"], ["1", ""])


def test_fcs_leaves_out_the_time(source, sets, ingest):
    with open(source / "a.fcs", "wb") as file:
        flowio.create_fcs(file, sets[0].ravel().tolist(), ["FSC", "Time", "CD3", "CD4"])
    assert holds(ingest(source).store, [sets[0][:, [0, 2, 3]]])


def test_fcs_columns_follow_their_markers(source, sets, ingest):
    for name, order in {"a.fcs": [0, 1], "b.fcs": [1, 0]}.items():
        markers, values = np.take(["CD3", "CD4"], order).tolist(), sets[0][:, order]
        with open(source / name, "wb") as file:
            flowio.create_fcs(file, values.ravel().tolist(), ["FL1", "FL2"], markers)
    assert holds(ingest(source).store, [sets[0][:, :2]] * 2)


def test_point_clouds(source, ingest):
    points = "0.5 1 2\n3 4 5.5\n6 7 9\n"
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    (source / "a.off").write_text(f"OFF3 1 0\n{points}3 0 1 2\n")
    (source / "b.ply").write_text(
        f"ply\nformat ascii 1.0\nelement vertex 3\n{axes}end_header\n{points}"
    )
    (source / "c.pcd").write_text(
        "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 3\nHEIGHT 1\n"
        f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS 3\nDATA ascii\n{points}"
    )
    assert holds(ingest(source).store, [np.loadtxt(points.splitlines())] * 3)
    for path in (source / "b.ply", source / "c.pcd"):
        path.write_text(path.read_text().removesuffix("6 7 9\n"))
        with pytest.raises(InputError, match="cut short"):
            ingest(path)


@pytest.mark.parametrize(("name", "dtype"), [("a.fvecs", "<f4"), ("a.bvecs", "u1")])
def test_vecs(source, sets, ingest, name, dtype):
    rows = np.abs(50 * sets[0]).astype(dtype)
    content = b"".join(np.int32(4).tobytes() + row.tobytes() for row in rows)
    (source / name).write_bytes(content)
    assert holds(ingest(source).store, [rows])
    (source / name).write_bytes(content[:-1])
    with pytest.raises(InputError, match="cut short"):
        ingest(source)


def test_matlab_sparse_cells_and_structs(source, sets, ingest):
    flat, labels = np.vstack(sets).astype(float), [1, 1, 0]
    for variables, options in [
        ({"features": scipy.sparse.csc_matrix(flat), "bag_ids": OWNERS + 1, "labels": labels}, {}),
        ({"data": cells(sets, labels)}, {}),
        (
            {"x": {"data": flat, "ident": {"milbag": OWNERS}, "nlab": np.take(labels, OWNERS)}},
            {"key": "x.data"},
        ),
    ]:
        scipy.io.savemat(source / "a.mat", variables)
        store = ingest(source, **options).store
        assert holds(store, sets)
        assert store.labels.tolist() == ["1", "1", "0"]


def test_the_handles_of_a_matlab_object_are_no_features(source, sets, ingest):
    def save(**arrays):
        with h5py.File(source / "a.mat", "w", userblock_size=512) as file:
            file["t"] = np.ones((6, 2), np.uint32)
            file["t"].attrs.update(MATLAB_class=np.bytes_("table"), MATLAB_object_decode=3)
            file.update(arrays)
        with open(source / "a.mat", "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")

    save()
    with pytest.raises(InputError, match="MATLAB object"):
        ingest(source)
    save(x=sets[0].T)
    assert holds(ingest(source).store, sets[:1])


def test_a_bare_zarr_arrays_fill_value_and_scale(source, ingest):
    stored = np.array([[[-99, -99], [2, 4], [6, 10]], [[2, 8], [4, 2], [-99, -99]]], np.int16)
    attributes = {"_FillValue": -99, "scale_factor": 0.5}
    zarr.create_array(source / "a.zarr", data=stored, attributes=attributes)
    with pytest.raises(InputError, match="declares a fill value or a scale"):
        dpmk.open_store(source / "a.zarr")
    assert holds(ingest(source / "a.zarr").store, [stored[0, 1:] / 2, stored[1, :2] / 2])
    zarr.create_array(source / "b.zarr", data=stored, fill_value=-99)
    with pytest.raises(InputError, match="may be padding"):
        dpmk.open_store(source / "b.zarr")[0]
