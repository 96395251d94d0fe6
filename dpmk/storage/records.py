"""An index's signatures once more, set by set, so that a few can be read without the rest.

A record is 64-bit words: the set's size, its segments' starts, its keys, and its counts in pairs.
"""

import math
import mmap
import threading
from collections.abc import Sequence

import fsspec
import numpy as np
import xxhash

from dpmk.errors import DamagedError
from dpmk.pyramid.by_set import SetSignature
from dpmk.pyramid.matrix import map_on_threads
from dpmk.pyramid.sets import offsets_of
from dpmk.storage.index import CURE, Catalogue
from dpmk.storage.location import Location

_SHARE_BEFORE_SWEEP = 0.01
_REQUESTS_AT_ONCE = 16


def _most_open_files() -> int:
    try:
        import resource
    except ImportError:  # Windows
        return 2048
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**63, 2**16) // 4


# Each map holds a file open. Past this share of the process's limit, records are read instead.
_FREE_MAPS = threading.Semaphore(_most_open_files())


class _Map(mmap.mmap):
    def __del__(self) -> None:
        _FREE_MAPS.release()


def pack_records(sets: Sequence[SetSignature]) -> dict[str, np.ndarray]:
    """The `records`, and their `places`: each one's first byte, last byte and checksum."""
    records = [
        np.concatenate(
            [
                np.append(one.size, one.starts).view(np.uint64),
                one.keys,
                np.append(one.counts, np.zeros(len(one.counts) % 2, np.uint32)).view(np.uint64),
            ]
        )
        for one in sets
    ]
    edges = offsets_of(np.array([record.nbytes for record in records])).astype(np.uint64)
    checksums = np.array([xxhash.xxh3_64_intdigest(record.data) for record in records], np.uint64)
    places = np.column_stack([edges[:-1], edges[1:], checksums])
    return {"records": np.concatenate(records), "places": places}


class Records:
    """Maps files into memory where it can, and checks each record the first time it is used.

    That costs several times as much as scoring it. So once a few searches have shown that more will
    follow, all records are checked in one sweep, if they fit in `memory`.
    """

    def __init__(self, catalogue: Catalogue, memory: float) -> None:
        self._files = [catalogue.folder(part) / "records/c/0" for part in catalogue.parts]
        self._places = catalogue.read(catalogue.parts, "places", np.uint64)
        self._owners = np.repeat(np.arange(len(self._files)), np.diff(catalogue.edges))
        self._addresses = np.zeros(len(catalogue), np.uint64)
        self._maps: dict[int, tuple[np.ndarray, int]] = {}
        self._lock = threading.Lock()
        fits = np.sum(self._places[:, 1] - self._places[:, 0]) < memory
        self._until_sweep = len(catalogue) * _SHARE_BEFORE_SWEEP if fits else math.inf

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each record's address in memory, and the buffers to hold on to while those are used."""
        if self._until_sweep < 0:
            self._until_sweep = math.inf
            self._sweep()
        addresses = self._addresses[positions]
        missing = np.flatnonzero(addresses == 0)
        n_threads = 1 if self._files[0].path else _REQUESTS_AT_ONCE
        fetched = map_on_threads(self._fetch, positions[missing].tolist(), n_threads)
        addresses[missing] = [address for address, _ in fetched]
        self._until_sweep -= len(fetched)
        return addresses, [record for _, record in fetched]

    def _sweep(self) -> None:
        mapped = [owner for owner in range(len(self._files)) if self._map(owner)]
        for position in np.flatnonzero(np.isin(self._owners, mapped) & (self._addresses == 0)):
            self._fetch(int(position))

    def _fetch(self, position: int) -> tuple[int, np.ndarray]:
        owner, (start, stop, checksum) = (
            int(self._owners[position]),
            self._places[position].tolist(),
        )
        mapped = self._maps.get(owner) or self._map(owner)
        record = mapped[0][start:stop] if mapped else _read_range(self._files[owner], start, stop)
        if xxhash.xxh3_64_intdigest(record.data) != checksum:
            raise DamagedError(f"{self._files[owner]} fails its checksum. {CURE}")
        if not mapped:
            return record.ctypes.data, record
        self._addresses[position] = mapped[1] + start
        return mapped[1] + start, record

    def _map(self, owner: int) -> tuple[np.ndarray, int] | None:
        file = self._files[owner]
        with self._lock:
            if owner not in self._maps and file.path and _FREE_MAPS.acquire(blocking=False):
                try:
                    with file.path.open("rb") as opened:
                        memory = _Map(opened.fileno(), 0, access=mmap.ACCESS_READ)
                except (OSError, ValueError):  # plain reading works, or says what is wrong
                    _FREE_MAPS.release()
                    return None
                content = np.frombuffer(memory, np.uint8)
                self._maps[owner] = content, content.ctypes.data
            return self._maps.get(owner)


def _read_range(file: Location, start: int, stop: int) -> np.ndarray:
    with file.explaining("read"):
        try:
            if file.path:
                return np.fromfile(file.path, np.uint8, stop - start, offset=start)
            content = fsspec.url_to_fs(file.address)[0].cat_file(
                file.address, start=start, end=stop
            )
        except FileNotFoundError:
            raise DamagedError(f"{file} is missing. {CURE}") from None
    return np.frombuffer(content, np.uint8)
