import json
import os

import numpy as np
import pytest

import dpmk
from tests.cluster.jobs import assert_matrix, assert_refused
from tests.samples import clustered_sets

SETS = clustered_sets(12)


@pytest.fixture
def gram(cli):
    dpmk.write_store("features.zarr", SETS)
    return lambda *flags: cli("gram", "--store", "features.zarr", *flags)


def test_results_go_to_standard_output_and_plain_progress_to_standard_error(gram, tmp_path):
    outcome = gram("--tile-size", 6)
    result, sets, tiles, time = outcome.out.split("\n\nNext")[0].splitlines()
    assert result.split(None, 1) == ["Result", str(tmp_path.resolve() / "features.gram.zarr")]
    assert (sets, tiles) == ("Sets    12 x 12", "Tiles   3 computed, 0 reused")
    assert time.startswith("Time")
    assert {"signatures: 12/12", "tiles: 0/3", "tiles: 3/3"} <= set(outcome.err.splitlines())


def test_json_has_the_promised_keys(gram):
    result = gram("--json", "--workers", 1).json
    assert (result["n_sets"], result["tiles_computed"], result["tiles_reused"]) == (12, 1, 0)
    assert result["seconds"].keys() == {"signatures", "tiles", "total"}
    assert dpmk.open_gram(result["out"]).shape == (12, 12)


def test_each_kind_of_run_has_its_own_default_output(gram):
    against = ("--against", "features.gram.zarr")
    for flags in ((), ("--top-k", 2), against, (*against, "--top-k", 2)):
        assert gram(*flags).code == 0
    assert sorted(os.listdir()) == [
        "features.against-features.gram.zarr",
        "features.against-features.top2.zarr",
        "features.gram.zarr",
        "features.top2.zarr",
        "features.zarr",
    ]


@pytest.mark.parametrize(
    ("flags", "kernel"),
    [
        (
            "--components 4 --projections 3 --levels 3 --weights 3,2,1 --seed 5 --no-normalize",
            dpmk.DAPMK(4, 3, 3, weights=[3, 2, 1], random_state=5, normalize=False),
        ),
        (
            "--kernel pmk --shifts 0 --finest-side 0.25 --standardize --unit-length",
            dpmk.PMK(0, finest_side=0.25, standardize=True, unit_length=True),
        ),
        ("--max-features 5", dpmk.DAPMK(max_features=5)),
    ],
)
def test_kernel_flags_mean_what_the_estimators_parameters_do(gram, flags, kernel):
    matrix = kernel.fit_transform(SETS).astype(np.float32)
    assert_matrix(gram(*flags.split(), "--json").json["out"], matrix)
    assert gram(*flags.split(), "--json").json["tiles_computed"] == 0


def test_a_dry_run_prints_tiles_memory_disk_and_time(gram):
    titles = [line.split()[0] for line in gram("--dry-run", "--top-k", 3).out.splitlines()]
    assert titles == ["Result", "Sets", "Tiles", "Memory", "Disk", "Time"]
    assert os.listdir() == ["features.zarr"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--store missing.zarr", "no feature store at"),
        ("--levels 0", "number of levels"),
        ("--finest-side wide", "finest side"),
        ("--levels 2 --weights 1,2", "make no kernel"),
        ("--top-k 0", "number of neighbours"),
        ("--tile-size -4", "tile size"),
        ("--workers 0", "number of workers"),
        ("--wait-timeout -1", "time to wait"),
        ("--workers 2 --scheduler-file s.json", "only one of"),
        ("--against missing.zarr", "nothing at"),
        ("--grids features.zarr --seed 1", "--grids"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(gram, flags, message):
    outcome = gram(*flags.split(), "--json")
    assert_refused(outcome, message)
    assert message in json.loads(outcome.out)["error"]
    assert os.listdir() == ["features.zarr"]
