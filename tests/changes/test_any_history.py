"""Whatever happens to the files, and whenever a job is killed, a rerun equals a fresh run."""

import itertools
import shutil
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dpmk
from dpmk.pyramid.signing.by_set import split
from dpmk.search.codes import Projector, codes_of
from dpmk.storage.files.growing import GrowingArray
from dpmk.storage.files.location import Location
from dpmk.storage.results.gram import open_result
from tests.samples import clustered_sets

ALONE = dpmk.ClusterSettings(workers=1)
KERNELS = {"dapmk": dpmk.DAPMK(3, 2, 4), "auto": dpmk.AutoPMK(n_trees=2)}
ACTIONS = "add", "edit", "delete", "relabel"
QUERIES = clustered_sets(6, seed=7, most=12)


class Killed(dpmk.DpmkError):
    pass


@contextmanager
def killed_after(n_changes):
    """From then on nothing is written or deleted, so no clean-up helps."""
    count = itertools.count()

    def guarded(original):
        def change(place, *arguments):
            if next(count) >= n_changes:
                raise Killed
            return original(place, *arguments)

        return change

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr("dpmk.storage.features.writer.SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr("dpmk.ingest.appending.BATCH_BYTES", 500)
        for name in ("write", "move_array", "remove"):
            patch.setattr(Location, name, guarded(getattr(Location, name)))
        for name in ("_write", "truncate"):
            patch.setattr(GrowingArray, name, guarded(getattr(GrowingArray, name)))
        yield


class Collection:
    """Files in class folders, and what a store of them must hold."""

    def __init__(self, folder, seed):
        self.folder, self.rng, self.sets = folder, np.random.default_rng(seed), {}
        self.supply, self.names = iter(clustered_sets(400, seed + 1)), itertools.count()
        for _ in range(30):
            self.add()

    def write(self, set_id):
        is_copy = self.sets and self.rng.random() < 0.25  # which makes ties
        self.sets[set_id] = self.sets[self.pick()] if is_copy else next(self.supply)
        (self.folder / set_id).parent.mkdir(parents=True, exist_ok=True)
        np.save(self.folder / set_id, self.sets[set_id])

    def pick(self):
        return str(self.rng.choice(list(self.sets)))

    def add(self):
        self.write(f"{self.rng.choice(list('abc'))}/{next(self.names)}.npy")

    def edit(self):
        self.write(self.pick())

    def delete(self):
        (self.folder / (set_id := self.pick())).unlink()
        del self.sets[set_id]
        return set_id

    def relabel(self):
        old = self.pick()
        new = f"{self.rng.choice(list('abc'))}/{old[2:]}"
        (self.folder / old).rename(self.folder / new)
        self.sets[new] = self.sets.pop(old)

    def check(self, store):
        assert sorted(store.ids) == sorted(self.sets)
        for set_id, label, features in zip(store.ids, store.labels, store, strict=True):
            assert label == set_id[0]
            assert features.tolist() == self.sets[set_id].tolist()


def content(result):
    signatures = [field for part in result.signatures() for field in part]
    own = (
        [result.to_numpy()] if isinstance(result, dpmk.Gram) else [result.positions, result.scores]
    )
    columns = result.ids, result.labels, result.column_ids, result.column_labels
    return [values.tolist() for values in (*own, *columns, *signatures, result.means())]


def index_content(index):
    catalogue = index._catalogue
    signatures = [
        np.array(field) for part in catalogue.signatures for one in split(part) for field in one
    ]
    tables = [catalogue.table(name) for name in catalogue.recipe.tables if name == "chances"]
    found = *index.search(QUERIES, 8, "exact"), *index.search(QUERIES, 8, "hash", candidates=99)
    return [values.tolist() for values in (index.ids, index.labels, *signatures, *tables, *found)]


def check_codes(index):
    """Its hyperplanes are its own, so they must be what these would give afresh."""
    catalogue, projector = index._catalogue, Projector(index.grids, index.n_bits)
    sets = [one for part in catalogue.signatures for one in split(part)]
    for name, values in codes_of(projector.project(sets), catalogue.recipe.centre).items():
        assert_array_equal(catalogue.table(name), values)


def live_through(root, scratch, kernel, seed, n_steps, names):
    files, store = Collection(scratch / "files", seed), f"{root}/store"
    rng, queries = files.rng, dpmk.write_store(scratch / "queries", QUERIES, labels=list("abcabc"))
    tiled = {"client": ALONE, "tile_size": 12}
    jobs = {
        "gram": lambda out, kernel: dpmk.compute_gram(store, out, kernel, **tiled),
        "top": lambda out, kernel: dpmk.compute_neighbours(store, out, kernel, k=3, **tiled),
        "index": lambda out, kernel: dpmk.build_index(store, out, kernel, ALONE, n_bits=64),
        "reranked": lambda out, kernel: dpmk.compute_neighbours(
            store, out, kernel, k=2, rerank="matching", candidates=5, **tiled
        ),
        "against": lambda out, _: dpmk.compute_gram(queries, out, against=f"{root}/gram", **tiled),
    }
    last, n_kept = {}, 0
    for step in range(n_steps):
        for action in ["edit"] * (step == 1) + [*rng.choice(ACTIONS, rng.integers(1, 5))]:
            getattr(files, action)()
        with killed_after(rng.integers(40)):
            dpmk.ingest_files(files.folder, store, sync=True, client=ALONE)
        dpmk.ingest_files(files.folder, store, sync=True, client=ALONE)
        if rng.random() < 0.4:
            with killed_after(rng.integers(30)):
                dpmk.remove_sets(store, files.delete())
            dpmk.ingest_files(files.folder, store, sync=True, client=ALONE)
        files.check(dpmk.open_store(store))
        for name in names:
            out, read = f"{root}/{name}", index_content if name == "index" else content
            with killed_after(rng.integers(100) if step != 1 else 10):
                jobs[name](out, kernel)
            left = name in last and name != "index" and content(open_result(out))
            if 1 < step < n_steps - 1 and name != "gram" and rng.random() < 0.2:
                last.pop(name, None)
                continue  # so that it meets further changes with its update half done
            result = jobs[name](out, kernel)
            fresh = jobs[name](scratch / "fresh", result.grids)
            assert read(result) == read(fresh), (step, name)
            assert not left or left in (last[name], read(result))
            if name == "index":
                check_codes(result)
            elif step:
                n_kept += 0 < result.report.pairs_matched < fresh.report.pairs_matched
            last[name] = read(result)
            assert dpmk.verify(out) == []
            shutil.rmtree(scratch / "fresh")
    assert n_kept


@pytest.mark.parametrize(
    ("kernel", "names"),
    [("dapmk", ["gram", "top", "index", "against"]), ("auto", ["gram", "reranked", "index"])],
)
def test_on_a_disk(tmp_path, kernel, names):
    live_through(tmp_path, tmp_path, KERNELS[kernel], 0, 4, names)


def test_on_an_s3_server(s3, tmp_path):
    live_through(s3, tmp_path, KERNELS["dapmk"], 1, 2, ["gram", "index"])
