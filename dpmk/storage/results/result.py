"""What a finished Gram matrix and a finished table of neighbours have in common."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dpmk.columns import COLUMNS
from dpmk.errors import DpmkError, InputError, StaleError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kinds import parameters_from
from dpmk.pyramid.signing.by_set import split
from dpmk.storage.features.origins import find_beside, origins_of
from dpmk.storage.features.staleness import Known, check_origin, stale, what_changed
from dpmk.storage.files.arrays import digest_of
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.published import Published, open_published
from dpmk.storage.results.journal import RESULT_KINDS, Plan
from dpmk.storage.signatures import SignatureStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunReport:
    """What the run that returned a result did. `seconds` has signatures, tiles and total.

    A set that was changed counts both as added and as removed.
    """

    tiles_computed: int
    tiles_reused: int
    signatures_computed: int
    seconds: dict[str, float]
    pairs_matched: int
    sets_added: int
    sets_removed: int
    refitted: bool


class Result:
    """`ids`, `labels` and `groups` describe the rows, and `column_ids` and so on the columns."""

    report: RunReport | None = None

    def __init__(self, published: Published) -> None:
        self.published, self.location, self.header = published, published.root, published.header
        self.plan = Plan.from_record(self.header["plan"], self.location)
        self.is_square, self.extraction = self.plan.is_square, self.header["extraction"]
        self.hashes = published.read("sets/hashes")
        """Of each row's values."""
        of_rows = list(map(published.get, COLUMNS))
        of_columns = of_rows if self.is_square else [published.get(f"column_{n}") for n in COLUMNS]
        self.ids, self.labels, self.groups = of_rows
        self.column_ids, self.column_labels, self.column_groups = of_columns

    @cached_property
    def grids(self) -> Grids:
        return self.published.read("grids")

    @cached_property
    def column_hashes(self) -> np.ndarray | None:
        """Format 1 has none for a rectangular result."""
        return self.hashes if self.is_square else self.published.get("sets/column_hashes")

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """Of each row, to tell copies by.

        Format 1 has none, so there sets with equal signatures all get the first one's hash.
        """
        if (found := self.published.latest().get("sets/fingerprints")) is not None:
            return found[: len(self)]
        names = [
            digest_of(one.keys, one.counts) for part in self.signatures() for one in split(part)
        ]
        _, firsts, kinds = np.unique(names[: len(self)], return_index=True, return_inverse=True)
        return self.hashes[firsts[kinds], None]

    def means(self) -> np.ndarray | None:
        """Each row's mean feature. A result of format 1 has none until its job is run again."""
        published = self.published.latest()
        if not (names := published.names("means")):
            return None
        content = np.concatenate([published.read(name) for name in names])
        return content.view(np.float64).reshape(-1, self.grids.dimension)[: len(self)]

    def signatures(self) -> SignatureStore:
        """Those of the rows. If the result has grown since it was opened, further ones follow."""
        return SignatureStore(self.published.latest())

    def reference(self) -> "Result":
        """The run whose first sets are a rectangular result's columns. It may have grown since."""
        place = find_beside(self.location, self._home, self.header["against"])
        reference = open_published(place or self.header["against"], Result, *RESULT_KINDS)
        if not self._starts(reference):
            raise self._stale(f"{reference.location} has changed", reference)
        return reference

    def check_up_to_date(self) -> None:
        """Refuse a result whose store can be reached, and no longer has its sets as it does."""
        reference = None
        if not self.is_square:
            with suppress(DpmkError):
                place = find_beside(self.location, self._home, self.header["against"])
                reference = open_published(place, Result, *RESULT_KINDS) if place else None
        if reference:
            reference.check_up_to_date()
        rows = Known(self.hashes, self.ids, self.labels, self.groups)
        for origin in origins_of(self.published):
            check_origin(self.location, origin, rows, self._job, self._settings(reference))
        if reference:
            self._check_columns(reference)

    def _check_columns(self, reference: "Result") -> None:
        hashes = reference.hashes[: self.plan.n_columns]
        columns = Known(hashes, self.column_ids, self.column_labels, self.column_groups)
        if change := what_changed(columns, reference) if self._starts(reference) else "has changed":
            raise self._stale(f"{reference.location} {change}", reference)

    def _starts(self, reference: "Result") -> bool:
        hashes = reference.hashes[: self.plan.n_columns]
        return digest_of(reference.plan.grids, hashes) == self.plan.against

    @property
    def store_location(self) -> Location:
        """Where the rows' features are now or, if they cannot be found, where they were."""
        recorded = self.header["store"]
        return find_beside(self.location, self._home, recorded) or Location(recorded)

    @property
    def _home(self) -> str | None:
        return origins_of(self.published)[0].get("home")

    @property
    def _job(self) -> str:
        return "compute_neighbours" if self.plan.top_k else "compute_gram"

    def _stale(self, cause: str, reference: "Result") -> StaleError:
        settings = {"store": str(self.store_location), **self._settings(reference)}
        return stale(self.location, cause, self._job, settings)

    def _settings(self, reference: "Result | None") -> dict[str, Any]:
        """The options, but for the store, that this result was computed with."""
        settings = {"out": str(self.location), "top_k": self.plan.top_k, "rerank": self.plan.rerank}
        if not self.is_square:
            settings["against"] = str(reference.location) if reference else self.header["against"]
        elif self.header.get("grids_given"):
            settings["grids"] = str(self.location)
        else:
            parameters = parameters_from(self.plan.parameters)
            usual = asdict(type(parameters)())
            settings["kernel"] = parameters.kind
            settings |= {n: value for n, value in asdict(parameters).items() if value != usual[n]}
        return {name: value for name, value in settings.items() if value is not None}

    def rerun(self) -> tuple[str, dict[str, Any]]:
        """The function and the options that bring this result up to date."""
        return self._job, {"store": str(self.store_location), **self._settings(None)}

    def note_if_stale(self) -> None:
        try:
            self.check_up_to_date()
        except StaleError as error:
            log.warning(error)

    def __len__(self) -> int:
        return self.plan.n_rows

    def __repr__(self) -> str:
        shape = f"{self.plan.n_rows:,} x {self.plan.n_columns:,} sets"
        kept = f", the best {self.plan.top_k:,} of each" if self.plan.top_k else ""
        measure = self.plan.rerank or f"the {self.plan.parameters['kind']} kernel"
        return f"<{type(self).__name__} {self.location}: {shape}{kept}, by {measure}>"

    def _as_distances(self, scores: np.ndarray) -> np.ndarray:
        if not self.plan.parameters["normalize"]:
            raise InputError(f"{self.location} is not normalised, so it has no distances.")
        scores *= -2
        scores += 2
        return np.sqrt(np.maximum(scores, 0, out=scores), out=scores)
