"""Which store a result or an index was made from, where that is now, and which sets they share."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq
from typing import Any, TypeAlias

import numpy as np

from dpmk.blocks import group_into_blocks
from dpmk.columns import encode
from dpmk.errors import DpmkError
from dpmk.pyramid.sets import hash_sets
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.published import Published

log = logging.getLogger(__name__)

Origin: TypeAlias = dict[str, Any]
"""A `store`, its `state`, and the `runs` of positions that its sets have in what was made of it.

That was written at `home`. It has ids of its own for the sets if they are `renumbered`.
"""
_BYTES_HASHED_AT_ONCE = 2**26
_last_hashed: dict[tuple[Location, str], np.ndarray] = {}


def origin_of(store: FeatureStore, home: Location, positions: Sequence[int] | np.ndarray) -> Origin:
    state, runs = store.state_of_first(len(store)), runs_of(positions)
    return {"store": str(store.location), "home": str(home), "state": state, "runs": runs}


def runs_of(positions: Sequence[int] | np.ndarray) -> list[list[int]]:
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    return [[int(run[0]), int(run[-1]) + 1] for run in runs if len(run)]


def origins_of(made: Published) -> list[Origin]:
    """Format 1 records only a result's store, and nothing of an index's."""
    if "origins" in (header := made.header) or "plan" not in header:
        return header.get("origins", [])
    return [{"store": header["store"], "runs": [[0, header["plan"]["n_rows"]]]}]


def positions_of(origin: Origin) -> np.ndarray:
    return np.concatenate([np.arange(*run) for run in origin["runs"]])


def is_as_it_was(store: FeatureStore, origin: Origin) -> bool:
    """If so, the store still starts with the same sets and columns. If not, it may yet."""
    n_sets = sum(stop - start for start, stop in origin["runs"])
    return n_sets <= len(store) and store.state_of_first(n_sets) == origin.get("state")


def find_beside(root: Location, home: str | None, recorded: str) -> Location | None:
    """Where an input is now. What has moved from its `home` finds only what moved with it."""
    return next(filter(is_reachable, map(Location, _likely_places(root, home, recorded))), None)


def find_anywhere(root: Location, home: str | None, recorded: str) -> Location | None:
    place = Location(recorded)
    return find_beside(root, home, recorded) or (place if is_reachable(place) else None)


def is_reachable(place: Location) -> bool:
    with suppress(DpmkError):
        return place.zarr_mark() is not None
    return False


def _likely_places(root: Location, home: str | None, recorded: str) -> Iterator[str]:
    if home == root.address:
        yield recorded
        return
    if "::" not in root.address and root.can_list:
        now, before, wanted = (path.split("/") for path in (root.address, home or "", recorded))
        n_shared = sum(takewhile(bool, map(eq, before[:-1], wanted)))
        if n_shared and (n_kept := len(now) - len(before) + n_shared) > 0:
            yield "/".join(now[:n_kept] + wanted[n_shared:])
        yield "/".join(now[:-1] + wanted[-1:])
    if home is None and bool(Location(recorded).path) == bool(root.path):
        yield recorded


def hash_all(store: FeatureStore) -> np.ndarray:
    """Each set's hash. The last answer is kept, as one command may ask several times."""
    key = store.location, store.state_of_first(len(store))
    if (hashes := _last_hashed.get(key)) is None:
        log.info(f"Checking which sets of {store.location} are still the same.")
        blocks = group_into_blocks((store.n_bytes, _BYTES_HASHED_AT_ONCE))
        hashes = np.concatenate(
            [hash_sets(store.read(sets.start, sets.stop), store.sizes[sets]) for sets in blocks]
        )
        _last_hashed.clear()
        _last_hashed[key] = hashes
    return hashes


def has_most_of(store: FeatureStore, hashes: np.ndarray) -> bool:
    """Then it may be taken for these sets' store, if that is no longer where it was."""
    return bool(np.isin(hashes, hash_all(store)).mean() > 0.5)


def earlier_places(
    old_hashes: np.ndarray, old_ids: np.ndarray, hashes: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    """For each set, the place of an old one with the same values, or -1. None serves twice.

    Among copies, a set takes the one with its own id.
    """
    old_codes, codes = (own.astype(np.uint64) for own in encode(old_ids, ids)[1])
    places = pair_off(old_hashes + old_codes, hashes + codes)
    places[old_hashes[places] != hashes] = -1
    spare = np.setdiff1d(np.arange(len(old_hashes)), places)
    places[places < 0] = np.append(spare, -1)[pair_off(old_hashes[spare], hashes[places < 0])]
    return places


def pair_off(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted key is, or -1. The nth of equal ones gets the nth."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order, turns = keys.argsort(kind="stable"), wanted.argsort(kind="stable")
    ranks = np.empty(len(wanted), np.int64)
    ranks[turns] = np.arange(len(wanted)) - wanted[turns].searchsorted(wanted[turns])
    found = keys[order].searchsorted(wanted) + ranks
    places = order[found.clip(max=len(keys) - 1)]
    return np.where((found < len(keys)) & (keys[places] == wanted), places, -1)
