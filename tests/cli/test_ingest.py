import pytest

TABLE = "bag,kind,x,y\na,cat,0.1,200\na,cat,0.3,-900\nb,dog,0.2,50\n"


@pytest.fixture
def ingest(cli, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    return lambda arguments: cli("ingest", *arguments.split(), "--store", "s.zarr")


def test_the_summary_says_what_was_found(ingest):
    out = ingest("t.csv --id-column bag --label-column 1 --workers 1").out
    for text in ("2 (0 empty)", "3 x 2, float64", "1 to 2", "2: cat (1), dog (1)", "--kernel auto"):
        assert text in out


def test_json_lists_what_was_skipped(ingest, tmp_path):
    (tmp_path / "bad.csv").write_text(TABLE + "c,cow,1,oops\n")
    outcome = ingest("t.csv bad.csv --id-column bag --skip-bad --json")
    assert (outcome.json["n_sets"], len(outcome.json["skipped"])) == (2, 1)
    assert "bad.csv: line 5, column 'y'" in outcome.err


def test_a_mistake_names_the_choices(ingest):
    outcome = ingest("t.csv --id-column bog")
    assert (outcome.code, outcome.out) == (1, "")
    assert "--id-column bog is none of its 4 columns (bag, kind, x, y)" in outcome.err
