import os
import uuid

import pytest

from dpmk import InputError, StoreError
from dpmk.storage.files.location import Location, remove_all


@pytest.fixture(params=["disk", "memory", "s3"])
def root(request, tmp_path):
    if request.param == "s3":
        return Location.of(request.getfixturevalue("s3"))
    return Location.of(tmp_path / "root" if request.param == "disk" else f"memory://{uuid.uuid4()}")


def test_files_are_written_listed_and_removed(root):
    assert (root.exists(), root.names(), (root / "a").read()) == (False, [], None)
    (root / "a").write(b"one ", b"two")
    for name in ("ab", "b/c", "b/d"):
        (root / name).write(b"")
    assert (root.names(), (root / "a").read()) == (["a", "ab", "b"], b"one two")

    remove_all([root / "a", root / "b", root / "missing"])
    assert [(root / name).read() for name in ("a", "ab", "b/c")] == [None, b"", None]


def test_a_file_is_created_only_once(root):
    for content in (b"first", b"second"):
        (root / "plans/0/zarr.json").create(content)
    assert (root / "plans/0/zarr.json").read() == b"first"


def test_a_failed_write_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    file = Location.of(tmp_path) / "file"
    file.write(b"old")
    with pytest.raises(StoreError, match="Cannot write"):
        file.write(b"new", "not bytes")
    assert (file.read(), os.listdir(tmp_path)) == (b"old", ["file"])


def test_a_path_becomes_absolute_so_that_workers_find_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    spellings = "a#1?.zarr", "./x/../a#1?.zarr/", "~/a#1?.zarr", f"file://{tmp_path}/a#1?.zarr"
    assert {Location.of(path).path for path in spellings} == {tmp_path.resolve() / "a#1?.zarr"}


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/a.zarr",
        "s3://key:hunter2/more@bucket/a.zarr",
        "https://hunter2@example.com/a.zarr",
        "https://example.com/a.zarr?signature=hunter2",
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="environment") as refusal:
        Location.of(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("path", ["", "a\0b", 7, None, "memory://b/run*", "memory://b/run[12]"])
def test_what_cannot_name_one_place_is_refused(path):
    with pytest.raises(InputError):
        Location.of(path)


def test_an_unknown_protocol_is_named():
    with pytest.raises(StoreError, match="nonsense"):
        Location.of("nonsense://a.zarr").exists()
