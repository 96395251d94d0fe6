import pickle

import numpy as np
import pytest
import zarr

import dpmk
from dpmk.errors import ChangedError, DamagedError, InputError
from dpmk.pyramid.feature_set import FeatureSet
from dpmk.storage.files import growing

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.standard_normal((20, 4), np.float32)
POSITIONS, WEIGHTS = RANDOM.standard_normal((20, 3)), RANDOM.random(20)
OFFSETS = np.array([0, 0, 7, 8, 8, 20])


def split(values):
    return np.split(values, OFFSETS[1:-1])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(growing, "CHUNK_BYTES", 48)


@pytest.fixture
def store(tmp_path):
    return dpmk.write_store(tmp_path / "s", split(FEATURES), positions=POSITIONS, weights=WEIGHTS)


def plain_store(path, fill_value=0, **extras):
    group = zarr.open_group(path, mode="w")
    group.create_array("features", data=FEATURES)
    group.create_array("offsets", data=OFFSETS)
    for name, values in extras.items():
        group.create_array(name, data=values, chunks=(4, *values.shape[1:]), fill_value=fill_value)
    return dpmk.open_store(path)


def assert_holds_all(store):
    assert (store.n_coordinates, store.is_weighted) == (3, True)
    for sets in (list(store), store[[0, 1, 2, 3, 4]], split(store.read(0, 5))):
        assert [own.tolist() for own in sets] == [own.tolist() for own in split(FEATURES)]
    for own, positions, weights in zip(store, split(POSITIONS), split(WEIGHTS), strict=True):
        assert np.array_equal(own.positions, positions)
        assert np.array_equal(own.weights, weights)


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        np.ndarray.tolist,
        zarr.array,
        split,
        lambda values: (own.tolist() for own in split(values)),
        lambda values: np.array(split(values), dtype=object),
    ],
)
def test_extras_come_back_exactly_however_they_were_given(tmp_path, form):
    extras = {"positions": form(POSITIONS), "weights": form(WEIGHTS)}
    assert_holds_all(dpmk.write_store(tmp_path / "s", iter(split(FEATURES)), **extras))


def test_a_batch_of_pairs_is_not_taken_for_flat_positions(tmp_path):
    cube = np.arange(8.0).reshape(2, 2, 2)
    store = dpmk.write_store(tmp_path / "s", cube, positions=cube + 1, weights=cube[0])
    assert (store[1].positions.tolist(), store[1].weights.tolist()) == ([[5, 6], [7, 8]], [2, 3])


def test_copies_and_pickles_keep_the_extras_and_a_replacement_need_not(store, tmp_path):
    assert_holds_all(pickle.loads(pickle.dumps(store)))
    assert_holds_all(dpmk.write_store(tmp_path / "s", store, overwrite=True))
    assert type(dpmk.write_store(tmp_path / "s", [FEATURES], overwrite=True)[0]) is np.ndarray
    assert not (tmp_path / "s/positions").exists()


def test_widening_the_features_keeps_the_extras(tmp_path):
    sets = [np.ones((3, 4), np.uint8), FEATURES[3:]]
    store = dpmk.write_store(tmp_path / "s", sets, positions=POSITIONS)
    assert store.dtype == np.float32
    assert np.array_equal(store.read(0, 2).positions, POSITIONS)


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"weights": WEIGHTS[:-1]}, "more features than the weights"),
        ({"weights": np.ones(21)}, "20 features, but weights for more"),
        ({"positions": split(POSITIONS)[:-1]}, "more sets than the arrays of positions"),
        ({"positions": [*split(POSITIONS), []]}, "5 sets, but positions for more"),
        ({"positions": FEATURES}, r"set 0, the positions have shape \(0, 4\)"),
        ({"weights": np.where(np.arange(20) == 9, -1, 1)}, "set 4, row 1 has a negative weight"),
        ({"positions": POSITIONS * np.nan}, "set 1, the positions hold NaN"),
        ({"weights": [*split(WEIGHTS)[:-1], None]}, "set 4 has no positions or weights"),
        ({"weights": 2}, "Expected arrays as the weights"),
    ],
)
def test_bad_extras_are_refused_and_leave_nothing(tmp_path, extras, message):
    with pytest.raises(InputError, match=message):
        dpmk.write_store(tmp_path / "s", split(FEATURES), **extras)
    assert not (tmp_path / "s/zarr.json").exists()


