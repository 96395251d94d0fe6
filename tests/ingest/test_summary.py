import numpy as np
import pytest

import dpmk
from dpmk.ingest.summary import advice


@pytest.fixture
def features():
    """Well-scaled columns: bell-shaped, binary, sparse, long-tailed and constant."""
    random = np.random.default_rng(0)
    values = random.standard_normal((1000, 8))
    values[:, 3] = random.random(1000) < 0.1
    values[:, 4] *= random.random(1000) < 0.05
    values[:, 5] = np.exp(1.5 * values[:, 5])
    values[:, 6] = 7
    return values


@pytest.fixture
def advise(tmp_path):
    return lambda features: advice(dpmk.write_store(tmp_path / "s", np.split(features, 20)))


def test_well_scaled_columns_get_no_advice(features, advise):
    assert advise(features) == []


@pytest.mark.parametrize("column", [0, 3, 4, 5, 6])
def test_one_fill_value_is_named_and_is_no_scale(features, advise, column):
    features[953, column] = -999999
    (note,) = advise(features)
    assert note.startswith("In set 19 of")
    assert f"row 3, column {column} holds -999999," in note


@pytest.mark.parametrize("value", [-999, np.finfo(float).max])
def test_a_common_fill_value_is_no_scale_either(features, advise, value):
    features[::5, 1] = value
    (note,) = advise(features)
    assert "fill value" in note
    assert "200 such values" in note


@pytest.mark.parametrize("column", [0, 3, 4])
def test_a_column_of_another_scale_is_no_fill_value(features, advise, column):
    features[:, column] *= 5000
    (note,) = advise(features)
    assert "`kernel='auto'`" in note


def test_sets_without_features_get_no_advice(advise):
    assert advise(np.empty((0, 3))) == []
