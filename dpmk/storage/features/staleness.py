"""Refusing a result or an index whose sets are no longer as its store has them."""

import logging
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dpmk.columns import encode, with_blanks
from dpmk.errors import DpmkError, StaleError
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.origins import (
    Origin,
    find_beside,
    hash_all,
    is_as_it_was,
    is_reachable,
    pair_off,
    positions_of,
)
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location

log = logging.getLogger(__name__)


class Known(NamedTuple):
    """Sets as a result or an index has them."""

    hashes: np.ndarray
    ids: np.ndarray
    labels: np.ndarray | None
    groups: np.ndarray | None

    def take(self, positions: np.ndarray) -> "Known":
        return Known._make(None if own is None else own[positions] for own in self)


def check_origin(
    root: Location, origin: Origin, known: Known, job: str, settings: dict[str, Any]
) -> None:
    """`job` and `settings` would update it. A copy that has left its store behind only warns."""
    place = find_beside(root, origin.get("home"), origin["store"])
    left_behind = Location(origin["store"])
    if not place and not (left_behind.path and is_reachable(left_behind)):
        return
    change = None
    with suppress(DpmkError):  # a store that cannot be read cannot disagree
        store, known = open_store(place or left_behind), known.take(positions_of(origin))
        if not is_as_it_was(store, origin):
            change = what_changed(known, store, by_id=not origin.get("renumbered"))
        if change and place != left_behind and not np.isin(known.hashes, hash_all(store)).any():
            return  # it only has the same name
        if not change and place and (n_gained := len(store) - len(known.ids)):
            log.info(f"{root} lacks {n_gained:,} newer set(s). Run its `{job}` again to add them.")
    if change and place:
        raise stale(root, f"{place} {change}", job, {"store": str(place), **settings})
    if change:
        log.warning(f"{root} is a copy, and its first store, {left_behind}, {change}.")


def stale(root: Location, cause: str, job: str, settings: dict[str, Any]) -> StaleError:
    return StaleError(
        f"{root} is out of date: {cause}. Run its `{job}` again to update it.", job, settings
    )


def what_changed(known: Known, now: Any, by_id: bool = True) -> str | None:
    """`now` is a store, or has `hashes` too. A store is read only if its columns show nothing."""

    def hashes() -> np.ndarray:
        return hash_all(now) if isinstance(now, FeatureStore) else now.hashes

    places = pair_off(*encode(now.ids, known.ids)[1]) if by_id else pair_off(hashes(), known.hashes)
    faults = {"has lost": places < 0}
    for name in ("labels", "groups"):
        pairs = (getattr(known, name), len(places)), (getattr(now, name), len(now))
        before, after = encode(*(_or_blank(*pair) for pair in pairs))[1]
        faults[f"has other {name} for"] = (before != after[places]) & (places >= 0)
    if not any(map(np.any, faults.values())):
        faults["has other features for"] = hashes()[places] != known.hashes
    return (
        ", and ".join(
            f"{what} {np.count_nonzero(sets):,} set(s), such as {known.ids.item(sets.argmax())!r}"
            for what, sets in faults.items()
            if sets.any()
        )
        or None
    )


def _or_blank(column: np.ndarray | None, n_sets: int) -> np.ndarray:
    return np.full(n_sets, np.nan) if (column := with_blanks(column)) is None else column
