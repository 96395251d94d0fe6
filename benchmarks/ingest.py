"""`dpmk ingest` against each library's bare read plus a bare Zarr write, and its peak memory.

    python -m benchmarks.ingest images FOLDER           against bare OpenCV on all cores
    python -m benchmarks.ingest npy csv --megabytes 1000 --scratch FOLDER
    python -m benchmarks.ingest npy --megabytes 5000 --no-bare

Each side runs as a process of its own, so start-up counts. A ratio above 1 means dpmk is faster.
Sources are made in the scratch folder, and are used again if they are there.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import formats

SIZE, DIMENSION = 256, 128
BLOCK_SETS = 128
TABLE_FLAGS = ["--id-column", "id"]
FORMATS = {
    "npy": ("sets.npy", []),
    "npz": ("sets.npz", []),
    "files": ("files", []),
    "slides": ("slides", []),
    "hloc": ("hloc.h5", []),
    "csv": ("rows.csv", TABLE_FLAGS),
    "parquet": ("rows.parquet", TABLE_FLAGS),
    "shuffled": ("shuffled.parquet", TABLE_FLAGS),
    "vectors": ("vectors.parquet", TABLE_FLAGS),
    **formats.FORMATS,
}


def blocks(count: int) -> Iterator[tuple[int, np.ndarray]]:
    random = np.random.default_rng(0)
    for first in range(0, count * BLOCK_SETS, BLOCK_SETS):
        yield first, random.standard_normal((BLOCK_SETS, SIZE, DIMENSION), np.float32)


def make(kind: str, path: Path, megabytes: float) -> None:
    value_bytes = {"csv": 11, "hloc": 2, **formats.VALUE_BYTES}.get(kind, 4)
    count = max(round(megabytes * 1e6 / (BLOCK_SETS * SIZE * DIMENSION * value_bytes)), 1)
    if kind in formats.FORMATS:
        formats.make(kind, path, np.concatenate([sets for _, sets in blocks(count)]))
    elif path.suffix in (".csv", ".parquet"):
        make_table(kind, path, count)
    elif kind in ("npy", "npz"):
        shape = (count * BLOCK_SETS, SIZE, DIMENSION)
        array = np.lib.format.open_memmap(path.with_suffix(".part"), "w+", np.float32, shape)
        for first, sets in blocks(count):
            array[first : first + BLOCK_SETS] = sets
        np.save(path, array) if kind == "npy" else np.savez(path, features=array)
        path.with_suffix(".part").unlink()
    else:
        for first, sets in blocks(count):
            make_pieces(kind, path, first, sets)


def make_pieces(kind: str, path: Path, first: int, sets: np.ndarray) -> None:
    import h5py

    if kind == "hloc":
        with h5py.File(path, "a") as file:
            for number, values in enumerate(sets, first):
                file[f"db/{number}.jpg/descriptors"] = values.T.astype(np.float16)
        return
    path.mkdir(exist_ok=True)
    if kind == "slides":
        with h5py.File(path / f"{first}.h5", "w") as file:
            file["features"] = sets.reshape(-1, 8 * DIMENSION)
    else:
        for number, values in enumerate(sets, first):
            np.save(path / f"{number}.npy", values)


def make_table(kind: str, path: Path, count: int) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    writer, random = None, np.random.default_rng(1)
    for first, sets in blocks(count):
        rows, ids = sets.reshape(-1, DIMENSION), np.arange(first, first + BLOCK_SETS)
        if kind == "vectors":
            vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), DIMENSION)
            lists = pa.ListArray.from_arrays(np.arange(0, len(rows) + 1, SIZE), vectors)
            table = pa.table({"id": ids, "tokens": lists})
        else:
            shuffled = random.integers(count * BLOCK_SETS, size=len(rows))
            columns = {f"f{number}": column for number, column in enumerate(rows.T)}
            table = pa.table(
                {"id": shuffled if kind == "shuffled" else ids.repeat(SIZE), **columns}
            )
        writer = writer or (csv.CSVWriter if kind == "csv" else parquet.ParquetWriter)(
            path, table.schema
        )
        writer.write_table(table)
    writer.close()


def bare_read(kind: str, path: Path) -> np.ndarray:
    if kind in formats.FORMATS:
        return formats.bare_read(kind, path)
    if kind in ("npy", "npz"):
        return (np.load(path) if kind == "npy" else np.load(path)["features"]).reshape(
            -1, DIMENSION
        )
    if kind == "files":
        return np.concatenate([np.load(file) for file in path.iterdir()])
    if kind in ("slides", "hloc"):
        import h5py

        if kind == "slides":
            return np.concatenate([h5py.File(file)["features"][:] for file in path.iterdir()])
        return np.concatenate(
            [image["descriptors"][:].T for image in h5py.File(path)["db"].values()]
        )
    from pyarrow import csv, parquet

    table = (csv.read_csv(path) if kind == "csv" else parquet.ParquetFile(path).read()).drop("id")
    if kind == "vectors":
        pieces = [chunk.flatten().flatten() for chunk in table["tokens"].chunks]
        return np.concatenate(pieces).reshape(-1, DIMENSION)
    return np.concatenate([batch.to_tensor() for batch in table.to_batches()])


def bare(kind: str, path: Path, out: Path) -> None:
    if kind == "images":
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(bare_sift, sorted(path.rglob("*.jpg"))))
        return
    import zarr

    features = bare_read(kind, path)
    zarr.create_array(
        out, data=features, chunks=((4 << 20) // features[0].nbytes, features.shape[1])
    )


def bare_sift(path: Path) -> np.ndarray:
    import cv2

    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    ys, xs = (((np.arange(16) + 0.5) / 16 * side).tolist() for side in image.shape)
    size = image.size**0.5 / 32
    return cv2.SIFT_create().compute(image, [cv2.KeyPoint(x, y, size, 0) for y in ys for x in xs])[
        1
    ]


def run(*arguments: object) -> tuple[float, float]:
    """A Python process's seconds and peak megabytes."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    errors = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(errors)
    return time.perf_counter() - started, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 976.6
    )


