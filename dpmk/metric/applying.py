"""A metric learned in kernel space, and stored matrices as it sees them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dpmk.columns import are_positions, is_among
from dpmk.errors import InputError
from dpmk.labels.copies import are_copies
from dpmk.metric.linear_map import LinearMap
from dpmk.pyramid.matching.matrix import Columns
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.storage.features.extraction import check_same_extraction
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.metric import MetricRecord
from dpmk.storage.publishing.published import open_published
from dpmk.storage.results.gram import Gram, up_to_date_gram
from dpmk.storage.results.matrix import Matrix
from dpmk.storage.results.result import Result


class Metric:
    """What `learn_metric` saves. `facts` says how it was learned and how it validated."""

    def __init__(self, record: MetricRecord, location: Location) -> None:
        self.record, self.location = record, location
        self.grids, self.facts = record.grids, record.facts
        self.extraction = self.facts["extraction"]
        self.map = LinearMap(*(record.values[name] for name in LinearMap._fields))
        self.basis = Columns(self.grids, record.basis)

    def __repr__(self) -> str:
        before, after = (self.facts.get(f"validation_{when}") for when in ("before", "after"))
        gain = (
            "" if after is None else f", {self.facts['measure']} from {before:.3f} to {after:.3f}"
        )
        return f"<Metric {self.location}: learned on {len(self.basis):,} sets{gain}>"

    def embed(self, parts: Sequence[Signatures]) -> tuple[np.ndarray, np.ndarray]:
        """The sets' embeddings, and which of them the kernel cannot tell from a basis set."""
        return self.embed_kernel(self.basis.match(parts, np.float32))

    def embed_kernel(self, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.map.embed(kernel), (kernel == 1).any(axis=1)

    def has_seen(
        self, fingerprints: np.ndarray | None, ids: np.ndarray, groups: np.ndarray | None
    ) -> np.ndarray:
        """Which sets gave their labels, or are a copy or a group-mate of one that did."""
        values = self.record.values
        seen = np.zeros(len(ids), bool)
        if fingerprints is not None:
            seen |= are_copies(fingerprints, values["seen_hashes"])
        if "seen_ids" in values and not are_positions(ids):
            seen |= is_among(ids, values["seen_ids"])
        if "seen_groups" in values and groups is not None:
            seen |= is_among(groups, values["seen_groups"])
        return seen


def open_metric(path: "PathLike | Metric") -> Metric:
    """Open what `learn_metric` saved."""
    if isinstance(path, Metric):
        return path
    return Metric(open_published(path, MetricRecord.read, "metric"), Location.of(path))


class LearnedGram(Matrix):
    """A stored matrix under a metric: still a normalised kernel, and read like a `Gram`.

    `seen` and `column_seen` mark the sets whose labels the metric saw.
    """

    def __init__(self, gram: Gram, metric: Metric) -> None:
        self.gram, self.metric = gram, metric
        self._rows, self.seen = _embed_rows(gram, metric)
        self._columns, self.column_seen = self._rows, self.seen
        if not gram.is_square:
            embeddings, seen = _embed_rows(gram.reference(), metric)
            self._columns, self.column_seen = embeddings[: gram.shape[1]], seen[: gram.shape[1]]

    def __getattr__(self, name: str) -> Any:
        if name.removeprefix("column_") not in _DESCRIPTIONS:
            raise AttributeError(name)
        return getattr(self.gram, name)

    def __repr__(self) -> str:
        return f"{repr(self.gram)[:-1]}, under the metric {self.metric.location}>"

    def to_numpy(self, rows: Any = None, columns: Any = None) -> np.ndarray:
        rows, columns = map(np.ravel, self.positions_of(rows, columns))
        kernel = self.gram.to_numpy(rows, columns)
        return self.metric.map.scores(kernel, self._rows[rows], self._columns[columns])

    def row_blocks(self) -> Iterator[tuple[range, np.ndarray]]:
        for rows, kernel in self.gram.row_blocks():
            yield rows, self.metric.map.scores(kernel, self._rows[rows], self._columns)


_DESCRIPTIONS = {"ids", "labels", "groups", "shape", "is_square", "location", "extraction", "grids"}


def apply_metric(gram: "PathLike | Gram", metric: "PathLike | Metric") -> LearnedGram:
    """A matrix under a metric that was learned with the same grids, on these sets or others."""
    gram, metric = up_to_date_gram(gram), open_metric(metric)
    check_same_extraction(gram.extraction, metric.extraction, gram.location, metric.location)
    if gram.plan.grids != metric.grids.digest:
        raise InputError(
            f"{metric.location} was learned under other grids than those of {gram.location}. "
            f"Compute the matrix with the `grids` of {metric.facts['gram']}."
        )
    return LearnedGram(gram, metric)


def _embed_rows(result: Result, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    hashes, basis = result.hashes, metric.record.values["basis_hashes"]
    if isinstance(result, Gram) and result.is_square and np.isin(basis, hashes).all():
        order, side = np.argsort(hashes), result.plan.chunk
        columns = order[np.searchsorted(hashes, basis, sorter=order)]
        bands = (slice(start, start + side) for start in range(0, len(result), side))
        pieces = [metric.embed_kernel(result.to_numpy(band, columns)) for band in bands]
    else:
        pieces = [metric.embed([part]) for part in result.signatures()]
    embeddings, is_copy = (np.concatenate(own)[: len(result)] for own in zip(*pieces, strict=True))
    return embeddings, is_copy | metric.has_seen(result.fingerprints, result.ids, result.groups)
