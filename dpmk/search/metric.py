"""A metric learned in kernel space, and stored matrices as it sees them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dpmk.errors import InputError, StoreError
from dpmk.evaluate.labels import encode
from dpmk.pyramid.matrix import Columns
from dpmk.pyramid.signatures import Signatures
from dpmk.search.stretch import Stretch
from dpmk.storage.describe import open_result
from dpmk.storage.extraction import check_same_extraction
from dpmk.storage.gram import Gram, open_gram
from dpmk.storage.journal import fingerprint
from dpmk.storage.location import Location, PathLike
from dpmk.storage.metric import MetricRecord, read_metric


class Metric:
    """What `learn_metric` saves. `facts` says how it was learned and how it validated."""

    def __init__(self, record: MetricRecord, location: Location) -> None:
        self.record, self.location = record, location
        self.grids, self.facts = record.grids, record.facts
        self.extraction = self.facts["extraction"]
        self.stretch = Stretch(*(record.values[name] for name in Stretch._fields))
        self.basis = Columns(self.grids, record.basis)

    def __repr__(self) -> str:
        return f"<Metric {self.location}: a basis of {len(self.basis)} sets>"

    def embed(self, parts: Sequence[Signatures]) -> tuple[np.ndarray, np.ndarray]:
        """The sets' embeddings, and which of them the kernel cannot tell from a basis set."""
        return self.embed_kernel(self.basis.match(parts, np.float32))

    def embed_kernel(self, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.stretch.embed(kernel), (kernel == 1).any(axis=1)

    def has_seen(
        self, hashes: np.ndarray | None, ids: np.ndarray, groups: np.ndarray | None
    ) -> np.ndarray:
        """Which sets gave their labels, or share a group with one that did."""
        values = self.record.values
        seen = (
            np.zeros(len(ids), bool) if hashes is None else np.isin(hashes, values["seen_hashes"])
        )
        for own, known in ((ids, values.get("seen_ids")), (groups, values.get("seen_groups"))):
            if own is not None and known is not None and (own is groups or not are_positions(own)):
                codes, known_codes = encode(own, known)[1]
                seen |= np.isin(codes, known_codes) & (codes >= 0)
        return seen


def are_positions(ids: np.ndarray) -> bool:
    """Such ids say nothing about which set is which in another store."""
    return ids.dtype.kind in "iu" and np.array_equal(ids, np.arange(len(ids)))


def open_metric(path: "PathLike | Metric") -> Metric:
    """Open what `dpmk learn` saved."""
    if isinstance(path, Metric):
        return path
    return Metric(read_metric(Location.of(path)), Location.of(path))


class LearnedGram:
    """A stored matrix under a metric: still a normalised kernel, and read like a `Gram`.

    `seen` and `column_seen` mark the sets whose labels the metric saw.
    """

    def __init__(self, gram: Gram, metric: Metric) -> None:
        self.gram, self.metric = gram, metric
        self._rows, self.seen = _embed_rows(gram, metric)
        self._columns, self.column_seen = self._rows, self.seen
        if not gram.is_square:
            embeddings, seen = _embed_rows(_reference_of(gram), metric)
            self._columns, self.column_seen = embeddings[: gram.shape[1]], seen[: gram.shape[1]]

    def __getattr__(self, name: str) -> Any:
        if name.removeprefix("column_") not in _DESCRIPTIONS:
            raise AttributeError(name)
        return getattr(self.gram, name)

    def __len__(self) -> int:
        return len(self.gram)

    def to_numpy(self, rows: Any = None, columns: Any = None) -> np.ndarray:
        """The chosen rows and columns (slices, positions or masks), as C-order float64."""
        kernel = self.gram.to_numpy(rows, columns)
        sides = _chosen(self._rows, rows), _chosen(self._columns, columns)
        return self.metric.stretch.scores(kernel, *sides)

    def row_blocks(self) -> Iterator[tuple[range, np.ndarray]]:
        """The matrix as float32, one band at a time."""
        for rows, kernel in self.gram.row_blocks():
            yield rows, self.metric.stretch.scores(kernel, self._rows[rows], self._columns)


_DESCRIPTIONS = {"ids", "labels", "groups", "shape", "is_square", "location", "extraction", "grids"}


def apply_metric(gram: "PathLike | Gram", metric: "PathLike | Metric") -> LearnedGram:
    """A matrix under a metric that was learned with the same grids, on these sets or others."""
    gram, metric = open_gram(gram), open_metric(metric)
    check_same_extraction(gram.extraction, metric.extraction, gram.location, metric.location)
    if gram.plan.grids != metric.grids.digest:
        raise InputError(
            f"{metric.location} was learned under other grids than those of {gram.location}. "
            f"Compute the matrix with `dpmk gram --grids {metric.facts['gram']}`."
        )
    return LearnedGram(gram, metric)


def _chosen(embeddings: np.ndarray, selection: Any) -> np.ndarray:
    if selection is None or isinstance(selection, slice):
        return embeddings[selection or slice(None)]
    return embeddings[np.ravel(selection) if np.size(selection) else []]


def _embed_rows(result: Any, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    hashes, basis = result.journal.hashes(result.plan), metric.record.values["basis_hashes"]
    parts = result.journal.parts(result.plan)
    if isinstance(result, Gram) and result.is_square and np.isin(basis, hashes).all():
        order = np.argsort(hashes)
        columns = order[np.searchsorted(hashes, basis, sorter=order)]
        pieces = [metric.embed_kernel(result.to_numpy(part.sets, columns)) for part in parts]
    else:
        pieces = [metric.embed([result.journal.finished_signatures(part)]) for part in parts]
    embeddings, is_copy = map(np.concatenate, zip(*pieces, strict=True))
    return embeddings, is_copy | metric.has_seen(hashes, result.ids, result.groups)


def _reference_of(gram: Gram) -> Any:
    """The run whose sets are a rectangular matrix's columns. It may have grown since."""
    reference = open_result(gram.header["against"])
    hashes = reference.journal.hashes(reference.plan)[: gram.shape[1]]
    if fingerprint(gram.plan.grids, hashes) != gram.plan.against:
        raise StoreError(
            f"{reference.location} has changed since {gram.location} was computed against it. "
            "Compute that again with --overwrite."
        )
    return reference
