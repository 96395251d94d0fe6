import numpy as np
import pytest
from distributed import Client

import dpmk
from dpmk.cluster.pieces import Piece
from dpmk.storage.publishing.publication import Publication
from tests.samples import clustered_sets
from tests.search.samples import KERNEL, best_of, kernel_between

SETS = clustered_sets(60)
IDS = [f"set {n}" for n in range(60)]


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dpmk.write_store("a.zarr", SETS[:40], ids=IDS[:40], labels=np.arange(40))
    return dpmk.build_index("a.zarr", "index.zarr", KERNEL, n_bits=512)


def assert_holds(sets):
    index = dpmk.open_index("index.zarr")
    expected = best_of(kernel_between(index.grids, SETS, sets), 3)
    for method in ("exact", "hash"):
        np.testing.assert_array_equal(index.search(SETS, 3, method), expected)
    return index


def test_a_grown_store_adds_only_its_new_sets(index):
    dpmk.write_store("a.zarr", SETS[40:], ids=IDS[40:], labels=np.arange(20), append=True)
    assert dpmk.build_index("a.zarr", "index.zarr").n_added == 20
    assert assert_holds(SETS).ids.tolist() == IDS
    assert dpmk.build_index("a.zarr", "index.zarr").n_added == 0
    assert index.search(SETS[:1], 99, "hash").positions.shape == (1, 40)  # it was open all along


def test_another_store_is_appended_once(index):
    dpmk.write_store("b.zarr", SETS[40:], ids=IDS[40:], groups=["g"] * 20)
    with pytest.raises(dpmk.StoreError, match="`append"):
        dpmk.build_index("b.zarr", "index.zarr")
    for store, n_added in (("b.zarr", 20), ("b.zarr", 0), ("a.zarr", 0)):
        assert dpmk.build_index(store, "index.zarr", append=True).n_added == n_added
    index = assert_holds(SETS)
    assert index.ids.tolist() == IDS
    assert index.groups.tolist() == [""] * 40 + ["g"] * 20
    np.testing.assert_array_equal(index.labels, [*range(40), *[np.nan] * 20])


def test_stores_without_ids_that_grow_in_turn_are_numbered_on(tmp_path):
    for name, sets in (("a", SETS[:5]), ("b", SETS[5:9]), ("a", SETS[9:11]), ("a", SETS[11:12])):
        store = dpmk.write_store(tmp_path / name, sets, append=(tmp_path / name).exists())
        index = dpmk.build_index(store, tmp_path / "index", n_bits=0, append=True)
    assert index.ids.tolist() == list(range(12))
    assert index.search(SETS[:12], 1).positions.ravel().tolist() == list(range(12))


@pytest.mark.parametrize(
    ("sets", "ids", "options", "message"),
    [
        (SETS[40:], IDS[39:59], {"append": True}, "share the id 'set 39'"),
        ([SETS[0] + 1, *SETS[1:]], IDS, {}, "was not made from"),
        (SETS[:30], IDS[:30], {}, "was not made from"),
        ([np.ones((2, 3))], ["new"], {"append": True}, "dimension 3"),
        ([np.full((2, 6), 1e300)], ["new"], {"append": True}, "too large"),
        (SETS, IDS, {"kernel": dpmk.PMK()}, "another kernel"),
        (SETS, IDS, {"n_bits": 64}, "512 bits"),
        (SETS, IDS, {"n_bits": 100}, "multiple of 64"),
    ],
)
def test_a_refused_change_leaves_the_index_as_it_was(index, sets, ids, options, message):
    dpmk.write_store("b.zarr", sets, ids=ids)
    with pytest.raises(dpmk.DpmkError, match=message):
        dpmk.build_index("b.zarr", "index.zarr", **options)
    assert_holds(SETS[:40])


def stop(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize("options", [{"append": True}, {"overwrite": True}])
def test_a_stopped_job_harms_nothing_and_resumes(index, monkeypatch, options):
    dpmk.write_store("b.zarr", SETS[40:], ids=IDS[40:])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Publication, "commit", stop)
        dpmk.build_index("b.zarr", "index.zarr", KERNEL, **options)
    assert_holds(SETS[:40])
    monkeypatch.setattr(Piece, "sign", None)  # the stopped job's parts must serve
    dpmk.build_index("b.zarr", "index.zarr", KERNEL, **options)
    index = assert_holds(SETS if "append" in options else SETS[40:])
    assert len((index.location / "signatures").names()) == 2 + ("append" in options)


def test_an_unfinished_index_is_refused(index, monkeypatch):
    monkeypatch.setattr(Publication, "commit", stop)
    with pytest.raises(KeyboardInterrupt):
        dpmk.build_index("a.zarr", "new.zarr")
    with pytest.raises(dpmk.StoreError, match="unfinished"):
        dpmk.open_index("new.zarr")


def test_nothing_foreign_is_replaced(index, tmp_path):
    (tmp_path / "index.zarr/notes.txt").write_text("mine")
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/draft.txt").write_text("mine")
    for out in ("index.zarr", "papers", "a.zarr", "a.zarr/inside"):
        with pytest.raises(dpmk.DpmkError, match="another"):
            dpmk.build_index("a.zarr", out, overwrite=True)
    assert (tmp_path / "index.zarr/notes.txt").read_text() == "mine"
    assert (tmp_path / "papers/draft.txt").read_text() == "mine"


def test_a_users_own_client_builds_the_same_parts(index):
    options = {"processes": False, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, protocol="tcp://", **options) as client:
        other = dpmk.build_index("a.zarr", "other.zarr", KERNEL, client, n_bits=512)
    assert (other.location / "parts").names() == (index.location / "parts").names()
