import json
import re
from pathlib import Path

import numpy as np
import pytest
import zarr

import dpmk
from tests.cluster.jobs import assert_refused
from tests.samples import clustered_sets, flip_a_bit, labels_of

SETS = clustered_sets(12)


@pytest.fixture
def store(cli):
    return dpmk.write_store("features.zarr", SETS, labels=labels_of(len(SETS)))


def fields(outcome):
    return dict(re.split("  +", line, maxsplit=1) for line in outcome.out.splitlines())


def test_a_feature_store_is_described(cli, store):
    facts = cli("info", "features.zarr", "--json").json
    assert facts["n_features"] == sum(map(len, SETS))
    assert (facts["dimension"], facts["n_empty_sets"], facts["n_classes"]) == (6, 1, 3)
    shown = fields(cli("info", "features.zarr", "--verify"))
    assert (shown["Sets"], shown["Verified"]) == ("12", "no problems")


def test_results_are_described_with_their_own_kernels_parameters(cli, store):
    gram = dpmk.compute_gram(store, kernel=dpmk.PMK())
    shown = fields(cli("info", gram.location))
    assert (shown["State"], shown["Progress"], shown["Kernel"]) == ("finished", "100%", "pmk")
    assert float(shown["Finest side"]) == gram.grids.finest_side
    assert not shown.keys() & {"Components", "Branching"}

    facts = cli("info", dpmk.compute_neighbours(store, k=3).location, "--verify", "--json").json
    assert (facts["kind"], facts["top_k"], facts["problems"]) == ("neighbours", 3, [])


def test_an_unfinished_job_shows_its_progress_and_fails_verification(cli, store):
    def interrupt(stage, done, total):
        if (stage, done) == ("tiles", 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dpmk.compute_neighbours(store, "top.zarr", tile_size=6, progress=interrupt)
    shown = fields(cli("info", "top.zarr"))
    assert shown["State"] == "unfinished"
    assert shown["Progress"] in ("25%", "50%")  # a tile on the diagonal, or one and its mirror
    assert cli("info", "top.zarr", "--verify").code == 1


@pytest.mark.parametrize("name", ["gram/c/0/0", "labels/c/0"])
def test_verify_names_the_damage_and_exits_non_zero(cli, store, name):
    path = dpmk.compute_gram(store, tile_size=6).location.path
    flip_a_bit(path / name)
    outcome = cli("info", path, "--verify", "--json")
    facts = json.loads(outcome.out)
    assert (outcome.code, facts["state"], len(facts["problems"])) == (1, "damaged", 1)
    assert name.split("/")[0] in facts["problems"][0]


def test_verify_finds_bad_features(cli, store):
    flip_a_bit(Path("features.zarr/features/c/0/0"))
    zarr.create_array(Path("cube.zarr"), data=np.array([[[1.0]], [[np.nan]]]))
    assert cli("info", "features.zarr", "--verify").code == 1
    outcome = cli("info", "cube.zarr", "--verify")
    assert outcome.code == 1
    assert "set 1" in outcome.out


def test_what_is_no_store_gets_one_line(cli):
    Path("notes.txt").write_text("notes")
    assert_refused(cli("info", "missing.zarr"), "missing.zarr")
    assert_refused(cli("info", "notes.txt"), "notes.txt")
    assert_refused(cli("info", "."), "not a Zarr store")
