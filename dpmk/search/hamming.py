"""The codes nearest to a query's in Hamming distance, from faiss's binary inverted file.

Codes are filed in about 2 sqrt(n) lists, and a query scans only the lists with the nearest centres.
"""

import math
from typing import Any

import numpy as np

from dpmk.errors import import_extra
from dpmk.search.codes import sign_bits

FEWEST_SETS_LISTED = 4096  # fewer are quicker to scan whole
NO_LIST = -1
_SAMPLES_PER_LIST, _ROUNDS = 32, 5
_BYTES_COMPARED = 1024  # of each code; the rest serves only to narrow the shortlist


def load_faiss() -> Any:
    return import_extra("faiss", "hashing")


def file_codes(codes: np.ndarray, earlier: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The lists' `centres` and each code's list. The `earlier` ones serve until too few."""
    codes = _compared(codes)
    n_lists = 1 if len(codes) < FEWEST_SETS_LISTED else int(2 * math.sqrt(len(codes)))
    if 3 * len(earlier.get("centres", ())) < 2 * n_lists:
        earlier = {
            "centres": _choose_centres(codes, n_lists),
            "lists": np.full(len(codes), NO_LIST),
        }
    centres, lists = earlier["centres"], earlier["lists"].copy()
    lists[lists == NO_LIST] = _nearest(codes[lists == NO_LIST], centres)
    return {"centres": centres, "lists": lists}


def _compared(codes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(codes[..., :_BYTES_COMPARED])


def _choose_centres(codes: np.ndarray, n_lists: int) -> np.ndarray:
    """k-means by majority of bits. Faiss's own works in floats, with 32 times the memory."""
    sample = codes[np.random.default_rng(0).permutation(len(codes))[: n_lists * _SAMPLES_PER_LIST]]
    centres = sample[:n_lists].copy()
    for _ in range(_ROUNDS):
        lists = _nearest(sample, centres)
        for number in np.unique(lists):
            members = np.vstack([centres[number], sample[lists == number]])
            ones = np.unpackbits(members, axis=1, bitorder="little").sum(axis=0, dtype=np.int32)
            centres[number] = sign_bits(2 * ones - len(members))
    return centres


def _nearest(codes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return load_faiss().knn_hamming(codes, centres, 1)[1][:, 0] if len(codes) else np.empty(0, int)


class InvertedFile:
    def __init__(self, codes: np.ndarray, centres: np.ndarray, lists: np.ndarray) -> None:
        codes = _compared(codes)
        self._faiss, n_bits = load_faiss(), 8 * codes.shape[1]
        self._centres = self._faiss.IndexBinaryFlat(n_bits)
        self._centres.add(centres)
        self._index = self._faiss.IndexBinaryIVF(self._centres, n_bits, len(centres))
        lists = np.ascontiguousarray(lists, np.int64)
        pointers = self._faiss.swig_ptr(codes), None, self._faiss.swig_ptr(lists)
        self._index.add_core(len(codes), *pointers)
        self._index.nprobe = len(centres)
        self._lengths = np.bincount(lists, minlength=len(centres))

    def nearest(self, code: np.ndarray, count: int, n_scanned: int) -> np.ndarray:
        """The positions of the `count` nearest among the first `n_scanned` or more codes."""
        code, n_threads = _compared(code)[None], self._faiss.omp_get_max_threads()
        # Faiss's threads would spin longer than one query takes. The setting is this thread's.
        self._faiss.omp_set_num_threads(1)
        try:
            unused, lists = self._centres.search(code, len(self._lengths))
            reach = np.searchsorted(self._lengths[lists[0]].cumsum(), max(count, n_scanned))
            lists[0, reach + 1 :] = NO_LIST
            # To take all distances and then choose is quicker than faiss's heap of so many.
            found = self._index.range_search_preassigned(code, self._index.d + 1, lists, unused)
        finally:
            self._faiss.omp_set_num_threads(n_threads)
        _, distances, positions = found
        return positions[np.argpartition(distances, count - 1)[:count]]
