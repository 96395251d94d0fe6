"""A mistake is caught, or mended, whichever kind of file holds it."""

import shlex
import zipfile

import cv2
import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import tifffile
from safetensors.numpy import save_file

import dpmk
from dpmk import InputError
from dpmk.storage.features import writer

SIZES, CLASSES = [3, 5, 4, 2, 6, 3], np.array([1, 1, 1, 0, 0, 0])
OWNERS = np.arange(6).repeat(SIZES)
ROWS = np.random.default_rng(0).standard_normal((23, 4))
SETS = [ROWS[owner == OWNERS].tolist() for owner in range(6)]


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_table(path, arrays):
    columns = {f"f{n}": own for n, own in enumerate(arrays["features"].T)}
    pq.write_table(pa.table(columns | {n: a for n, a in arrays.items() if n != "features"}), path)


ARRAYS = {
    "npz": lambda path, arrays: np.savez(path, **arrays),
    "h5": save_hdf5,
    "mat": scipy.io.savemat,
    "safetensors": lambda path, arrays: save_file(arrays, path),
}
SAVERS = ARRAYS | {"parquet": save_table}


def cured(read, sources, message, **options):
    """What the options that an error offers then give."""
    with pytest.raises(InputError, match=message) as caught:
        read(sources, **options)
    return list(read(sources, **options | caught.value.settings).values())


@pytest.mark.parametrize("kind", SAVERS)
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (CLASSES[OWNERS], "repeats the label"),
        (OWNERS * 7, "like an id"),
        (np.arange(23), "counts the rows"),
        (CLASSES[OWNERS] * (np.arange(23) % 2), "gives the label away"),
    ],
)
def test_a_column_that_is_no_feature_stops_the_run(source, read, kind, column, message):
    features = np.insert(ROWS, 2, column, axis=1)
    SAVERS[kind](source / f"a.{kind}", {"features": features, "who": OWNERS, "y": CLASSES[OWNERS]})
    options = {"id_column": "who", "label_column": "y", "skip_bad": True}
    assert cured(read, source, message, **options) == SETS
    assert len(read(source, **options, feature_columns="0-4")["0"][0]) == 5


@pytest.mark.parametrize("kind", SAVERS)
def test_ids_in_a_file_of_their_own(source, read, kind):
    SAVERS[kind](source / f"a.{kind}", {"features": ROWS})
    np.savetxt(ids := source.parent / "ids.txt", OWNERS + 1, "%d")
    assert cured(read, source, "set_ids", lengths=ids) == SETS


@pytest.mark.parametrize("kind", SAVERS)
def test_data_that_is_all_zero(source, read, kind):
    SAVERS[kind](source / f"a.{kind}", {"features": ROWS * 0, "who": OWNERS})
    with pytest.raises(InputError, match="Every value of every set is 0"):
        read(source, id_column="who")


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize(("value", "ends"), [(0, (1, 0)), (-1, (0, 1)), (9999, (1, 0))])
def test_padding_of_any_value_at_either_end(source, read, kind, value, ends):
    padded = [
        np.pad(s, (np.multiply(ends, 6 - len(s)), (0, 0)), constant_values=value) for s in SETS
    ]
    ARRAYS[kind](source / f"a.{kind}", {"features": np.stack(padded)})
    assert cured(read, source, "may be padding") == SETS


def test_padding_to_the_longest_of_each_batch(source, read):
    for number, own in enumerate(SETS):
        np.save(source / f"{number}.npy", np.pad(own, ((0, number % 3), (0, 0))))
    assert cured(read, source, "as others do") == SETS


def test_an_origin_and_a_sorted_coordinate_are_data(source, read):
    steps = np.random.default_rng(0).integers(1, 9, (6, 20, 3))
    paths = [
        np.vstack([[0, 0, 0], own[: 14 + n].cumsum(axis=0) * [1, 0.3, 0.7]])
        for n, own in enumerate(steps)
    ]
    for number, own in enumerate(paths):
        np.save(source / f"{number}.npy", own)
    assert list(read(source).values()) == [own.tolist() for own in paths]


def test_arrays_beside_a_batch_are_not_passed_over(source, read):
    batch = np.stack([np.vstack([own, ROWS[: 7 - len(own)]]) for own in SETS])
    np.savez(source / "a.npz", features=batch, seq_lens=SIZES)
    assert cured(read, source, "may mark padding") == SETS
    np.savez(source / "a.npz", features=batch, padding_mask=np.arange(7) >= np.c_[SIZES])
    with pytest.raises(InputError, match="true for padding"):
        read(source, mask="padding_mask")
    np.savez(source / "a.npz", features=batch.transpose(1, 2, 0), y=CLASSES)
    with pytest.raises(InputError, match="not along the first axis"):
        read(source)


def test_a_parquet_mask_is_applied(source, read):
    padded = [own + [[9.0, 8, 7, 6]] * (6 - len(own)) for own in SETS]
    mask = [[1] * size + [0] * (6 - size) for size in SIZES]
    pq.write_table(pa.table({"emb": padded, "attention_mask": mask}), source / "a.parquet")
    assert list(read(source).values()) == SETS


def test_infinite_rows_are_dropped_or_capped(source, read):
    np.save(source / "a.npy", [[0, 1], [2, np.inf]])
    assert cured(read, source, "non_finite") == [[[0, 1]]]
    assert read(source, non_finite=9) == {"a.npy": [[0, 1], [2, 9]]}


