import struct

import h5py
import numpy as np
import pytest
import scipy.io

from dpmk import InputError
from dpmk.ingest.arrays import cutting


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_new_matlab(path, **arrays):
    """MATLAB's -v7.3: HDF5 after a 512-byte banner, with each array's axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            if isinstance(values, list):
                cells = [file.create_dataset(f"#refs#/{n}", data=v.T) for n, v in enumerate(values)]
                file[name] = np.array([[cell.ref] for cell in cells], dtype=h5py.ref_dtype)
                file[name].attrs["MATLAB_class"] = np.bytes_("cell")
            else:
                file[name] = np.atleast_2d(values).T
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SAVERS = {
    "a.npz": np.savez,
    "zipped.npz": np.savez_compressed,
    "a.h5": save_hdf5,
    "a.mat": lambda path, **arrays: scipy.io.savemat(path, arrays),
    "new.mat": save_new_matlab,
}


@pytest.fixture(params=SAVERS)
def save(request, source, monkeypatch):
    monkeypatch.setattr(cutting, "BATCH_BYTES", 100)

    def save(prefix="", **arrays):
        SAVERS[request.param](path := source / (prefix + request.param), **arrays)
        return path

    return save


def lists(sets):
    return [features.tolist() for features in sets]


def padded(sets, value=0):
    return np.stack([np.pad(s, [(0, 6 - len(s)), (0, 0)], constant_values=value) for s in sets])


def test_a_folder_has_a_set_in_each_file(source, sets, ingest):
    for name, features in zip(["cat/10.npy", "cat/2.npy", "dog/1.npy"], sets, strict=True):
        (source / name).parent.mkdir(exist_ok=True)
        np.save(source / name, np.asfortranarray(features).astype(">f4"))
    np.save(source / "dog/none.npy", [])
    for litter in (".DS_Store", "cat/._2.npy", "README.txt"):
        (source / litter).write_bytes(b"\0\5\26\7")
    store = ingest(source).store
    assert store.ids.tolist() == ["cat/2.npy", "cat/10.npy", "dog/1.npy", "dog/none.npy"]
    assert store.labels.tolist() == ["cat", "cat", "dog", "dog"]
    assert lists(store) == [*lists([sets[1], sets[0], sets[2]]), []]


def test_features_are_found_by_their_usual_name(save, sets, read):
    path = save(features=sets[0], coords=np.ones((6, 2)))
    assert read(path) == {path.name: sets[0].tolist()}


def test_key_picks_among_arrays(save, sets, read):
    path = save(sift=sets[0], places=np.ones((6, 2)))
    with pytest.raises(InputError, match=r"`key`, from .*'sift' \(6, 4\)"):
        read(path)
    assert read(path, key="sift") == {path.name: sets[0].tolist()}
    assert read(path, key="sift", transpose=True) == {path.name: sets[0].T.tolist()}


def test_alike_arrays_are_a_set_each(save, sets, read):
    assert read(save(a=sets[0], b=sets[1])) == {"a": sets[0].tolist(), "b": sets[1].tolist()}


@pytest.mark.parametrize("how", ["lengths", "mask", "flat", "offsets", "named"])
def test_padding_is_cut_away(save, sets, ingest, how):
    lengths, flat = np.array([6, 4, 2]), np.concatenate(sets)
    arrays = {
        "lengths": {"x": padded(sets), "lengths": lengths},
        "mask": {"x": padded(sets, 9), "mask": (np.arange(6) < lengths[:, None]).astype("u1")},
        "flat": {"x": flat, "lengths": lengths},
        "offsets": {"x": flat, "offsets": np.array([0, 6, 10, 12])},
        "named": {"x": padded(sets), "counts": lengths},
    }[how]
    path = save(**arrays, labels=np.array([7, 8, 7]))
    store = ingest(path, lengths="counts" if how == "named" else None).store
    assert (lists(store), store.labels.tolist()) == (lists(sets), ["7", "8", "7"])


def test_labels_may_be_an_array(source, sets, ingest):
    np.savez(source / "a.npz", X=np.stack([sets[0], -sets[0]]), y=[3, 4])
    np.save(source / "y.npy", ["cat", "dog"])
    assert "left out 'y'" in ingest(source / "a.npz").notes[0]
    assert ingest(source / "a.npz", labels="y").store.labels.tolist() == ["3", "4"]
    assert ingest(source, labels=source / "y.npy").store.labels.tolist() == ["cat", "dog"]


def test_lengths_may_be_in_a_file_of_their_own(source, sets, read):
    np.save(source / "x.npy", np.asfortranarray(padded(sets)))
    np.save(source / "n.npy", [6, 4, 2])
    (source.parent / "n.txt").write_text("6\n4\n2\n")
    expected = {f"x.npy:{n}": features.tolist() for n, features in enumerate(sets)}
    assert read(source, lengths=source / "n.npy") == expected
    assert read(source / "x.npy", lengths=source.parent / "n.txt") == expected


@pytest.mark.parametrize("order", [1, -1])
def test_zero_rows_without_lengths_are_ambiguous(source, sets, read, order):
    np.save(source / "x.npy", batch := padded(sets)[:, ::order])
    with pytest.raises(InputError, match=r"set 'x.npy:1' .* all-zero row.*`padding=0`"):
        read(source)
    assert list(read(source, padding=0).values()) == lists(s[::order] for s in sets)
    assert list(read(source, padding="none").values()) == batch.tolist()


def test_files_padded_to_one_size_are_ambiguous(source, sets, read):
    for number, features in enumerate(padded(sets)):
        np.save(source / f"{number}.npy", features)
    with pytest.raises(InputError, match=r"1\.npy.*`padding=0`"):
        read(source)
    assert list(read(source, padding=0).values()) == lists(sets)


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ({"mask": np.arange(6) >= np.array([[6], [4], [2]])}, "invert it"),
        ({"mask": np.ones((3, 5))}, "mask has shape"),
        ({"lengths": [7, 4, 2]}, "at most 6"),
        ({"lengths": [6, 4.5, 2]}, "whole numbers"),
        ({"lengths": [6, 4, 2], "labels": [1, 2]}, "3 sets, but its labels"),
    ],
)
def test_side_arrays_that_do_not_fit_are_refused(source, sets, read, sides, message):
    np.savez(source / "x.npz", x=padded(sets), **sides)
    with pytest.raises(InputError, match=message):
        read(source)


def test_a_mask_of_something_else_can_be_passed_over(source, sets, read):
    np.savez(source / "x.npz", features=sets[0], mask=np.ones((9, 9)))
    with pytest.raises(InputError, match="`padding='none'`"):
        read(source)
    assert read(source, padding="none") == {"x.npz": sets[0].tolist()}


def test_matlab_cells_are_sets(source, sets, read):
    cells = np.empty(4, object)
    cells[:] = [*sets, np.empty((0, 0))]
    scipy.io.savemat(source / "old.mat", {"bags": cells, "ids": np.array(list("abcd"), object)})
    save_new_matlab(source / "new.mat", bags=sets)
    assert read(source / "old.mat") == dict(zip("abcd", [*lists(sets), []], strict=True))
    assert list(read(source / "new.mat").values()) == lists(sets)


def test_hloc_descriptors_are_columns_even_in_a_square_set(source, sets, ingest):
    names, halves = ["db/1.jpg", "db/2.jpg", "query/night/1.jpg"], [s.astype("f2") for s in sets]
    with h5py.File(source / "feats.h5", "w") as file:
        for name, features in zip(names, halves, strict=True):
            file[f"{name}/descriptors"] = features.T
            file[f"{name}/keypoints"] = np.ones((len(features), 2))
    store = ingest(source).store
    assert (store.ids.tolist(), store.labels.tolist()) == (names, ["db", "db", "query/night"])
    assert (store.dtype, lists(store)) == (np.float16, lists(halves))


def test_keypoints_show_when_descriptors_are_rows(source, sets, read):
    save_hdf5(source / "f.h5", **{"a/descriptors": sets[0], "a/keypoints": np.ones((6, 2))})
    with pytest.raises(InputError, match="`transpose=False`"):
        read(source)
    assert read(source, transpose=False) == {"a": sets[0].tolist()}


def test_a_group_without_descriptors_is_reported(source, sets, read):
    save_hdf5(source / "f.h5", **{"a/descriptors": sets[0].T, "b/keypoints": np.ones((6, 2))})
    with pytest.raises(InputError, match="group 'b'"):
        read(source)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


def test_nothing_is_unpickled(source, read):
    np.save(source / "a.npy", np.array([Trap()]))
    np.savez(source / "a.npz", sets=np.array([Trap()]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(InputError, match=r"numpy\.savez"):
            read(source / name)


def test_absurd_sizes_are_refused(source, read):
    with open(source / "a.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 128)}
        np.lib.format.write_array_header_1_0(file, header)
    with h5py.File(source / "a.h5", "w") as file:
        file.create_dataset("features", (10**7, 128), "f4", chunks=(64, 128))
    (source / "a.psl").write_bytes(struct.pack("<3i", 1, 128, 2**31 - 1))
    for path in source.iterdir():
        with pytest.raises(InputError, match=f"{path.name}.*claims"):
            read(path)
