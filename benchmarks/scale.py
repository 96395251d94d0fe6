"""Large jobs on real worker processes with little memory: time, growth, top-k and overhead."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

import dpmk
from benchmarks import measure, shapes
from benchmarks.bench import Bench
from benchmarks.measure import Run, gigabytes
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids.uniform import DAPMKParameters
from dpmk.pyramid.matching.matrix import BLOCK_SETS
from dpmk.pyramid.matching.panels import build_panels
from dpmk.pyramid.matching.tiles import Matcher
from dpmk.pyramid.sets import read_finite
from dpmk.pyramid.signing.partitions import partition, sign
from dpmk.pyramid.signing.signatures import MAX_PARTITION_SETS


class _Cluster:
    """A scheduler and single-threaded workers of 2 GB each, on loopback."""

    def __init__(self, bench: Bench, n_workers: int, stack: ExitStack) -> None:
        self._bench, self._n_workers = bench, n_workers
        self._file = bench.work / "scheduler.json"
        self._file.unlink(missing_ok=True)
        shared = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        shared += "--scheduler-file", str(self._file)
        stack.enter_context(_dask("scheduler", *shared, "--port", "0"))
        limits = "--nthreads", "1", "--memory-limit", "2GB"
        self._nannies = [
            stack.enter_context(_dask("worker", *shared, *limits)) for _ in range(n_workers)
        ]
        self.gram(bench.mixed(bench.count(1500)), bench.fresh("out.zarr"))  # loads the code

    def command(self, *arguments: object) -> Run:
        where = "--scheduler-file", self._file, "--wait-for-workers", self._n_workers
        return measure.command(*arguments, *where, cores=2)

    def gram(self, store: Path, out: Path, *flags: object) -> Run:
        return self.command("gram", "--store", store, "--out", out, *flags)

    def worker_peak(self) -> str:
        """The most that any worker has held since it started."""
        workers = [c for nanny in self._nannies for c in psutil.Process(nanny.pid).children()]
        lines = [
            line for w in workers for line in Path(f"/proc/{w.pid}/status").read_text().split("\n")
        ]
        return f"{max(int(line.split()[1]) for line in lines if 'VmHWM' in line) * 1024 / 1e9:.2f}"


@contextmanager
def _dask(*arguments: str) -> Iterator[subprocess.Popen]:
    program = [sys.executable, "-m", "dask", *arguments]
    with subprocess.Popen(program, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def _row(title: str, run: Run, workers: str = "") -> list:
    stages = run.seconds("signatures"), run.seconds("tiles"), run.seconds(), run.wall
    tiles = run.report["tiles_computed"], run.report["tiles_computed"] + run.report["tiles_reused"]
    return [title, *stages, "{} of {}".format(*tiles), gigabytes(run), workers]


_HEADER = (
    "Job",
    "Signatures, s",
    "Tiles, s",
    "Job, s",
    "Process, s",
    "Tiles",
    "Client GB",
    "Worker GB",
)


def cluster(bench: Bench) -> None:
    """30,000 sets on one and on two workers; then 1% more of them."""
    n_sets, n_more = bench.count(30_000), bench.count(300)
    store = Path(shutil.copytree(bench.mixed(n_sets), bench.fresh("growing.zarr")))
    out = bench.work / "large.zarr"

    def rows() -> Iterator[list]:
        for n_workers in (1, 2):
            with ExitStack() as stack:
                workers = _Cluster(bench, n_workers, stack)
                run = workers.gram(bench.warm(store), bench.fresh(out.name))
                yield _row(f"{n_sets:,} sets, {n_workers} worker(s)", run, workers.worker_peak())
                if n_workers == 2:
                    more = shapes.mixed(dpmk.open_store(bench.real("eth3280")), n_sets + n_more)[0]
                    dpmk.write_store(store, islice(more, n_sets, None), append=True)
                    yield _row(f"{n_more:,} more", workers.gram(store, out), workers.worker_peak())
                    fresh = workers.gram(store, bench.fresh("out.zarr"), "--grids", out)
                    yield _row("All of them afresh", fresh, workers.worker_peak())

    measure.print_table(_HEADER, rows())
    grown, fresh = (dpmk.open_gram(path).row_blocks() for path in (out, bench.work / "out.zarr"))
    is_equal = all(np.array_equal(a, b) for (_, a), (_, b) in zip(grown, fresh, strict=True))
    print(f"\nThe grown matrix equals the fresh one: {is_equal}")
    for name in ("growing.zarr", "large.zarr", "out.zarr"):
        bench.fresh(name)


def large_sets(bench: Bench) -> None:
    """Slides of 10,000 x 1,024 float16 to a validated model; and one set of 5 million features."""

    def slide_rows() -> Iterator[list]:
        for n_sets in filter(lambda n: bench.wants(str(n)), (bench.count(100), bench.count(1000))):
            sets, labels = shapes.slides(n_sets, 10_000, 1024)
            if not (store := bench.work / f"slides-{n_sets}.zarr").exists():
                dpmk.write_store(store, sets, labels=labels)
            with ExitStack() as stack:
                workers, model = _Cluster(bench, 2, stack), bench.fresh("model.zarr")
                run = workers.command("svm", "--store", store, "--model", model)
                peaks = gigabytes(run), workers.worker_peak()
            yield [n_sets, run.wall, run.wall / n_sets, run.report["auroc"], *peaks]

    def one_set_rows() -> Iterator[list]:
        size = bench.count(5_000_000)
        sift = shapes.mixed(dpmk.open_store(bench.real("eth3280")), size // 256 + 1)[0]
        for name, make in {
            "cloud": partial(shapes.clouds, 1, size),
            "SIFT": lambda: [np.vstack([*sift])],
        }.items():
            store = bench.generated(f"one-{name}-{size}", make)
            for kernel in ("dapmk", "auto"):
                flags = "--store", store, "--out", bench.fresh("out.zarr"), "--kernel", kernel
                run = measure.command("gram", *flags)
                yield [name, kernel, run.seconds(), gigabytes(run)]

    header = "Sets", "Process, s", "A set, s", "AUROC", "Client GB", "Worker GB"
    measure.print_table(header, slide_rows())
    if bench.wants("one"):
        measure.print_table(("One set", "Kernel", "Job, s", "Peak, GB"), one_set_rows())


def top_k(bench: Bench) -> None:
    """The ten best neighbours of 100,000 sets, on two workers."""
    n_sets = bench.count(100_000)
    with ExitStack() as stack:
        workers = _Cluster(bench, 2, stack)
        run = workers.gram(bench.mixed(n_sets), bench.fresh("out.zarr"), "--top-k", 10)
        measure.print_table(_HEADER, [_row(f"{n_sets:,} sets, top 10", run, workers.worker_peak())])


def overhead(bench: Bench) -> None:
    """What Dask and Zarr add to the numerical routines at 30,000 sets, and a second core's gain."""
    store = bench.warm(bench.mixed(bench.count(30_000)))

    def job(cores: int) -> Run:
        return measure.command(
            "gram", "--store", store, "--out", bench.fresh("out.zarr"), cores=cores
        )

    def bare() -> Run:
        return measure.python("-m", "benchmarks.scale", store)

    one, two, numerics = measure.median_runs(bench.repeats, lambda: job(1), lambda: job(2), bare)
    measure.print_table(_HEADER, [_row("Local, one core", one), _row("Local, two cores", two)])
    print(
        f"\nThe numerical routines alone take {numerics.seconds():.3g} s; the job adds "
        f"{one.seconds() / numerics.seconds() - 1:.0%}. "
        f"Two cores are {one.seconds() / two.seconds():.2f} times as fast as one."
    )
    n_bytes, seconds = _time_plain_writes(bench)
    print(f"Plain writes of the job's {n_bytes / 1e9:.1f} GB take {seconds:.3g} s.")


