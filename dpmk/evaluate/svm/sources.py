"""What training needs of its sets, from stored Grams or from the sets' features."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dpmk.cluster.pieces import Piece
from dpmk.errors import InputError
from dpmk.evaluate.given_matrix import is_matrix
from dpmk.evaluate.similarities import Similarities
from dpmk.evaluate.svm.binned import Counts
from dpmk.evaluate.svm.kernels import SAMPLE_SETS, Kernel, StoredKernel
from dpmk.evaluate.svm.memory import fits_in_memory
from dpmk.evaluate.svm.outcome import Outcome
from dpmk.evaluate.svm.reading import Reader
from dpmk.ingest.queries import holds_sets, is_path, open_sets
from dpmk.progress import Progress
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.merging import select
from dpmk.pyramid.signing.partitions import Counted
from dpmk.pyramid.summaries import Summaries
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.results.result import Result

MOST_EXACT_BYTES = 2**32
_KEPT_TOGETHER = 8  # sets of one class, in the sample
_BYTES_PER_PAIR, _BYTES_PER_ENTRY = 24, 24  # with the copies that training makes


class Prepared(NamedTuple):
    """For the sets of an outcome. A Gram of format 1 has no means."""

    kernels: list[Kernel]
    fingerprints: np.ndarray
    means: np.ndarray | None


def open_source(source: Any, metric: Any, progress: Progress) -> "list[Similarities] | Sets":
    """Square Grams of the same sets, or else the sets themselves."""
    if is_matrix(source) or _names_a_result(source):
        return [_open_square(source, metric)]
    is_one = isinstance(source, Sets) or is_path(source) or not isinstance(source, Iterable)
    items = source if is_one else list(source)
    if is_one or not items or not all(map(_names_a_result, items)):
        sets = open_sets(items, None, progress=progress)
        return open_store(sets) if isinstance(sets, FeatureStore) else sets
    first, *others = grams = [_open_square(item, metric) for item in items]
    for other in (gram.stored for gram in others):
        if len(other) != len(first.stored) or (other.ids != first.stored.ids).any():
            raise InputError(
                f"{other.location} and {first.stored.location} are not of the same sets in the "
                "same order, so neither can stand in for the other."
            )
    return grams


def _names_a_result(source: Any) -> bool:
    return isinstance(source, Result) or (is_path(source) and not holds_sets(source))


def _open_square(source: Any, metric: Any) -> Similarities:
    gram = Similarities(source, metric)
    gram.require_matrix("An SVM")
    if not gram.stored.is_square:
        raise InputError(
            f"{gram.stored.location} compares one store with another. Train a model on the square "
            "Gram, and score the new sets with `predict`."
        )
    return gram


def from_grams(grams: list[Similarities], rows: np.ndarray) -> Prepared:
    kernels: list[Kernel] = [StoredKernel(str(gram.stored.location), gram, rows) for gram in grams]
    newest = max((gram.stored for gram in grams), key=lambda stored: stored.fingerprints.shape[1])
    means = newest.means()
    return Prepared(kernels, newest.fingerprints[rows], None if means is None else means[rows])


def fits_exactly(every: list[Grids], sizes: np.ndarray) -> bool:
    """Whether all these sets' counts and their whole matrix fit in memory."""
    n_entries = sum(grids.most_entries(sizes).sum() for grids in every)
    n_bytes = _BYTES_PER_PAIR * len(sizes) ** 2 + _BYTES_PER_ENTRY * int(n_entries)
    return n_bytes <= MOST_EXACT_BYTES and fits_in_memory(n_bytes)


def read_once(
    reader: Reader, every: list[Grids], rows: np.ndarray, held: np.ndarray
) -> tuple[list[Counts], Summaries]:
    """The counts of the `held` of these rows under each of the grids, and summaries of all."""
    fingerprints = np.empty((len(rows), 4), np.uint64)
    means, counted = np.empty((len(rows), reader.sets.dimension)), {}
    work = _Counting(every, rows[held])
    for places, own, (summaries, parts) in reader.each_partition(every[0], rows, work, "sets"):
        fingerprints[places], means[places] = (values[own] for values in summaries)
        counted[places.start] = parts
    by_grids = zip(*(counted[start] for start in sorted(counted) if counted[start]), strict=True)
    counts = [
        Counts(
            reader,
            rows,
            held,
            select([part.counts for part in parts], np.arange(len(held))),  # few, full partitions
            np.vstack([part.moments for part in parts]),
        )
        for parts in by_grids
    ]
    return counts, Summaries(fingerprints, means)


@dataclass(frozen=True)
class _Counting:
    every: list[Grids]
    rows: np.ndarray

    def __call__(self, piece: Piece) -> tuple[Summaries, list[Counted]]:
        only = np.isin(piece.sets, self.rows)
        return piece.summarise(), [piece.count(grids, only) for grids in self.every if only.any()]


def choosing_sample(outcome: Outcome, among: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The sets on which kernels are compared. Rare classes get their turn as often as common ones.

    Where classes are too many for that to give each a few sets, only some classes are taken.
    """
    order = rng.permutation(among)
    if outcome.classes is not None:
        order = order[np.argsort(outcome.targets[order], kind="stable")]
        classes = outcome.targets[order]
        turns = (np.arange(len(order)) - classes.searchsorted(classes)) // _KEPT_TOGETHER
        order = order[np.lexsort((rng.permutation(len(outcome.classes))[classes], turns))]
    return np.sort(order[:SAMPLE_SETS])