def compare(
    kind: str, path: Path, flags: list[str], out: Path, options: argparse.Namespace
) -> None:
    sides = {"dpmk": ("-m", "dpmk", "ingest", path, "--store", out, *flags)}
    if options.bare:
        sides["bare"] = ("-m", "benchmarks.ingest", "_bare", kind, path, out)
    runs: dict[str, list[tuple[float, float]]] = {side: [] for side in sides}
    for _ in range(options.repeats):
        for side, arguments in sides.items():
            runs[side].append(run(*arguments))
            shutil.rmtree(out, ignore_errors=True)
    seconds = {side: min(each[0] for each in runs[side]) for side in sides}
    line = (
        f"{kind:<12} dpmk {seconds['dpmk']:5.1f} s, {max(each[1] for each in runs['dpmk']):5.0f} MB"
    )
    if options.bare:
        line += f"   bare {seconds['bare']:5.1f} s   ratio {seconds['bare'] / seconds['dpmk']:.2f}"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", nargs="*", help=f"images FOLDER, or some of: {' '.join(FORMATS)}")
    parser.add_argument("--megabytes", type=float, default=1000, help="the size of each source")
    parser.add_argument("--scratch", type=Path, help="keep the sources here")
    parser.add_argument("--repeats", type=int, default=1, help="0 only makes the sources")
    parser.add_argument("--bare", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as temporary:
        out = Path(temporary, "out.zarr")
        if options.what[:1] == ["images"]:
            return compare("images", Path(options.what[1]), [], out, options)
        for kind in options.what or FORMATS:
            name, flags = FORMATS[kind]
            path = Path(options.scratch or temporary, f"{options.megabytes:g}-{name}")
            if not path.exists():  # in a child, since children inherit this process's peak memory
                run("-m", "benchmarks.ingest", "_make", kind, path, options.megabytes)
            if options.repeats:
                compare(kind, path, flags, out, options)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["_bare", kind, path, out]:
            bare(kind, Path(path), Path(out))
        case ["_make", kind, path, megabytes]:
            make(kind, Path(path), float(megabytes))
        case _:
            main()
