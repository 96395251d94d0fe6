"""The signature store: a blob for each partition of sets, alike in every kind of store."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.pyramid.signing.by_set import SetSignature, split
from dpmk.pyramid.signing.signatures import Signatures, frozen_signatures, no_columns
from dpmk.storage.files.arrays import digest_of, parsing
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.entries import Entry, find_blob, read_blob, write_blob
from dpmk.storage.publishing.publication import Publication
from dpmk.storage.publishing.published import Published

_DTYPES = np.int64, np.int64, np.uint64, np.uint32, np.uint16  # widest first, so all are aligned


class Partition(NamedTuple):
    sets: range
    blob: Entry


def partitions_of(blobs: Iterable[Entry]) -> list[Partition]:
    blobs = list(blobs)
    edges = pairwise(offsets_of([blob["sets"] for blob in blobs]).tolist())
    return [Partition(range(*span), blob) for span, blob in zip(edges, blobs, strict=True)]


def edges_of(partitions: list[Partition]) -> np.ndarray:
    return np.array([0, *(part.sets.stop for part in partitions)])


def overlapping(partitions: list[Partition], sets: range) -> list[Partition]:
    first = bisect_right(partitions, sets.start, key=lambda part: part.sets.stop)
    return partitions[first : bisect_left(partitions, sets.stop, key=lambda part: part.sets.start)]


def bytes_per_set(partitions: list[Partition]) -> np.ndarray:
    lengths = np.array([len(part.sets) for part in partitions])
    return np.repeat([part.blob["bytes"] for part in partitions] / lengths, lengths)


def write_signatures(root: Location, name: str, signatures: Signatures) -> Entry:
    *fields, totals, pooled = signatures
    pieces = [np.array([field.size for field in fields], np.int64), *fields]
    if totals.size or pooled.size:
        padding = np.zeros(-sum(piece.nbytes for piece in pieces) % 8, np.uint8)
        pieces += [padding, np.array([totals.shape[1], pooled.shape[1]], np.int64), totals, pooled]
    blob = write_blob(root, f"signatures/{name}", *pieces)
    return {**blob, "sets": len(signatures.sizes)}


def find_signatures(root: Location, name: str, n_sets: int) -> Entry | None:
    """Those that an earlier run wrote under this name, if they are whole."""
    blob = find_blob(root, f"signatures/{name}")
    return blob and {**blob, "sets": n_sets}


def publish_signatures(publication: Publication, group: str, parts: Iterable[Signatures]) -> None:
    blobs = [write_signatures(publication.root, digest_of(*part), part) for part in parts]
    publication.add_blobs(group, blobs)


def read_signatures(root: Location, blob: Entry) -> Signatures:
    content, fields, offset = read_blob(root, blob), [], 8 * len(_DTYPES)
    with parsing(root / blob["path"]):
        for dtype, length in zip(_DTYPES, content[:offset].view(np.int64), strict=True):
            fields.append(np.frombuffer(content, dtype, length, offset))
            offset += fields[-1].nbytes
        sizes, starts, *rest = fields
        further = _further_tables(content[offset + -offset % 8 :], blob["sets"])
        return frozen_signatures(
            sizes.reshape(blob["sets"]), starts.reshape(-1, 2), *rest, *further
        )


def _further_tables(content: np.ndarray, n_sets: int) -> tuple[np.ndarray, np.ndarray]:
    """`totals` and `pooled`, which follow their two widths in a blob that has them."""
    if not len(content):
        return no_columns(n_sets)
    n_totals, n_pooled = content[:16].view(np.int64)
    totals, pooled = np.split(content[16:], [8 * n_sets * n_totals])
    return totals.view("i8").reshape(n_sets, n_totals), pooled.view("i2").reshape(n_sets, n_pooled)


class SignatureStore:
    """The signatures that a published store holds, read a partition at a time."""

    def __init__(self, published: Published, group: str = "signatures") -> None:
        self._published = published
        self.partitions = partitions_of(published.manifest[name] for name in published.names(group))
        self._edges = edges_of(self.partitions)

    def __iter__(self) -> Iterator[Signatures]:
        return map(self.read, self.partitions)

    def read(self, partition: Partition) -> Signatures:
        with self._published.reading():
            return read_signatures(self._published.root, partition.blob)

    def partition_of(self, rows: np.ndarray) -> np.ndarray:
        return self._edges.searchsorted(rows, "right") - 1

    def of_rows(self, rows: np.ndarray) -> list[SetSignature]:
        """The signature of each of some ascending sets."""
        owners, found = self.partition_of(rows), []
        for owner in np.unique(owners):
            found += split(
                self.read(self.partitions[owner]), rows[owners == owner] - self._edges[owner]
            )
        return found
