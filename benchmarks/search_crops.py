"""Make a large collection of SIFT sets from crops of images, and queries from other images.

    python benchmarks/search_crops.py OUT_FOLDER IMAGE_FOLDER... [--sets 100000]

Writes all.zarr, tenth.zarr (every tenth set of it) and queries.zarr. Each image is described at two
scales on a dense grid, and each set is a different window of 16 x 16 points.
"""

import argparse
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

import cv2
import numpy as np

import dpmk

WINDOW, STEP, KEYPOINT_SIZE = 16, 8, 4
GRID_SIDES = (20, 24)
N_QUERIES = 200


def crops(path: Path) -> Iterator[np.ndarray]:
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    for side in GRID_SIDES:
        scaled = cv2.resize(image, (side * STEP, side * STEP), interpolation=cv2.INTER_AREA)
        places = (np.arange(side) + 0.5) * STEP
        points = [cv2.KeyPoint(x, y, KEYPOINT_SIZE, 0) for y in places for x in places]
        grid = cv2.SIFT_create().compute(scaled, points)[1].astype(np.uint8).reshape(side, side, -1)
        for top, left in product(np.linspace(0, side - WINDOW, 3).astype(int), repeat=2):
            yield grid[top : top + WINDOW, left : left + WINDOW].reshape(WINDOW**2, -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--sets", type=int, default=100_000)
    args = parser.parse_args()

    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    paths = rng.permutation(sorted(p for folder in args.images for p in folder.rglob("*.jpg")))
    queries = (list(crops(path))[rng.integers(9 * len(GRID_SIDES))] for path in paths[:N_QUERIES])
    dpmk.write_store(args.out / "queries.zarr", queries)
    sets = islice((crop for path in paths[N_QUERIES:] for crop in crops(path)), args.sets)
    store = dpmk.write_store(args.out / "all.zarr", sets)
    dpmk.write_store(args.out / "tenth.zarr", islice(store, 0, None, 10))


if __name__ == "__main__":
    main()