def _time_plain_writes(bench: Bench) -> tuple[int, float]:
    """Files of the same sizes as the output's, written beside it."""
    sizes = [file.stat().st_size for file in (bench.work / "out.zarr").rglob("*") if file.is_file()]
    content, folder = memoryview(b"1" * max(sizes)), bench.fresh("writes")
    folder.mkdir()
    started = time.perf_counter()
    for number, size in enumerate(sizes):
        (folder / str(number)).write_bytes(content[:size])
    seconds = time.perf_counter() - started
    bench.fresh("writes"), bench.fresh("out.zarr")
    return sum(sizes), seconds


def _time_numerics(path: str) -> float:
    """The job's own calls, with the clock stopped for reading, and with nothing written."""
    store, seconds, parts = dpmk.open_store(path), 0.0, []
    grids = fit_grids(DAPMKParameters(), store)
    partitions = partition(store.sizes, grids)
    for sets in partitions:
        features = read_finite(store, sets.start, sets.stop)
        started = time.perf_counter()
        parts.append((sets, sign(grids, store, sets, features)))
        seconds += time.perf_counter() - started
    started, band = time.perf_counter(), np.empty((MAX_PARTITION_SETS, BLOCK_SETS), np.float32)
    for left in range(0, len(store), BLOCK_SETS):
        block = [part for sets, part in parts if left <= sets.start < left + BLOCK_SETS]
        matcher = Matcher(grids, build_panels(block))
        for sets, part in parts:
            if sets.start >= left:
                matcher.match(part, band[: len(sets), : sets.stop - left])
    return seconds + time.perf_counter() - started


if __name__ == "__main__":
    print(f'{{"total": {_time_numerics(sys.argv[1])}}}')
