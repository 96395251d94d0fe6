import os
import shutil

import numpy as np
import pytest

import dpmk
from tests.cluster.jobs import assert_refused, contents

SYNC = "ingest", "files", "--store", "s.zarr", "--sync"
ONES = np.ones((3, 6), np.float32)


def sync(*sources, **options):
    return dpmk.ingest_files(list(sources) or "files", "s.zarr", sync=True, **options)


def by_id(path):
    store = dpmk.open_store(path)
    columns = [[None] * len(store) if own is None else own for own in (store.labels, store.groups)]
    return {
        one: (own.tolist(), *rest)
        for one, own, *rest in zip(store.ids, store, *columns, strict=True)
    }


def test_a_sync_reads_what_changed_and_says_what_it_did(cli, files, tmp_path):
    np.save(files / "a/p0-0.npy", ONES)
    np.save(files / "b/p9-99.npy", ONES * 2)
    (files / "b/p1-1.npy").unlink()
    (files / "a/p3-3.npy").rename(files / "c/p3-3.npy")
    os.utime(files / "b/p4-4.npy")
    before = contents(tmp_path / "s.zarr")
    assert cli(*SYNC, "--dry-run").out.splitlines() == [
        "add      b/p9-99.npy",
        "replace  a/p0-0.npy",
        "move     a/p3-3.npy -> c/p3-3.npy",
        "remove   b/p1-1.npy",
        "A sync would add 1, replace 1, move 1, remove 1.",
    ]
    assert contents(tmp_path / "s.zarr") == before
    done = cli(*SYNC, "--json").json
    assert (done["n_files_read"], done["replaced"]) == (4, ["a/p0-0.npy"])
    dpmk.ingest_files("files", "fresh.zarr", group_pattern="^p.")
    assert by_id("s.zarr") == by_id("fresh.zarr")
    assert dpmk.open_store("s.zarr").ids[0] == "a/p0-0.npy"
    assert sync().n_files_read == 0


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(files):
    file = files / "a/p0-0.npy"
    status = file.stat()
    np.save(file, -np.load(file))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert sync().changes.replaced == ["a/p0-0.npy"]


@pytest.mark.parametrize("change", ["edited", "moved"])
def test_append_stops_at_a_changed_file(cli, files, change):
    before = by_id("s.zarr")
    np.save(files / "a/p0-00.npy", ONES)
    if change == "edited":
        np.save(files / "a/p3-3.npy", ONES)
    else:
        (files / "a/p3-3.npy").rename(files / "c/p3-3.npy")
    assert_refused(cli(*SYNC[:-1], "--append"), "p3-3.npy", "--sync")
    assert by_id("s.zarr") == before


@pytest.mark.parametrize("state", ["missing", "empty", "stray", "dangling"])
def test_a_disk_that_is_not_mounted_empties_nothing(cli, files, state):
    before, paths = by_id("s.zarr"), list(files.rglob("*.npy"))
    for path in paths:
        path.unlink()
        if state == "dangling":
            path.symlink_to(files / "nowhere")
    if state == "missing":
        shutil.rmtree(files)
    if state == "stray":
        np.save(files / "p7-stray.npy", ONES)
    assert cli(*SYNC, "--skip-bad").code == (state != "dangling")
    assert by_id("s.zarr") == before


def test_only_the_sources_that_are_given_lose_sets(files, tmp_path):
    (tmp_path / "more/c").mkdir(parents=True)
    for name in ("p7-a", "p7-b"):
        np.save(tmp_path / f"more/c/{name}.npy", ONES)
    dpmk.ingest_files("more", "s.zarr", append=True)
    dpmk.write_store("s.zarr", [ONES], ids=["mine"], labels=["a"], groups=["p8"], append=True)
    shutil.rmtree(tmp_path / "more")
    (files / "b/p1-1.npy").unlink()
    result = sync()
    assert result.changes.removed == ["b/p1-1.npy"] and len(result.store) == 26
    assert "3 stored set(s)" in result.notes[0]


def test_a_namesake_in_another_source_replaces_nothing(files, tmp_path):
    (tmp_path / "more/a").mkdir(parents=True)
    np.save(tmp_path / "more/a/p0-0.npy", ONES)
    with pytest.raises(dpmk.InputError, match="both have a set 'a/p0-0"):
        sync("more")
    assert dpmk.open_store("s.zarr")[0].tolist() == np.load(files / "a/p0-0.npy").tolist()


