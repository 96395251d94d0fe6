"""The Gram matrix on one core, by command and by estimator, beside a library-only baseline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr

import dpmk
from benchmarks import measure, shapes
from benchmarks.bench import Bench
from benchmarks.measure import Run, gigabytes


@dataclass(frozen=True)
class Shape:
    store: Callable[[Bench, int], Path]
    n_sets: int
    kernel: str = "dapmk"
    n_pyramids: int = 10

    @property
    def flags(self) -> list:
        return ["--kernel", self.kernel, "--projections", self.n_pyramids]

    @property
    def estimator(self) -> str:
        return {
            "dapmk": "dpmk.DAPMK(n_projections={})",
            "pmk": "dpmk.PMK(n_shifts={})",
            "vocabulary": "dpmk.VocabularyPMK(n_trees={})",
        }[self.kernel].format(self.n_pyramids)


def _made(name: str, make: Callable[[int], shapes.Stream]) -> Callable[[Bench, int], Path]:
    return lambda bench, n_sets: bench.generated(f"{name}-{n_sets}", lambda: make(n_sets))


def _embeddings(dimension: int) -> Callable[[Bench, int], Path]:
    def make(n_sets: int) -> shapes.Stream:
        sizes = np.random.default_rng(0).integers(50, 350, n_sets)
        return shapes.around_topics(sizes, dimension, np.float16)

    return _made(f"embeddings{dimension}", make)


def _bags(n_sets: int) -> shapes.Stream:
    return shapes.around_topics(np.random.default_rng(0).integers(3, 11, n_sets), 64)


def _rechunked(rows: int | None) -> Callable[[Bench, int], Path]:
    def store(bench: Bench, n_sets: int) -> Path:
        path = bench.work / f"chunks{rows}-{n_sets}.zarr"
        if not (path / "offsets").exists():
            source, root = (
                zarr.open_group(bench.mixed(n_sets), mode="r"),
                zarr.open_group(path, mode="w"),
            )
            features = source["features"][:]
            root.create_array("features", data=features, chunks=(rows or len(features), 128))
            root.create_array("offsets", data=source["offsets"][:])
        return path

    return store


SHAPES = {
    "bags": Shape(_made("bags", _bags), 20_000),
    "clouds": Shape(_made("clouds", lambda n: shapes.clouds(n, 10_000)), 150),
    "float16-768": Shape(_embeddings(768), 3000),
    "float16-1536": Shape(_embeddings(1536), 3000),
    "skewed": Shape(
        _made("skewed", lambda n: shapes.around_topics(shapes.skewed_sizes(n), 64)), 1500
    ),
    "duplicates": Shape(_made("duplicates", lambda n: shapes.duplicates(n, 300)), 4000),
    "H=50": Shape(Bench.mixed, 1500, n_pyramids=50),
    "pmk": Shape(Bench.mixed, 3000, "pmk"),
    "vocabulary": Shape(Bench.mixed, 3000, "vocabulary"),
    "tiny-chunks": Shape(_rechunked(64), 3000),
    "one-chunk": Shape(_rechunked(None), 3000),
}


def _by_command(bench: Bench, store: Path, shape: Shape) -> Run:
    return measure.command("gram", "--store", store, "--out", bench.fresh("out.zarr"), *shape.flags)


def _by_estimator(store: Path, shape: Shape) -> Run:
    statement = f"kernel.fit_transform(dpmk.open_store({str(store)!r}))"
    return measure.timed(statement, f"kernel = {shape.estimator}; dpmk.open_store")


def _by_baseline(bench: Bench, store: Path, shape: Shape, *more: object) -> Run:
    side = dpmk.describe(bench.work / "out.zarr").get("finest_side") or 1
    return measure.python("-m", "benchmarks.baseline", store, *shape.flags, "--side", side, *more)


def _contest(bench: Bench, store: Path, shape: Shape, rival: Path | None = None) -> list[Run]:
    contenders = [
        lambda: _by_command(bench, store, shape),
        lambda: _by_estimator(store, shape),
        lambda: _by_baseline(bench, store, shape),
    ]
    if rival:
        contenders.append(lambda: measure.python(rival, store))
    few = dpmk.open_store(store)[:3]  # so that the code for this dtype and kernel is compiled
    small = dpmk.write_store(bench.fresh("few.zarr"), few).location.path
    _by_command(bench, small, shape), _by_estimator(small, shape)
    bench.warm(store)
    return measure.median_runs(bench.repeats, *contenders)


def real(bench: Bench) -> None:
    """Stage by stage, on the public data sets."""

    def rows() -> Iterator[list]:
        for name in filter(bench.wants, ("eth400", "eth3280", "caltech")):
            ours, estimator, *others = _contest(
                bench, bench.real(name), Shape(Bench.mixed, 0), bench.rival
            )
            # Starting the cluster and choosing the grids count as signatures.
            stages = ours.seconds() - ours.seconds("tiles"), ours.seconds("tiles"), ours.seconds()
            yield [name, "dpmk gram", *stages, ours.wall, gigabytes(ours)]
            yield [
                name,
                "estimator",
                "",
                "",
                estimator.seconds(),
                estimator.wall,
                gigabytes(estimator),
            ]
            for title, other in zip(("baseline", "rival"), others, strict=False):
                theirs = other.seconds("signatures"), other.seconds("tiles"), other.seconds()
                pairs = zip((*theirs, other.wall), (*stages, ours.wall), strict=True)
                yield [
                    name,
                    title,
                    *(f"{a:.3g} ({a / b:.1f}x)" for a, b in pairs),
                    gigabytes(other),
                ]

    header = "Data", "By", "Signatures, s", "Tiles, s", "Job, s", "Process, s", "Peak, GB"
    measure.print_table(header, rows())


def other_shapes(bench: Bench) -> None:
    """Shapes that the code was not tuned on."""

    def rows() -> Iterator[list]:
        for name in filter(bench.wants, SHAPES):
            shape = SHAPES[name]
            n_sets = bench.count(shape.n_sets)
            ours, estimator, baseline = _contest(bench, shape.store(bench, n_sets), shape)
            times = ours.seconds(), estimator.seconds(), baseline.seconds()
            ratios = (
                f"{baseline.seconds() / ours.seconds():.1f}x",
                f"{baseline.wall / ours.wall:.1f}x",
            )
            yield [name, n_sets, *times, *ratios, f"{gigabytes(ours)} / {gigabytes(baseline)}"]

    times = "Command, s", "Estimator, s", "Baseline, s"
    measure.print_table(
        ("Shape", "Sets", *times, "Job", "Process", "Peak GB: ours / theirs"), rows()
    )


def tenfold(bench: Bench) -> None:
    """Ten times the sets: the cost of a set, the cost of a pair and the memory should stay put."""

    def rows() -> Iterator[list]:
        for name in filter(bench.wants, SHAPES):
            shape, cells = SHAPES[name], []
            sizes = bench.count(shape.n_sets), bench.count(10 * shape.n_sets)
            for n_sets in sizes:
                # Ten times the bags would be a 160 GB matrix.
                keep = ["--top-k", 10] if name == "bags" else []
                job = (
                    "--store",
                    bench.warm(shape.store(bench, n_sets)),
                    "--out",
                    bench.fresh("out.zarr"),
                )
                run = measure.command("gram", *job, *shape.flags, *keep)
                per_set, per_pair = (
                    run.seconds("signatures") / n_sets,
                    run.seconds("tiles") / n_sets**2 * 2,
                )
                cells.append((f"{per_set * 1e6:.0f}", f"{per_pair * 1e9:.0f}", gigabytes(run)))
            yield [name, "{:,} to {:,}".format(*sizes), *map(" to ".join, zip(*cells, strict=True))]

    measure.print_table(("Shape", "Sets", "A set, µs", "A pair, ns", "Peak, GB"), rows())


def latency(bench: Bench) -> None:
    """Small jobs, where waiting is all."""
    n_sets, shape = bench.count(3000), Shape(Bench.mixed, 0)
    store = bench.mixed(n_sets)
    _by_command(bench, store, shape)
    fitted = f"sets = dpmk.open_store({str(store)!r}); kernel = dpmk.DAPMK().fit(sets)"
    query = measure.timed("kernel.transform(one)", f"{fitted}; one = sets[:1]", repeats=50)
    theirs = _by_baseline(bench, store, shape, "--queries", 4).seconds() / 4
    small = "import numpy; sets = numpy.random.default_rng(0).normal(size=(100, 50, 128))"
    hundred = measure.timed("dpmk.DAPMK().fit_transform(sets)", small, repeats=20)
    uncached = {"NUMBA_CACHE_DIR": str(bench.fresh("numba-cache"))}
    first = measure.command("demo", "--out", bench.fresh("demo"), environment=uncached)
    (usage,) = measure.median_runs(5, lambda: measure.python("-m", "dpmk", "--help"))
    rows = [
        [f"One query against {n_sets:,} sets", query.seconds() * 1e3, theirs * 1e3],
        ["100 sets of 50 x 128, warm", hundred.seconds() * 1e3, ""],
        ["First `dpmk demo`, compiling included", f"{first.wall * 1e3:.0f}", ""],
        ["`dpmk --help`", usage.wall * 1e3, ""],
    ]
    measure.print_table(("Job", "ms", "Baseline, ms"), rows)
