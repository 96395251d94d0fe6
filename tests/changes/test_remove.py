import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec

import dpmk
from tests.cluster.jobs import assert_refused, contents
from tests.samples import clustered_sets, with_places_and_weights

SETS = clustered_sets(12)


def every_byte(*folders):
    return b"".join(content for folder in folders for content in contents(folder).values())


def test_no_file_keeps_a_trace_of_a_removed_patient(cli, files, tmp_path, monkeypatch):
    plain = BloscCodec(clevel=0, shuffle="noshuffle")  # so that the values can be looked for
    monkeypatch.setattr("dpmk.storage.files.growing.BloscCodec", lambda **_: plain)
    store = dpmk.ingest_files("files", "s.zarr", overwrite=True, group_pattern="^p.").store
    jobs = [("gram",), ("gram", "--top-k", 3), ("index", "--kernel", "dapmk")]
    for job in jobs:
        assert cli(*job, "--store", "s.zarr").code == 0
    gram, place = dpmk.open_gram("s.gram.zarr"), store.ids.tolist().index("b/p1-7.npy")
    others = gram.signatures().of_rows(np.flatnonzero(store.groups != "p1"))
    keys = np.setdiff1d(
        gram.signatures().of_rows(np.array([place]))[0].keys,
        np.concatenate([one.keys for one in others]),
    )
    own = store[place][0], gram.means()[place], gram.hashes[place], keys[-1]
    traces = [b"p1-7", *(values.tobytes() for values in own)]
    folders = list(tmp_path.glob("*.zarr"))
    assert all(trace in every_byte(*folders) for trace in traces)

    removed = cli("remove", "--store", "s.zarr", "--group", "p1", "--json")
    assert removed.json["n_removed"] == 4 and "brings them back" in removed.err
    for job in jobs:
        assert cli(*job, "--store", "s.zarr").code == 0
    assert not any(trace in every_byte(*folders) for trace in traces)


def test_sets_keep_their_numbers_and_extras_and_no_number_is_used_again(tmp_path):
    sets = with_places_and_weights(SETS)
    store = dpmk.remove_sets(dpmk.write_store(tmp_path / "s", sets[:10]), [0, "4", 9])
    for own, number in zip(store, store.ids.tolist(), strict=True):
        assert own.tolist() == sets[number].tolist()
        assert own.weights.tolist() == sets[number].weights.tolist()
    grown = dpmk.write_store(tmp_path / "s", sets[10:], append=True)
    assert grown.ids.tolist() == [1, 2, 3, 5, 6, 7, 8, 10, 11]
    assert dpmk.verify(tmp_path / "s") == []


def test_a_plain_zarr_store_loses_the_rows_of_its_own_arrays_too(tmp_path):
    group = zarr.open_group(tmp_path / "s", mode="w", attributes={"study": "x"})
    group.create_array("features", data=np.concatenate(SETS))
    group.create_array("offsets", data=np.cumsum([0, *map(len, SETS)]))
    group.create_array("fold", data=np.arange(12) * 10)
    store = dpmk.remove_sets(tmp_path / "s", 5)
    assert store.column("fold").tolist() == (store.ids * 10).tolist()
    assert [own.tolist() for own in store] == [SETS[number].tolist() for number in store.ids]
    assert zarr.open_group(tmp_path / "s").attrs["study"] == "x"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a/p0-0.npy", "p1-1"], "Did you mean 'b/p1-1.npy'"),
        (["--group", "p77"], "has no group 'p77'"),
        ([], "Give the ids"),
        ([word for n in range(6) for word in ("--group", f"p{n}")], "no sets"),
    ],
)
def test_a_mistake_removes_nothing(cli, files, tmp_path, arguments, message):
    before = contents(tmp_path / "s.zarr")
    assert_refused(cli("remove", "--store", "s.zarr", *arguments), message)
    assert "b/p1-1.npy" in cli("remove", "--store", "s.zarr", "--group", "p1", "--dry-run").out
    assert contents(tmp_path / "s.zarr") == before
