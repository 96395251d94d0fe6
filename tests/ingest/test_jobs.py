import sys
import time

import numpy as np
import pytest

import dpmk
from dpmk.cluster.connect import connect
from dpmk.cluster.settings import ClusterSettings
from dpmk.ingest import appending, reading
from dpmk.ingest.api import ingest_files
from dpmk.ingest.readers import numpy as numpy_reader
from dpmk.storage.features import writer as feature_writer


def save_files(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        np.save(folder / f"{number}.npy", np.full((number % 3 + 1, 2), number + 0.5))


def numbers_in(store):
    assert store.ids.tolist() == [f"{int(features[0, 0])}.npy" for features in store]
    return [int(features[0, 0]) for features in store]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def files_read(monkeypatch):
    names, read = [], numpy_reader.read

    def spy(file, options):
        names.append(file.id)
        time.sleep(0.2 * (file.id == "0.npy"))  # so that later files finish first
        return read(file, options)

    monkeypatch.setattr(numpy_reader, "read", spy)
    return names


@pytest.fixture
def eager_checkpoints(monkeypatch):
    monkeypatch.setattr(feature_writer, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(appending, "_BATCH_SECONDS", 0)


def test_order_is_kept_on_a_cluster_and_among_large_files(source, store, monkeypatch, files_read):
    monkeypatch.setattr(reading, "_TASK_FILES", 2)
    monkeypatch.setattr(reading, "_ROUND_TASKS_PER_THREAD", 2)
    monkeypatch.setattr(reading, "STREAMED_BYTES", 1000)
    save_files(source, range(20))
    np.save(source / "12.npy", np.full((100, 2), 12.5))
    with connect(ClusterSettings(workers=2)) as cluster:
        result = ingest_files(source, store, client=cluster.client)
        assert cluster.client.cluster.workers[0].state.executed_count == 10
    assert numbers_in(result.store) == list(range(20))


@pytest.mark.parametrize("seconds", [0, 60])
def test_a_job_begun_without_dask_keeps_its_order(source, store, monkeypatch, seconds):
    monkeypatch.delitem(sys.modules, "distributed")
    monkeypatch.setattr(reading, "_TASK_FILES", 2)
    monkeypatch.setattr(reading, "_QUICK_SECONDS", seconds)
    save_files(source, range(7))
    assert numbers_in(ingest_files(source, store).store) == list(range(7))


def test_append_reads_only_new_files(source, store, files_read):
    save_files(source, [2, 3])
    ingest_files(source, store, group_pattern="[0-9]")
    save_files(source, [1])
    result = ingest_files(source, store, append=True)
    assert (numbers_in(result.store), result.n_added, result.n_already_stored) == ([2, 3, 1], 1, 2)
    assert files_read == ["2.npy", "3.npy", "1.npy"]
    assert result.store.groups.tolist() == ["2", "3", "1"]


def test_a_stored_id_from_elsewhere_must_have_the_same_values(source, tmp_path, store):
    save_files(source, [1])
    ingest_files(source, store)
    save_files(tmp_path / "copy", [1, 2])
    assert numbers_in(ingest_files(tmp_path / "copy", store, append=True).store) == [1, 2]
    np.save(source / "2.npy", np.ones((1, 2)))
    with pytest.raises(dpmk.InputError, match=r"'2\.npy' differs"):
        ingest_files(source, store, append=True)


@pytest.mark.parametrize("n_old", [0, 2])
def test_a_stopped_ingest_goes_on_from_its_checkpoint(
    source, store, eager_checkpoints, files_read, n_old
):
    if n_old:
        save_files(source, [1, 2])
        ingest_files(source, store)
    save_files(source, range(1, 8))
    (source / "6.npy").write_bytes(b"junk")
    with pytest.raises(dpmk.InputError, match=r"6\.npy"):
        ingest_files(source, store, append=bool(n_old))
    if n_old:
        assert numbers_in(dpmk.open_store(store)) == [1, 2]
    else:
        with pytest.raises(dpmk.StoreError, match="unfinished"):
            dpmk.open_store(store)
    with pytest.raises(dpmk.StoreError, match="`append"):
        ingest_files(source, store)
    files_read.clear()
    result = ingest_files(source, store, append=True, skip_bad=True)
    assert (numbers_in(result.store), files_read) == (
        [1, 2, 3, 4, 5, 7],
        ["6.npy", "7.npy"],
    )
    assert ["6.npy" in reason for reason in result.skipped] == [True]


def test_going_on_needs_no_flags_again(source, store, eager_checkpoints):
    save_files(source, [1, 2])
    (source / "3.npy").write_bytes(b"junk")
    with pytest.raises(dpmk.InputError):
        ingest_files(source, store, label_pattern="[0-9]")
    save_files(source, [3])
    result = ingest_files(source, store, append=True)
    assert (result.store.labels.tolist(), result.n_added) == (["1", "2", "3"], 1)


def test_another_job_does_not_finish_half_an_ingest(source, tmp_path, store, eager_checkpoints):
    save_files(source, range(1, 5))
    (source / "5.npy").write_bytes(b"junk")
    with pytest.raises(dpmk.InputError):
        ingest_files(source, store)
    save_files(tmp_path / "other", [9])
    assert numbers_in(ingest_files(tmp_path / "other", store, append=True).store) == [9]


def test_bad_sets_are_listed(source, store):
    save_files(source, [1, 4])
    np.save(source / "2.npy", [[1, 2], [3, np.inf]])
    np.save(source / "3.npy", np.ones((2, 5)))
    (source / "5.npy").symlink_to("nowhere")
    (source / "circle").symlink_to(source)
    result = ingest_files(source, store, skip_bad=True)
    assert numbers_in(result.store) == [1, 4]
    for reason, cause in zip(result.skipped, ["row 1", "dimension 5", "No such file"], strict=True):
        assert cause in reason


def test_repeated_ids_are_refused_or_told_apart(source, store, sets):
    for name in ("a.npz", "b.npz"):
        np.savez(source / name, *sets[:2])
    with pytest.raises(dpmk.InputError, match=r"a\.npz and .*b\.npz.*`file_in_id"):
        ingest_files(source, store, skip_bad=True)
    ids = ingest_files(source, store, file_in_id=True).store.ids.tolist()
    assert ids == ["a.npz:arr_0", "a.npz:arr_1", "b.npz:arr_0", "b.npz:arr_1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid_step": 8}, "`grid_step` is for images"),
        ({"text_column": 0}, "`text_column` is for tables"),
        ({"encoder": "a/b"}, "`encoder` is for images and texts"),
        ({"grid_points": 200}, "square"),
        ({"label_pattern": "("}, "regular expression"),
        ({"include": "*.jpg"}, "nothing that dpmk reads"),
    ],
)
def test_options_that_cannot_apply_are_refused(source, store, options, message):
    save_files(source, [1])
    with pytest.raises(dpmk.InputError, match=message):
        ingest_files(source, store, **options)
    assert not store.exists()
