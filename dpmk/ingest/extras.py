"""Deciding which extras the sets keep, since all sets of a store must have the same."""

import numpy as np

from dpmk.errors import InputError
from dpmk.ingest.findings import FoundSet
from dpmk.ingest.options import EXTRA_OPTIONS, Options
from dpmk.pyramid.feature_set import Carried, describe_extras, extras_of, with_extras
from dpmk.pyramid.sets import carried_by
from dpmk.storage.features.extraction import Extraction, carried_in


class CommonExtras:
    """A new store keeps positions if all its sets have them, and weights if any set has.

    Sets that join a finished store, or are read like one, must have what its sets have.
    """

    def __init__(self, options: Options) -> None:
        self.carried: Carried | None = None
        self.notes: dict[str, str] = {}
        self._options = options
        self._is_fixed = self._is_query = False

    def expect_like(self, extraction: Extraction | None) -> None:
        if extraction:
            n_coordinates, is_weighted = carried_in(extraction)
            self.carried = (
                0 if self._options.leaves_out("positions") else n_coordinates,
                is_weighted and not self._options.leaves_out("weights"),
            )
            self._is_fixed = self._is_query = True

    def expect_stored(self, carried: Carried | None, is_finished: bool) -> None:
        if is_finished:
            self.carried, self._is_fixed, self._is_query = carried, True, False
        elif carried:
            self.carried = carried

    def admit(self, found: FoundSet) -> None:
        """Take account of a set that is not empty, or refuse it."""
        n_coordinates, has_weights = carried_by(found.features)
        # LIBPMK writes weights of 1 for features that have none.
        is_weighted = has_weights and bool(
            self._options.source_of("weights") or (extras_of(found.features)["weights"] != 1).any()
        )
        kept_coordinates, keeps_weights = self.carried or (n_coordinates, is_weighted)
        if n_coordinates != kept_coordinates:
            what = describe_extras(n_coordinates, False) if n_coordinates else "no positions"
            is_needed = bool(self._is_fixed and kept_coordinates)
            self._settle("positions", f"set {found.id!r} has {what}", is_needed)
            kept_coordinates = 0
        if has_weights < keeps_weights or is_weighted > keeps_weights:
            what = "weights" if is_weighted else "no weights"
            self._settle("weights", f"set {found.id!r} has {what}", self._is_fixed)
            keeps_weights = True
        self.carried = kept_coordinates, keeps_weights

    def _settle(self, extra: str, difference: str, is_refused: bool) -> None:
        """Refuse a set whose positions or weights are unlike the others', or note the way out."""
        others = "the store's sets" if self._is_fixed else "the sets before it"
        if is_refused or self._options.source_of(extra):
            n_coordinates, is_weighted = self.carried or (0, False)
            is_stored = n_coordinates if extra == "positions" else is_weighted
            cure = f"Leave them out with `{EXTRA_OPTIONS[extra]}='none'`."
            if is_stored and not self._is_query:
                cure = f"Name them with `{EXTRA_OPTIONS[extra]}`, or write a new store."
            theirs = describe_extras(n_coordinates, is_weighted)
            raise InputError(f"{difference}, but {others} have {theirs}. {cure}")
        done = "Left out the positions" if extra == "positions" else "Missing weights count as 1"
        self.notes.setdefault(extra, f"{done}: {difference}, unlike {others}.")

    def conform(self, features: np.ndarray) -> np.ndarray:
        """Admitted features, with just the extras that all sets keep."""
        n_coordinates, is_weighted = self.carried or (0, False)
        if carried_by(features) == (n_coordinates, is_weighted):
            return features
        own = extras_of(features) if len(features) else {"positions": np.empty((0, n_coordinates))}
        return with_extras(
            features,
            positions=own["positions"] if n_coordinates else None,
            weights=own.get("weights", np.ones(len(features))) if is_weighted else None,
        )