def test_a_late_verdict_leaves_nothing_to_resume(source, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr("dpmk.ingest.appending.BATCH_BYTES", 1)
    np.savez(source / "a.npz", features=np.column_stack([ROWS, OWNERS]), lengths=SIZES)
    with pytest.raises(InputError, match="like an id"):
        dpmk.ingest_files(source, tmp_path / "s.zarr")
    assert dpmk.ingest_files(source, tmp_path / "s.zarr", ignore_columns=4).store.dimension == 4


def test_a_headerless_bag_table_takes_one_more_command(cli, tmp_path):
    lines = [
        f"bag{owner},row{n},{','.join(map(str, ROWS[n]))},{CLASSES[owner]}.\n"
        for n, owner in enumerate(OWNERS)
    ]
    (tmp_path / "a.data").write_text("".join(lines))
    refusal = cli("ingest", "a.data", "--store", "s.zarr")
    assert refusal.code and not cli(*shlex.split(refusal.err.splitlines()[-1])[1:]).code
    store = dpmk.open_store("s.zarr")
    assert [own.tolist() for own in store] == SETS
    assert store.labels.astype(float).tolist() == CLASSES.tolist()


def test_a_bag_is_positive_if_any_row_is(source, ingest):
    (source / "a.csv").write_text("bag,y,x\na,0,0.5\na,1,0.2\nb,0,0.1\nb,0,0.7\n")
    store = ingest(source, id_column="bag", label_column="y", label_rule="max").store
    assert store.labels.tolist() == ["1", "0"]


def test_a_short_first_row_of_numbers_is_no_title(source, read):
    (source / "a.txt").write_text("0.5,1.5\n" + "1.5,2.5,3.5,4.5,5.5\n" * 6)
    with pytest.raises(InputError, match="cells"):
        read(source)


def save_files(source, names):
    for name, own in zip(names, SETS, strict=False):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(source / name, own)


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["test/cat", "train/cat", "train/dog"], ["cat", "cat", "dog"]),
        (["seg_test/cat", "seg_train/dog"], ["cat", "dog"]),
        (["cat/size=1", "dog/size=2"], ["cat", "dog"]),
        (["bus", "car", "train"], ["bus", "car", "train"]),
        (["kind=cat", "kind=dog", "kind=dog/split=test"], ["cat", "dog", "dog"]),
    ],
)
def test_what_folders_mean(source, ingest, folders, labels):
    save_files(source, [f"{folder}/{n}.npy" for n, folder in enumerate(folders)])
    assert ingest(source).store.labels.tolist() == labels


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["Low", "low", "NA", "high"], ["Low", "Low", "", "high"]),
        (["AA", "Aa", "aa", "AA"], ["AA", "Aa", "aa", "AA"]),
        (["1", "1.0", "0", ""], ["1", "1", "0", ""]),
        (["1,5", "2,25", "3", "NA"], ["1.5", "2.25", "3", ""]),
    ],
)
@pytest.mark.parametrize("ending", ["csv", "csv.zip", "xlsx"])
def test_each_label_has_one_spelling(source, ingest, cells, labels, ending):
    save_files(source, [f"s{n}.npy" for n in range(4)])
    rows = [
        ["case_id", "slide_id", "label"],
        *([f"P{n // 2}", f"s{n}.svs", c] for n, c in enumerate(cells)),
    ]
    text, path = "".join(";".join(row) + "\n" for row in rows), source.parent / f"t.{ending}"
    if ending == "xlsx":
        book = openpyxl.Workbook()
        list(map(book.active.append, rows))
        book.save(path)
    elif ending == "csv":
        path.write_text(text)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("t.csv", text)
    store = ingest(source, labels=path).store
    assert (store.labels.tolist(), store.groups.tolist()) == (labels, ["P0", "P0", "P1", "P1"])


def test_only_a_files_ending_is_stripped_to_find_its_row(source, ingest):
    save_files(source, ["P19.left.npy", "P20.npy"])
    (table := source.parent / "t.csv").write_text("id,label\nP19.right,a\nP20,b\n")
    with pytest.raises(InputError, match=r"no row for 'P19\.left\.npy'"):
        ingest(source, labels=table)


def test_previews_beside_features(source, read):
    save_files(source, ["features/s0.npy"])
    for name in ("s0.png", "s0_mask.png"):
        (source / name).write_bytes(cv2.imencode(".png", np.eye(32, dtype=np.uint8))[1])
    assert cured(read, source, "named like them") == SETS[:1]


def test_pictures_that_would_be_blank(source, read):
    grey = cv2.resize(np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8), (64, 64))
    floats, black = grey.astype(np.float32), np.zeros((64, 64, 3), np.uint8)
    pictures = {"plain.tif": floats, "rgb.tif": np.dstack([floats] * 3)}
    pictures["alpha.png"] = np.dstack([black, 255 - grey])
    for name, value in {"nan.tif": np.nan, "gap.tif": -9999, "huge.tif": -3.4e38}.items():
        pictures[name] = floats.copy()
        pictures[name][0, 0] = value
    for name, picture in pictures.items():
        (source / name).write_bytes(cv2.imencode(name, picture)[1])
    deep, shade = grey.astype(np.uint16) * 9, np.dstack([grey * 0, 255 - grey])
    for name, (pixels, options) in {
        "planar.tif": (np.stack([deep] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
        "shade.tif": (shade, {"photometric": "minisblack", "extrasamples": [2]}),
        "bands.tif": (
            np.dstack([deep] * 3 + [deep.T]),
            {"photometric": "rgb", "extrasamples": [0]},
        ),
        "half.tif": (grey.astype(np.float16), {}),
    }.items():
        tifffile.imwrite(source / name, pixels, **options)
    found = read(source)
    for name in found:
        assert np.corrcoef(np.ravel(found[name]), np.ravel(found["plain.tif"]))[0, 1] > 0.98, name