def test_a_folder_that_has_moved_is_followed(files, tmp_path):
    moved = files.rename(tmp_path / "moved")
    (moved / "b/p1-1.npy").unlink()
    np.save(moved / "a/p0-0.npy", ONES)
    result = sync(moved)
    assert (result.changes.removed, result.changes.replaced) == (["b/p1-1.npy"], ["a/p0-0.npy"])
    assert result.store.extraction["sources"] == [str(moved)]
    assert sync(moved).n_files_read == 0


def test_a_table_of_labels_is_remembered_and_relabelling_copies_no_features(files, tmp_path):
    def write_table(first):
        rows = [f"{one},x,{first if one == 'a/p0-0.npy' else 'well'}" for one in by_id("s.zarr")]
        (tmp_path / "l.csv").write_text("\n".join(["id,other,state", *rows]))

    write_table("well")
    assert len(sync(labels="l.csv", label_column="state").changes.relabelled) == 24
    write_table("ill")
    chunk = (tmp_path / "s.zarr/features/c/0/0").stat()
    result = sync()
    assert (result.changes.relabelled, result.n_files_read) == (["a/p0-0.npy"], 0)
    assert result.store.labels[:2].tolist() == ["ill", "well"]
    assert (tmp_path / "s.zarr/features/c/0/0").stat().st_mtime_ns == chunk.st_mtime_ns


def test_the_sets_of_one_table_are_synced_one_by_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("bag,kind,x\na,u,1\nb,u,2\nc,v,3\nd,v,4\n")
    dpmk.ingest_files("t.csv", "s.zarr", id_column="bag", label_column="kind", sync=True)
    (tmp_path / "t.csv").write_text("bag,kind,x\na,u,1\nb,v,2\nc,v,3\nc,v,9\ne,u,5\n")
    assert vars(sync("t.csv").changes) == {
        **{"added": ["e"], "replaced": ["c"], "relabelled": ["b"]},
        **{"moved": {}, "removed": ["d"]},
    }
    dpmk.remove_sets("s.zarr", "a")
    assert sync("t.csv").changes.added == ["a"]


def test_a_store_without_a_ledger_is_read_once(files, tmp_path):
    shutil.rmtree(tmp_path / "s.zarr/ledger")
    (files / "b/p1-1.npy").unlink()
    result = sync()
    assert (result.n_files_read, result.changes.removed) == (23, ["b/p1-1.npy"])
    assert sync().n_files_read == 0


def test_labels_of_unknown_origin_are_not_lost(files, tmp_path):
    table = "\n".join(["id,label", *(f"{one},ill" for one in by_id("s.zarr"))])
    (tmp_path / "l.csv").write_text(table)
    sync(labels="l.csv")
    shutil.rmtree(tmp_path / "s.zarr/ledger")
    dpmk.ingest_files("files", "s.zarr", append=True)
    assert "24 set(s), such as 'a/p0-0.npy', keep labels" in sync().notes[0]
    assert set(dpmk.open_store("s.zarr").labels) == {"ill"}


def test_a_part_of_a_source_or_a_copy_of_one_changes_nothing_else(files, tmp_path):
    before = by_id("s.zarr")
    (files / "b/p1-1.npy").unlink()
    shutil.copytree(files, tmp_path / "copy", ignore=shutil.ignore_patterns("c"))
    for source in ("files/a", "files/b/p4-4.npy", "copy"):
        assert not any(vars(sync(source).changes).values())
    assert by_id("s.zarr") == before


def test_a_wildcard_counts_as_its_folder(files):
    (files / "b/p1-1.npy").unlink()
    assert sync(*files.glob("b/*")).changes.removed == ["b/p1-1.npy"]


def test_what_is_skipped_or_behind_a_broken_link_stays(files, tmp_path):
    np.save(files / "a/p0-0.npy", np.ones((2, 3)))
    shutil.rmtree(files / "b")
    (files / "b").symlink_to(tmp_path / "unmounted")
    assert len(sync(skip_bad=True).store) == 24


def test_each_file_remembers_its_own_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d").mkdir()
    for name in "ab":
        (tmp_path / f"d/{name}.csv").write_text(f"bag,x\n{name}1,1\n{name}2,2.5\n")
        (tmp_path / f"{name}.csv").write_text(f"id,label\n{name}1,u\n{name}2,v\n")
        options = {"id_column": "bag", "labels": f"{name}.csv"}
        dpmk.ingest_files(f"d/{name}.csv", "s.zarr", append=True, **options)
    (tmp_path / "a.csv").write_text("id,label\na1,v\na2,v\n")
    with pytest.raises(dpmk.InputError, match="different options"):
        sync("d", skip_bad=True)
    assert sync("d/a.csv").store.labels.tolist() == list("vvuv")
