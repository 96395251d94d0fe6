import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.io
from pyarrow import parquet

from dpmk import InputError, ingest_files
from dpmk.ingest import appending
from dpmk.ingest.api import read_sets
from dpmk.storage.features import writer

SIZES = [3, 0, 2]
FEATURES = np.arange(1, 21, dtype=np.float32).reshape(5, 4) ** 2
POSITIONS, WEIGHTS = np.arange(10).reshape(5, 2) + 0.1, np.arange(5) + 0.3
ARRAYS = {"features": FEATURES, "coords": POSITIONS, "w": WEIGHTS}
MASK = np.array([[1, 1, 1, 0], [0, 0, 0, 0], [1, 1, 0, 0]], bool)


@pytest.fixture(autouse=True)
def a_checkpoint_for_each_set(monkeypatch):
    monkeypatch.setattr(appending, "BATCH_BYTES", 1)
    monkeypatch.setattr(writer, "SECONDS_BETWEEN_CHECKPOINTS", -1)


def split(values):
    return np.split(values, np.cumsum(SIZES)[:-1])


def padded(mask):
    batches = {name: np.full((3, 4, *array.shape[1:]), np.nan) for name, array in ARRAYS.items()}
    for name, batch in batches.items():
        batch[mask] = ARRAYS[name]
    return batches


def assert_holds_all(store, is_weighted=True):
    found = store.read(0, len(store))
    assert np.array_equal(found, FEATURES)
    assert np.array_equal(found.positions, POSITIONS)
    assert np.array_equal(found.weights, WEIGHTS if is_weighted else None)


def save_slides(folder, **has_coords):
    for name, has in has_coords.items():
        np.savez(folder / name, features=FEATURES, **({"coords": POSITIONS} if has else {}))


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        (ARRAYS, {}),
        ({**ARRAYS, "features": FEATURES.T}, {"transpose": True}),
        ({**ARRAYS, "features": FEATURES[np.newaxis]}, {}),
        ({**ARRAYS, "lengths": SIZES}, {}),
        ({**padded(MASK), "lengths": SIZES}, {}),
        ({**padded(MASK[:, [0, 3, 1, 2]]), "mask": MASK[:, [0, 3, 1, 2]]}, {}),
        (padded(MASK[:, ::-1]), {"padding": "nan"}),
        ({"x": FEATURES, "xy": POSITIONS, "w": WEIGHTS}, {"positions": "xy"}),
    ],
)
@pytest.mark.parametrize("suffix", ["npz", "mat", "h5"])
def test_extras_are_cut_like_the_features(source, ingest, arrays, options, suffix):
    if suffix == "npz":
        np.savez(source / "a.npz", **arrays)
    elif suffix == "mat":
        scipy.io.savemat(source / "a.mat", arrays)
    else:
        with h5py.File(source / "a.h5", "w") as file:
            file.update(arrays)
    assert_holds_all(ingest(source, feature_weights="w", **options).store)


def test_cells_have_cells_of_extras(source, ingest):
    cells = {name: np.array(split(values), dtype=object) for name, values in ARRAYS.items()}
    scipy.io.savemat(source / "a.mat", cells)
    assert_holds_all(ingest(source, feature_weights="w").store)


def test_hlocs_keypoints_are_the_positions(source, ingest):
    with h5py.File(source / "a.h5", "w") as file:
        for name, features, points in zip("abc", split(FEATURES), split(POSITIONS), strict=True):
            file.create_group(f"db/{name}.jpg").update(descriptors=features.T, keypoints=points)
    assert_holds_all(ingest(source).store, is_weighted=False)


def test_a_name_alone_makes_no_extra(source, ingest):
    np.savez(source / "a.npz", features=FEATURES, coords=POSITIONS[:3], weights=WEIGHTS[:3])
    result = ingest(source)
    assert (type(result.store[0]), result.notes) == (np.ndarray, [])
    with pytest.raises(InputError, match=r"`positions='coords'`.*\(3, 2\).*\(5, 2\) or \(5, 3\)"):
        ingest(source, positions="coords")
    with pytest.raises(InputError, match="`feature_weights='mass'` is none of"):
        ingest(source, feature_weights="mass")


def test_weights_that_were_not_asked_for_get_a_note(source, ingest):
    np.savez(source / "a.npz", features=FEATURES, weights=WEIGHTS)
    result = ingest(source)
    assert not result.store.is_weighted
    assert "`feature_weights='weights'`" in result.notes[0]


def test_a_set_with_bad_positions_is_named_and_can_do_without(source, ingest):
    coords = np.where(POSITIONS > 9, np.nan, POSITIONS)
    np.savez(source / "a.npz", features=FEATURES, coords=coords, lengths=SIZES)
    with pytest.raises(InputError, match=r"'a.npz:2'.*NaN.*row 1.*`positions='none'`"):
        ingest(source)
    assert len(ingest(source, skip_bad=True).store) == 2
    assert type(ingest(source, positions="none").store[2]) is np.ndarray


@pytest.mark.parametrize("lacking", "abc")
def test_positions_that_only_some_files_have_are_left_out(source, ingest, lacking):
    save_slides(source, **{name: name != lacking for name in "abc"})
    result = ingest(source)
    assert [type(features) for features in result.store] == [np.ndarray] * 3
    assert "Left out the positions" in result.notes[0]
    assert [type(found.features) for found in read_sets(source)] == [np.ndarray] * 3


