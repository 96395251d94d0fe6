"""Bringing results up to date after 1% of the sets went and 1% were replaced, against fresh runs.

    python -m benchmarks.updating STORE.zarr [--sets 30000] [--kernel dapmk]

Each set becomes a file, so that `dpmk ingest --sync` makes the changes. Commands get two cores.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import dpmk
from benchmarks import measure

JOBS = {"matrix": ("gram",), "top-k": ("gram", "--top-k", 10), "index": ("index",)}


def run(*arguments: object) -> measure.Run:
    os.sync()  # so that no run waits for the writes of the one before
    return measure.command(*arguments, cores=2)


def rows(source: dpmk.FeatureStore, n_sets: int, kernel: str, work: Path) -> Iterator[tuple]:
    files, store, n_changed = work / "files", work / "sets.zarr", n_sets // 100
    files.mkdir()
    for number in range(n_sets):
        np.save(files / f"{number}.npy", source[number])
    first = run("ingest", files, "--store", store, "--padding", "none")
    for name, job in JOBS.items():
        run(*job, "--store", store, "--out", work / name, "--kernel", kernel)

    same = run("ingest", files, "--store", store, "--sync")
    yield "sync, no change", first.wall, same.wall, f"{same.report['n_files_read']} files read"
    chosen = np.random.default_rng(0).permutation(n_sets)
    for turn in range(n_changed):
        (files / f"{chosen[turn]}.npy").unlink()
        np.save(files / f"{chosen[-1 - turn]}.npy", source[n_sets + turn])
    synced = run("ingest", files, "--store", store, "--sync")
    yield "sync", first.wall, synced.wall, f"{synced.report['n_files_read']} files read"

    for name, job in JOBS.items():
        update = run(*job, "--store", store, "--out", work / name, "--kernel", kernel)
        fresh = run(*job, "--store", store, "--out", work / "fresh", "--kernel", kernel)
        shutil.rmtree(work / "fresh")
        pairs = [one.report.get("pairs_matched") for one in (update, fresh)]
        done = f"{pairs[0] / pairs[1]:.1%} of the pairs" if pairs[1] else ""
        yield name, fresh.wall, update.wall, done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--sets", type=int, default=30_000)
    parser.add_argument("--kernel", default="dapmk")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        found = rows(dpmk.open_store(given.store), given.sets, given.kernel, Path(work))
        table = ((name, a, b, b / a, done) for name, a, b, done in found)
        measure.print_table(["Job", "Fresh, s", "Update, s", "Ratio", "Work"], table)


if __name__ == "__main__":
    main()
