"""Whether a job that runs again keeps its grids."""

import logging
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.refitting import why_unfit
from dpmk.storage.features.extraction import check_same_extraction
from dpmk.storage.features.origins import is_as_it_was, origins_of, positions_of
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.publishing.header import Header
from dpmk.storage.publishing.published import Published

log = logging.getLogger(__name__)


def needs_new_grids(made: Published, grids: Grids, store: FeatureStore) -> bool:
    """Grids that the user gave are always kept. The answer is the same on each run."""
    header, origins = made.header, origins_of(made)
    if header.get("grids_given") or any(
        len(positions_of(origin)) == len(store) and is_as_it_was(store, origin)
        for origin in origins
    ):
        return False
    try:
        check_same_extraction(store.extraction, header.get("extraction"), store.location, made.root)
    except InputError:
        reason: str | None = "the features were extracted in another way"
    else:
        reason = why_unfit(grids, store, header.get("n_fitted"))
    if reason:
        log.info(f"The grids of {made.root} no longer fit, as {reason}. All sets get new ones.")
    return bool(reason)


def fitting_facts(before: Header | None, is_given: bool, store: FeatureStore) -> dict[str, Any]:
    """For the header. `before` is that of the version whose grids are kept."""
    if before is None:
        return {"grids_given": is_given, "n_fitted": int(np.count_nonzero(store.sizes))}
    is_given = is_given or bool(before.get("grids_given"))
    return {"grids_given": is_given, "n_fitted": before.get("n_fitted")}
