"""How near each stage comes to what one core of this machine can do at all."""

import timeit
from collections.abc import Callable

import numba
import numpy as np
from threadpoolctl import threadpool_limits

import dpmk
from benchmarks import measure
from benchmarks.bench import Bench
from dpmk.pyramid.matching import tiles
from dpmk.pyramid.matching.matrix import sign_sets
from dpmk.pyramid.matching.panels import STRIP, build_panels
from dpmk.pyramid.native import simd
from dpmk.pyramid.native.jit import aligned_zeros
from dpmk.storage.files.arrays import write_chunk
from dpmk.storage.files.location import Location


def _best_seconds(job: Callable[[], object]) -> float:
    return min(timeit.repeat(job, number=1, repeat=7))


@numba.njit
def _visit_lines(memory: np.ndarray, lines: np.ndarray) -> None:
    mixed = simd.zeros(np.uint64, 8)
    for line in lines:
        mixed = mixed ^ simd.load(memory, (line, 0), 8)
    simd.store(memory, (0, 0), mixed)


def _projection(store: dpmk.FeatureStore, grids: dpmk.Grids) -> list:
    features = store.read(0, 128)
    directions = grids.projections.reshape(-1, store.dimension).T.astype(np.float32)
    points, work = features.astype(np.float32), len(features) * directions.size / 1e9
    out = points @ directions
    with threadpool_limits(1):
        limit = work / _best_seconds(lambda: np.matmul(points, directions, out=out))
    ours = work / _best_seconds(lambda: grids.bin_keys(features))
    return ["Projecting and binning", "BLAS's float32 product alone", "G products/s", limit, ours]


def _matching(store: dpmk.FeatureStore, grids: dpmk.Grids) -> list:
    parts = sign_sets(grids, store)
    panels, walk = build_panels(parts), tiles.walk
    gigabytes = seconds = 0.0

    def timed_walk(walks: tiles.Walks, bits: np.ndarray, *rest: object) -> None:
        nonlocal gigabytes, seconds
        n_bit_layers = (walks.ends[0] - walks.starts[:-1]).sum()
        n_byte_layers = (walks.starts[1:] - walks.ends[1]).sum()
        gigabytes += (n_bit_layers / 8 + n_byte_layers) * STRIP * len(bits) / 1e9
        seconds += _best_seconds(lambda: walk(walks, bits, *rest))

    tiles.walk = timed_walk
    tiles.Matcher(grids, panels).match(parts[0], np.empty((len(parts[0].sizes), len(store))))
    tiles.walk = walk
    memory = aligned_zeros((panels.bits.shape[1] // 8, 8), np.uint64)
    memory += 1
    lines = np.random.default_rng(0).integers(len(memory), size=2**22, dtype=np.uint32)
    limit = len(lines) * 64 / 1e9 / _best_seconds(lambda: _visit_lines(memory, lines))
    title = f"random cache lines of one strip ({memory.nbytes / 1e6:.1f} MB)"
    return ["Matching common bins", title, "GB/s", limit, gigabytes / seconds]


def _writing(bench: Bench) -> list:
    folder, chunk = bench.fresh("writes"), np.ones((512, 512), np.float32)
    folder.mkdir()

    def rate(write: Callable) -> float:
        def write_all() -> None:
            for file in folder.iterdir():
                file.unlink()
            for number in range(64):
                write(folder / str(number))

        return 64 * chunk.nbytes / 1e9 / _best_seconds(write_all)

    bare = rate(lambda file: file.write_bytes(chunk))
    ours = rate(lambda file: write_chunk(Location(str(file)), chunk))
    return ["Writing chunks", "plain writes to the page cache", "GB/s", bare, ours]


def limits(bench: Bench) -> None:
    """On eth3280, the best of seven runs of each."""
    store = dpmk.open_store(bench.real("eth3280"))
    grids = dpmk.DAPMK().fit(store).grids_
    rows = _projection(store, grids), _matching(store, grids), _writing(bench)
    header = "Stage", "Limit", "Unit", "Hardware", "dpmk", "Share"
    measure.print_table(header, ([*row, f"{row[-1] / row[-2]:.0%}"] for row in rows))
