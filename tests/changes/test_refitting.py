import numpy as np
import pytest

import dpmk
from tests.samples import clustered_sets

SETS = [features * 100 for features in clustered_sets(120)]
BLANKS = [np.zeros((20, 6), np.float32)] * 3
KERNELS = [dpmk.DAPMK(), dpmk.DAPMK(standardize=True), dpmk.VocabularyPMK(), dpmk.AutoPMK()]


def grown(tmp_path, job, kernel, first, more, again=None):
    before = job(dpmk.write_store(tmp_path / "s", first), tmp_path / "out", kernel)
    store = dpmk.write_store(tmp_path / "s", more, append=True)
    return before.grids, job(store, tmp_path / "out", again or kernel)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_grids_of_blank_frames_are_chosen_again(tmp_path, caplog, kernel):
    caplog.set_level("INFO", "dpmk")
    _, gram = grown(tmp_path, dpmk.compute_gram, kernel, BLANKS, SETS)
    assert gram.report.refitted and "no longer fit" in caplog.text
    fresh = kernel.fit_transform(BLANKS + SETS).astype(np.float32)
    assert (gram.to_numpy() == fresh).all() and dpmk.verify(gram.location) == []


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_ordinary_growth_keeps_its_grids(tmp_path, kernel):
    before, gram = grown(tmp_path, dpmk.compute_gram, kernel, SETS[:60], SETS[60:])
    assert gram.grids == before and not gram.report.refitted


@pytest.mark.parametrize("job", [dpmk.compute_gram, dpmk.build_index])
def test_grids_that_were_given_stay(tmp_path, job):
    given = dpmk.DAPMK().fit(BLANKS).grids_
    assert grown(tmp_path, job, given, BLANKS, SETS, dpmk.DAPMK())[1].grids == given


@pytest.mark.parametrize("job", [dpmk.compute_gram, dpmk.build_index])
def test_features_of_another_dimension_get_new_grids(tmp_path, job):
    job(dpmk.write_store(tmp_path / "s", SETS[:20]), tmp_path / "out", dpmk.DAPMK())
    store = dpmk.write_store(tmp_path / "s", [own[:, :3] for own in SETS[:20]], overwrite=True)
    assert job(store, tmp_path / "out", dpmk.DAPMK()).grids.dimension == 3
