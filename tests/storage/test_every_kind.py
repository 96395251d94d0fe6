"""Kills, damage, stale handles and rivals. Every kind of store must come through them alike."""

import http.server
import itertools
import json
import os
import random
import shutil
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import zarr

import dpmk
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.publication import Publication
from dpmk.storage.publishing.published import Published
from tests.cluster.jobs import contents
from tests.samples import flip_a_bit
from tests.storage.kinds import KINDS, Inputs


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return [Inputs.make(tmp_path_factory.mktemp("inputs"), version) for version in (0, 1)]


@dataclass
class Subject:
    name: str
    inputs: list
    first: Path
    """A finished store of the first version. Copy it."""
    answers: list

    def __getattr__(self, name):
        return getattr(KINDS[self.name], name)

    def write(self, version, path, **how):
        return KINDS[self.name].write(self.inputs[version], path, **how)


@pytest.fixture(scope="module", params=KINDS)
def kind(request, inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    subject = Subject(request.param, inputs, folder / "0", [])
    for version in (0, 1):
        subject.write(version, folder / str(version))
        subject.answers.append(subject.read(folder / str(version)))
    assert subject.answers[0] != subject.answers[1]
    return subject


@pytest.fixture
def path(kind, tmp_path):
    return shutil.copytree(kind.first, tmp_path / "store")


@contextmanager
def before_each_change(action):
    """Call `action` before dpmk writes, moves or deletes anything, one thread at a time."""
    lock = threading.RLock()

    def watched(original):
        def change(place, *arguments):
            with lock:
                action(place)
                return original(place, *arguments)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write", "move_array", "remove"):
            patch.setattr(Location, name, watched(getattr(Location, name)))
        yield


def answers_or_none(read, *arguments):
    """Only dpmk's own errors are allowed."""
    with suppress(dpmk.DpmkError):
        return read(*arguments)


def assert_tidy(path):
    published = Published.find(Location.of(path))
    listed = [entry.get("path", name) for name, entry in published.manifest.items()]
    files = [name for name in published.root.stamps() if not name.endswith("zarr.json")]
    assert [name for name in files if not name.startswith(tuple(listed))] == []
    assert dpmk.verify(path) == []


# Kills


@pytest.mark.parametrize("is_replacing", [False, True], ids=["first", "replacing"])
def test_a_kill_at_any_moment_leaves_one_whole_version_and_blocks_nothing(
    kind, tmp_path, is_replacing
):
    path, remains = tmp_path / "store", []
    if is_replacing:
        shutil.copytree(kind.first, path)

    def keep_what_a_kill_would_leave(_):
        remains.append(shutil.copytree(path, tmp_path / str(len(remains))))

    with before_each_change(keep_what_a_kill_would_leave):
        kind.write(1, path, overwrite=is_replacing)
    found = [answers_or_none(kind.read, left) for left in remains]
    phases = [answers for answers, _ in itertools.groupby(found)]
    assert phases == [kind.answers[0] if is_replacing else None, kind.answers[1]]

    commit = found.index(kind.answers[1])
    for moment in {0, commit // 2, commit - 1, commit, commit + 4, len(remains) - 2}:
        if moment < len(remains):
            assert found[moment] is None or dpmk.verify(remains[moment]) == []
            kind.write(1, remains[moment], overwrite=found[moment] is not None)
            assert kind.read(remains[moment]) == kind.answers[1]
            assert_tidy(remains[moment])


@pytest.mark.parametrize("name", ["features", "dapmk", "neighbours", "model", "metric", "index"])
def test_a_store_of_the_first_format_stays_whole_until_it_is_replaced(name, inputs, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    kind, path, found = KINDS.get(name, KINDS["gram"]), tmp_path / name, []
    with before_each_change(lambda _: found.append(kind.read(path))):
        kind.write(inputs[1], path, overwrite=True)
    assert len(list(itertools.groupby(found))) == 2
    assert_tidy(path)


def test_a_linked_member_is_replaced_and_what_it_points_to_is_kept(kind, path):
    members = [path / name for name in ("features", "gram", "scores") if (path / name).exists()]
    for member in members:
        member.symlink_to(member.rename(path.with_name("elsewhere")))
    before = contents(path.with_name("elsewhere"))
    kind.write(1, path, overwrite=True)
    assert kind.read(path) == kind.answers[1]
    assert contents(path.with_name("elsewhere")) == before


def test_ctrl_c_just_after_the_commit_leaves_every_array_in_its_place(kind, path, monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(Location, "move_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        kind.write(1, path, overwrite=True)
    assert kind.read(path) == kind.answers[1]
    assert_tidy(path)


def test_a_store_in_a_bucket_outlives_a_kill_after_its_commit(kind, s3, monkeypatch):
    def fail(*_):
        raise dpmk.StoreError("The connection is gone.")

    kind.write(0, s3)
    with monkeypatch.context() as patch, pytest.raises(dpmk.StoreError, match="gone"):
        patch.setattr(Location, "move_array", fail)
        kind.write(1, s3, overwrite=True)
    assert kind.read(s3) == kind.answers[1]
    kind.write(0, s3, overwrite=True)
    assert kind.read(s3) == kind.answers[0]
    assert_tidy(s3)


# Damage


def test_verify_finds_any_lost_member(kind, path):
    for member in [folder for folder in path.iterdir() if folder.is_dir()]:
        aside = member.rename(path.with_name("aside"))
        assert dpmk.verify(path), member.name
        assert answers_or_none(kind.read, path) in (None, kind.answers[0])
        aside.rename(member)


def test_verify_finds_any_spoiled_chunk_and_no_reader_writes(kind, path):
    spoils = itertools.cycle([flip_a_bit, Path.unlink, lambda file: file.write_bytes(b"")])
    for name, whole in contents(path).items():
        if "/c/" in name:
            next(spoils)(path / name)
            spoiled = contents(path)
            assert dpmk.verify(path), name
            assert answers_or_none(kind.read, path) in (None, kind.answers[0])
            assert contents(path) == spoiled
            (path / name).write_bytes(whole)


def edits_of(value):
    """Copies of a JSON value with one part changed, of another type, or left out."""
    yield from (None, "x", [], -1) if not isinstance(value, int) else (value + 1, value - 1, "x")
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for edited in (*edits_of(value[key]), ...):
                copy = value.copy()
                copy[key] = edited
                if edited is ...:
                    del copy[key]
                yield copy


def assert_edits_are_harmless(path, kind, answers, count):
    """Each edit of some metadata gives the right answers, or a clear error that verify foresaw."""
    rng, files = random.Random(0), sorted(path.rglob("zarr.json"))
    for file in rng.choices(files, [len(files) if f.parent == path else 1 for f in files], k=count):
        whole = file.read_text()
        file.write_text(json.dumps(edited := rng.choice(list(edits_of(json.loads(whole))))))
        found, problems = answers_or_none(kind.read, path), answers_or_none(dpmk.verify, path)
        answers_or_none(dpmk.describe, path)
        assert found == answers or (found is None and problems != []), (file, edited)
        file.write_text(whole)


def test_an_edit_of_any_metadata_gives_no_wrong_answer_and_no_traceback(kind, path):
    assert_edits_are_harmless(path, kind, kind.answers[0], int(os.environ.get("DPMK_EDITS", 15)))


@pytest.mark.parametrize("name", ["features", "dapmk", "neighbours", "model", "metric", "index"])
def test_that_holds_for_the_first_format_too(name, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    kind, count = KINDS.get(name, KINDS["gram"]), int(os.environ.get("DPMK_EDITS", 10))
    assert_edits_are_harmless(tmp_path / name, kind, kind.read(tmp_path / name), count)


def test_overwriting_mends_a_store_whose_every_file_is_spoiled(kind, path):
    for name in contents(path, but="zarr.json"):
        (path / name).write_bytes(b"{}")
    (path / "zarr.json").write_text((path / "zarr.json").read_text().replace("manifest", "lost"))
    kind.write(0, path, overwrite=True)
    assert kind.read(path) == kind.answers[0]
    assert_tidy(path)
    assert dict(zarr.open_group(path, mode="r").members(max_depth=None))


# Stale handles


def test_an_open_store_never_shows_the_one_that_replaced_it(kind, path):
    handle, generation = kind.open(path), dpmk.describe(path)["generation"]
    kind.write(1, path, overwrite=True)
    assert dpmk.describe(path)["generation"] != generation
    replaced = contents(path)
    try:
        assert kind.listed(handle) == kind.answers[0]
    except dpmk.StoreError as error:
        assert "Open it again" in str(error)
    assert contents(path) == replaced


def test_a_reader_sees_one_whole_version_at_every_moment_of_a_replacement(kind, path):
    handles = []
    with before_each_change(lambda _: handles.append(kind.open(path))):
        kind.write(1, path, overwrite=True)
    assert all(answers_or_none(kind.listed, one) in (None, *kind.answers) for one in handles)


# Rivals


@pytest.mark.parametrize("on_disk", [True, False], ids=["disk", "no locks"])
@pytest.mark.parametrize("rival", ["same kind", "other kind"])
def test_of_two_writers_exactly_one_succeeds(kind, inputs, tmp_path, on_disk, rival):
    path = tmp_path / "store" if on_disk else f"memory://{uuid.uuid4()}/store"
    other = KINDS[
        kind.name if rival == "same kind" else "model" if kind.name == "index" else "index"
    ]
    winners, commit = [], Publication.commit

    def attempt(writer, version):
        with suppress(dpmk.StoreError):
            writer.write(inputs[version], path)
            winners.append(version)

    def commit_after_the_rival(publication, **facts):
        patch.undo()
        attempt(other, 1)
        commit(publication, **facts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Publication, "commit", commit_after_the_rival)
        attempt(KINDS[kind.name], 0)
    if rival == "same kind" and not on_disk and kind.name in ("gram", "neighbours"):
        assert len(winners) <= 1  # the rival may find the plan taken, after it took the ticket
    else:
        assert len(winners) == 1
    for version in winners:
        assert kind.read(path) == kind.answers[version]


def test_a_writer_that_is_overtaken_while_it_settles_leaves_the_rest_alone(kind, monkeypatch):
    path, move = f"memory://{uuid.uuid4()}/store", Location.move_array

    def move_and_be_overtaken(source, target):
        monkeypatch.undo()
        move(source, target)
        kind.write(0, path, overwrite=True)

    kind.write(0, path)
    monkeypatch.setattr(Location, "move_array", move_and_be_overtaken)
    with pytest.raises(dpmk.StoreError, match="taken over"):
        kind.write(1, path, overwrite=True)
    assert kind.read(path) == kind.answers[0]
    assert_tidy(path)


# Places that can only be read


class WithoutListings(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(403)

    def log_message(self, *_):
        pass


@contextmanager
def served(folder):
    handler = partial(WithoutListings, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_store_is_read_from_a_web_server_and_from_a_zip_file(kind, path, tmp_path):
    of_contents = shutil.make_archive(tmp_path / "contents", "zip", path)
    of_folder = shutil.make_archive(tmp_path / "folder", "zip", tmp_path, "store")
    with served(tmp_path) as url:
        for place in (f"{url}/store", of_contents, of_folder):
            assert kind.read(place) == kind.answers[0]
            assert dpmk.verify(place) == []
            assert dpmk.describe(place).get("state", "finished") == "finished"
            with pytest.raises(dpmk.StoreError):
                kind.write(1, place, overwrite=True)