def test_an_append_needs_the_stores_extras_and_disturbs_no_reader(store, tmp_path):
    new = FeatureSet(FEATURES, POSITIONS + 1, WEIGHTS + 1)
    for unlike in (FeatureSet(new, POSITIONS), FeatureSet(new, POSITIONS[:, :2], WEIGHTS)):
        with pytest.raises(InputError, match=r"set 1 has .* have 3-D positions and weights"):
            dpmk.write_store(tmp_path / "s", [new, unlike], append=True)
    assert_holds_all(dpmk.open_store(tmp_path / "s"))
    grown = dpmk.write_store(tmp_path / "s", [new], append=True)
    assert np.array_equal(grown[5].positions, POSITIONS + 1)
    assert np.array_equal(grown[5].weights, WEIGHTS + 1)
    store.check_unchanged()
    assert_holds_all(store)


def test_a_store_without_weights_takes_none(tmp_path):
    dpmk.write_store(tmp_path / "s", [FEATURES])
    with pytest.raises(InputError, match="set 0 has weights"):
        dpmk.write_store(tmp_path / "s", [FEATURES], weights=WEIGHTS, append=True)


def test_weights_that_plain_zarr_added_are_read_and_never_rounded(tmp_path):
    dpmk.write_store(tmp_path / "s", [FEATURES])
    zarr.open_group(tmp_path / "s").create_array("weights", data=np.arange(20))
    assert dpmk.open_store(tmp_path / "s")[0].weights.tolist() == list(range(20))
    with pytest.raises(InputError, match="int64, which cannot hold"):
        dpmk.write_store(tmp_path / "s", [FEATURES], weights=WEIGHTS, append=True)


@pytest.mark.parametrize("row", [0, 19])
@pytest.mark.parametrize("name", ["positions", "weights"])
def test_an_edit_of_an_extra_is_noticed(store, tmp_path, name, row):
    zarr.open_array(tmp_path / "s" / name)[row] = 9
    with pytest.raises(ChangedError):
        store.check_unchanged()


@pytest.mark.parametrize("chunk", ["positions/c/1/0", "weights/c/1"])
def test_a_lost_chunk_is_damage(store, tmp_path, chunk):
    (tmp_path / "s" / chunk).unlink()
    with pytest.raises(DamagedError, match="is missing"):
        store.read(0, 5)
    assert chunk in dpmk.verify(tmp_path / "s")[0]


def test_plain_zarr_writes_extras(tmp_path):
    assert_holds_all(plain_store(tmp_path, positions=POSITIONS, weights=WEIGHTS))
    (tmp_path / "weights/c/1").unlink()
    with pytest.raises(DamagedError, match=r"weights lacks the chunks of 1 set.*: 2\."):
        dpmk.open_store(tmp_path).read(0, 5)
    assert plain_store(tmp_path, 1, weights=np.ones(20))[4].weights.tolist() == [1] * 12


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"weights": np.ones(5)}, r"weights of .*mine have shape \(5,\).*\(20,\)"),
        ({"positions": FEATURES}, r"positions of .*mine have shape \(20, 4\)"),
        ({"weights": WEIGHTS * 1j}, "not real numbers"),
        ({"weights": np.where(np.arange(20) == 9, -1, 1)}, "set 4 of .*mine, row 1 has a negative"),
        ({"positions": POSITIONS * np.nan}, "set 1 of .*mine, the positions hold NaN"),
    ],
)
def test_bad_extras_in_a_plain_store_are_named(tmp_path, extras, message):
    with pytest.raises(InputError, match=message):
        plain_store(tmp_path / "mine", **extras).read(0, 5)


def test_info_shows_the_extras(store, cli):
    facts = cli("info", "s", "--json").json
    assert (facts["n_coordinates"], facts["weighted"]) == (3, True)
