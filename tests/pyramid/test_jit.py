from dpmk.pyramid.jit import compiled


def double(number):
    return 2 * number


def routine():
    double.__qualname__ = "double"
    return compiled(double)


def test_a_cache_that_was_cut_short_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert routine()(1) == 2
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert routine()(2) == 4
    mended = routine()
    assert mended(3) == 6
    assert mended.stats.cache_hits