@pytest.mark.parametrize("has_coords", [True, False])
def test_a_stopped_ingest_goes_on_with_its_extras(source, tmp_path, has_coords):
    np.savez(source / "a.npz", **ARRAYS, lengths=SIZES)
    (source / "b.npz").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"b\.npz"):
        ingest_files(source, tmp_path / "s", feature_weights="w")
    np.savez(source / "b.npz", **(ARRAYS if has_coords else {"features": FEATURES, "w": WEIGHTS}))
    result = ingest_files(source, tmp_path / "s", append=True)
    found = result.store.read(0, 4)
    assert (result.n_added, found.weights.tolist()) == (1, WEIGHTS.tolist() * 2)
    assert np.array_equal(found.positions, np.tile(POSITIONS, (2, 1)) if has_coords else None)


def test_a_store_without_positions_takes_sets_that_have_them(source, tmp_path):
    save_slides(source, a=False)
    ingest_files(source, tmp_path / "s")
    save_slides(source, b=True)
    with pytest.raises(InputError, match="has 2-D positions, but the store's sets have no"):
        ingest_files(source, tmp_path / "s", append=True, positions="coords")
    result = ingest_files(source, tmp_path / "s", append=True)
    assert (len(result.store), result.store.n_coordinates) == (2, 0)
    assert "Left out the positions" in result.notes[0]
    assert type(read_sets(source / "b.npz", result.store.extraction)[0].features) is np.ndarray


def test_a_store_with_positions_refuses_sets_without(source, ingest, tmp_path):
    save_slides(source, a=True)
    store = ingest_files(source, tmp_path / "s").store
    save_slides(source, b=False)
    with pytest.raises(InputError, match=r"'b.npz' has no positions.*new store"):
        ingest_files(source, tmp_path / "s", append=True)
    with pytest.raises(InputError, match=r"'b.npz' has no positions.*`positions='none'`"):
        read_sets(source, store.extraction)
    assert len(ingest(source, like=tmp_path / "s", positions="none").store) == 2


def test_a_stored_id_with_other_weights_is_refused(source, tmp_path):
    np.savez(source / "a.npz", **ARRAYS, lengths=SIZES)
    ingest_files(source, tmp_path / "s", feature_weights="w")
    assert ingest_files(source, tmp_path / "s", append=True).n_already_stored == 3
    np.savez(source / "a.npz", **{**ARRAYS, "w": WEIGHTS + 1}, lengths=SIZES)
    with pytest.raises(InputError, match="differs from the set with that id"):
        ingest_files(source, tmp_path / "s", append=True)


@pytest.mark.parametrize("gap", ["", ",,,,,,,\n"], ids=["by Arrow", "cell by cell"])
def test_a_tables_columns_follow_their_rows(source, ingest, tmp_path, gap):
    numbers = np.column_stack([WEIGHTS, FEATURES, POSITIONS]).tolist()
    lines = [f"{'aaabb'[n]},{','.join(map(str, numbers[n]))}\n{gap}" for n in (0, 3, 1, 4, 2)]
    (source / "t.csv").write_text("bag,w,a,b,c,d,x,y\n" + "".join(lines))
    options = {"id_column": "bag", "positions": ["x", "y"], "feature_weights": "w"}
    store = ingest_files(source, tmp_path / "s", **options).store
    assert_holds_all(store)
    assert_holds_all(ingest(source, like=tmp_path / "s").store)
    query = read_sets(source, store.extraction)[1].features
    assert np.array_equal(query.positions, POSITIONS[3:])
    assert np.array_equal(query.weights, WEIGHTS[3:])
    with pytest.raises(InputError, match=r"set 'a', the positions have shape \(3, 1\)"):
        ingest(source, id_column="bag", positions="x")


def test_points_may_be_their_own_positions(source, ingest):
    np.savetxt(source / "cloud.xyz", np.vstack([FEATURES, np.zeros(4)]))
    options = {"feature_columns": "0-", "positions": "0-2", "feature_weights": 3, "padding": 0}
    cloud = ingest(source, **options).store[0]
    assert cloud.tolist() == cloud.positions.tolist() == FEATURES[:, :3].tolist()
    assert cloud.weights.tolist() == FEATURES[:, 3].tolist()


@pytest.mark.parametrize("positions", ["x,y", "coords"])
@pytest.mark.parametrize("is_set_per_row", [False, True])
def test_parquet_holds_extras_beside_vectors(source, ingest, positions, is_set_per_row):
    arrays = {**ARRAYS, "x": POSITIONS[:, 0], "y": POSITIONS[:, 1]}
    columns = {name: pa.array(list(values)) for name, values in arrays.items()}
    if is_set_per_row:
        columns = {name: pa.ListArray.from_arrays([0, 3, 3, 5], of) for name, of in columns.items()}
    bags = list("abc" if is_set_per_row else "aaabb")
    parquet.write_table(pa.table({"bag": bags, **columns}), source / "t.parquet")
    options = {"id_column": "bag", "key": "features", "positions": positions}
    store = ingest(source, feature_weights="w", **options).store
    assert_holds_all(store)
    assert store.dtype == np.float32
    with pytest.raises(InputError, match="'bag' holds string, not the weights"):
        ingest(source, feature_weights="bag", **options)


def test_the_command_keeps_and_reports_extras(cli):
    np.savez("a.npz", **ARRAYS)
    outcome = cli("ingest", "a.npz", "--store", "s", "--feature-weights", "w")
    assert "2-D positions and weights" in outcome.out
    summary = cli("ingest", "a.npz", "--store", "t", "--positions", "none", "--json").json
    assert (summary["n_coordinates"], summary["weighted"]) == (0, False)
