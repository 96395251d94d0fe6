"""The same kernels from NumPy, SciPy and BLAS alone, as fast as we know how to make them.

    python -m benchmarks.baseline STORE [--kernel K] [--projections H] [--queries N]

A set with c features in a bin switches on that bin's first c columns, so that intersection becomes
a dot product. Widely held columns go through BLAS, and the rest through a sparse product.
Prints its times as JSON. The grids are drawn in the same way as dpmk's but are not the same ones.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr
from scipy import sparse

N_COMPONENTS, N_LEVELS = 30, 6
SET_BITS = 17
SHARE_FOR_BLAS = 0.05
BATCH_VALUES = 2**19


def grid_keys(features: np.ndarray, kernel: str, n_pyramids: int, side: float) -> np.ndarray:
    """Each feature's bin in each pyramid, at each level below the top: (H, L - 1, features)."""
    rng, dimension = np.random.default_rng(0), features.shape[1]
    k = N_COMPONENTS if kernel == "dapmk" else dimension
    directions = (rng.standard_normal((n_pyramids * k, dimension)) / side).astype(np.float32)
    shifts = rng.random((n_pyramids, k, 1), np.float32) * 2 ** (N_LEVELS - 2)
    multipliers = rng.integers(2**63, size=k) | 1
    keys = np.empty((n_pyramids, N_LEVELS - 1, len(features)), np.int64)
    step = max(BATCH_VALUES // (n_pyramids * k), 256)
    for start in range(0, len(features), step):
        points = features[start : start + step].T.astype(np.float32)
        points = (
            (directions @ points).reshape(n_pyramids, k, -1) if kernel == "dapmk" else points / side
        )
        cells = np.floor(points + shifts).astype(np.int64)
        for level in range(N_LEVELS - 1):
            keys[:, level, start : start + step] = np.einsum("k,hkm->hm", multipliers, cells)
            cells >>= 1
    return keys


def tree_keys(features: np.ndarray, n_pyramids: int, branching: int) -> np.ndarray:
    """As `grid_keys`, on trees whose centres are drawn from a sample and refined by k-means."""
    rng, points = np.random.default_rng(0), features.astype(np.float32)
    keys = np.empty((n_pyramids, N_LEVELS - 1, len(features)), np.int64)
    for pyramid in range(n_pyramids):
        nodes = np.zeros(len(points), np.int64)
        for level in reversed(range(N_LEVELS - 1)):
            order = np.argsort(nodes, kind="stable")
            for members in np.split(order, np.flatnonzero(np.diff(nodes[order])) + 1):
                inside = points[members]
                sample = inside[rng.integers(len(inside), size=max(len(inside) // 20, branching))]
                centres = sample[:branching].copy()
                for _ in range(3):
                    chosen = _nearest(sample, centres) == np.arange(branching)[:, None]
                    centres = (chosen @ sample + centres) / (chosen.sum(1, np.float32)[:, None] + 1)
                nodes[members] = nodes[members] * branching + _nearest(inside, centres)
            keys[pyramid, level] = nodes << SET_BITS
    return keys


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.argmax(points @ centres.T - (centres * centres).sum(axis=1) / 2, axis=1)


def unary_columns(
    keys: np.ndarray, sizes: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """For each level of each pyramid: every feature's set and column, and the columns' value."""
    owners, places = np.repeat(np.arange(len(sizes)), sizes), np.arange(sizes.sum())
    for pyramid in keys:
        for level, names in enumerate(pyramid):
            packed = np.sort(names >> SET_BITS << SET_BITS | owners)
            is_new_bin = np.diff(packed >> SET_BITS, prepend=packed[0] >> SET_BITS ^ 1) != 0
            is_new_run = np.diff(packed, prepend=packed[0] ^ 1) != 0
            ranks = places - np.maximum.accumulate(places * is_new_run)
            columns = np.maximum.accumulate(places * is_new_bin) + ranks
            yield packed & (1 << SET_BITS) - 1, columns, 0.5 ** (level + 1) / len(keys)


def encode(keys: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, sparse.csr_matrix]:
    """The widely held columns, dense, and the others that more than one set holds."""
    groups: tuple[list, list] = [], []
    for owners, columns, value in unary_columns(keys, sizes):
        holders = np.bincount(columns)
        is_common = holders > SHARE_FOR_BLAS * len(sizes)
        for group, wanted in zip(groups, (is_common, ~is_common & (holders > 1)), strict=True):
            kept = wanted[columns]
            places = owners[kept], (np.cumsum(wanted) - 1)[columns[kept]]
            values = np.full(len(places[0]), np.sqrt(value), np.float32)
            group.append(sparse.coo_matrix((values, places), (len(sizes), wanted.sum())))
    return sparse.hstack(groups[0]).toarray(), sparse.hstack(groups[1], "csr")


def kernel_rows(dense: np.ndarray, rare: tuple, sizes: np.ndarray, rows: slice) -> np.ndarray:
    matrix = dense[rows] @ dense.T
    scales = (1 / np.sqrt(np.maximum(sizes, 1))).astype(np.float32)
    top = (sizes * 0.5 ** (N_LEVELS - 1)).astype(np.float32)
    for start in range(0, len(matrix), 512):
        band = matrix[start : start + 512]
        own = slice(rows.start + start, rows.start + start + len(band))
        band += (rare[0][own] @ rare[1]).toarray()
        band += np.minimum(top[own, None], top)
        band *= scales
        band *= scales[own, None]
        np.fill_diagonal(band[:, own], 1)
    return matrix


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--kernel", default="dapmk")
    parser.add_argument("--projections", type=int, default=10)
    parser.add_argument("--branching", type=int, default=5)
    parser.add_argument("--side", type=float, help="dpmk's finest side, so that the work is equal")
    parser.add_argument("--queries", type=int, help="time this many single queries instead")
    options = parser.parse_args()

    def keys_of(features: np.ndarray) -> np.ndarray:
        if options.kernel == "vocabulary":
            return tree_keys(features, options.projections, options.branching)
        return grid_keys(features, options.kernel, options.projections, options.side)

    started = time.perf_counter()
    root = zarr.open_group(options.store, mode="r")
    features, sizes = root["features"][:], np.diff(root["offsets"][:])
    dense, rare = encode(keys_of(features), sizes)
    encoded = time.perf_counter()
    both_ways = rare, rare.T.tocsr()
    if options.queries:
        # A stored row stands in for the query's, which spares the baseline looking its bins up.
        started = encoded = time.perf_counter()
        for query in range(options.queries):
            kernel_rows(dense, both_ways, sizes, slice(query, query + 1))
    else:
        kernel_rows(dense, both_ways, sizes, slice(0, len(sizes)))
    ended = time.perf_counter()
    print(
        json.dumps(
            {"signatures": encoded - started, "tiles": ended - encoded, "total": ended - started}
        )
    )


if __name__ == "__main__":
    main()
