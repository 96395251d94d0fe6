"""The auto kernel beside a bag of words, and beside DAPMK on a large store."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import measure, shapes
from benchmarks.bench import Bench

N_WORDS, N_ROUNDS, POINTS_PER_WORD = 1000, 10, 40
_FEATURES_AT_ONCE = 2**14  # converted to float32, few enough to reuse their memory


def bag_of_words(sets: list[np.ndarray]) -> np.ndarray:
    """The Hellinger kernel on the words of faiss's k-means."""
    import faiss

    features, sizes = np.concatenate(sets), np.array(list(map(len, sets)))
    n_points = min(N_WORDS * POINTS_PER_WORD, len(features))
    points = features[np.random.default_rng(0).choice(len(features), n_points, replace=False)]
    n_words = min(N_WORDS, n_points)
    kmeans = faiss.Kmeans(features.shape[1], n_words, niter=N_ROUNDS, min_points_per_centroid=1)
    kmeans.train(points.astype(np.float32))
    bands = np.array_split(features, len(features) // _FEATURES_AT_ONCE + 1)
    words = np.vstack([kmeans.index.search(band.astype(np.float32), 1)[1] for band in bands])
    cells = np.arange(len(sets)).repeat(sizes) * n_words + words[:, 0]
    counts = np.bincount(cells, minlength=len(sets) * n_words).reshape(len(sets), -1)
    roots = np.sqrt(counts / sizes[:, None], dtype=np.float32)
    return roots @ roots.T


def words(bench: Bench) -> None:
    """One core, from sets in memory to the matrix, fitting included."""
    methods = {
        "Auto": "dpmk.AutoPMK().fit_transform",
        "DAPMK": "dpmk.DAPMK().fit_transform",
        "Vocabulary": "dpmk.VocabularyPMK().fit_transform",
        "Bag of words": "bag_of_words",
    }

    def run(method: str, store: Path) -> measure.Run:
        setup = (
            "from benchmarks.words import bag_of_words\n"
            f"sets = list(dpmk.open_store({str(store)!r})); {method}(sets[:4])"
        )
        return measure.timed(f"{method}(sets)", setup)

    def rows() -> Iterator[list]:
        for name in filter(bench.wants, ("eth400", "eth3280", "dino", "wide")):
            wide = partial(shapes.around_topics, np.full(bench.count(60), 8000), 1024, np.float16)
            store = bench.generated(name, wide) if name == "wide" else bench.real(name)
            contenders = (partial(run, method, store) for method in methods.values())
            seconds = [one.seconds() for one in measure.median_runs(bench.repeats, *contenders)]
            yield [name, *seconds, seconds[-1] / seconds[0]]

    measure.print_table(("Data", *methods, "Bag of words over auto"), rows())


def auto_at_scale(bench: Bench) -> None:
    """`dpmk gram` on 30,000 sets, fitting included."""
    store = bench.warm(bench.mixed(bench.count(30_000)))

    def run(kernel: str, cores: int) -> measure.Run:
        flags = "--store", store, "--out", bench.fresh("out.zarr"), "--kernel", kernel
        return measure.command("gram", *flags, cores=cores)

    jobs = ("dapmk", 1), ("auto", 1), ("dapmk", 2), ("auto", 2)
    runs = measure.median_runs(bench.repeats, *(partial(run, *job) for job in jobs))
    measure.print_table(
        ("Kernel", "Cores", "Signatures", "Tiles", "Process", "Peak, GB"),
        (
            [
                *job,
                one.seconds("signatures"),
                one.seconds("tiles"),
                one.wall,
                measure.gigabytes(one),
            ]
            for job, one in zip(jobs, runs, strict=True)
        ),
    )
