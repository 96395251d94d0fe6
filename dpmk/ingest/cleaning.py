"""What every set goes through, whichever reader found it."""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.ingest.findings import Bad, Finding, FoundSet, Note, unclear
from dpmk.ingest.naming import Coded, SetNames
from dpmk.ingest.options import EXTRA_OPTIONS, Options
from dpmk.ingest.roles import assign_roles
from dpmk.pyramid.sets import first_non_finite_row
from dpmk.storage.features.extras import attach_extras

MASK = "mask"
"""Among a set's `extras`: 1 for each feature, and 0 for each row of padding."""


def cleaned(found: FoundSet, options: Options) -> Iterator[Finding]:
    """With the wanted columns, without padding, and with its positions and weights."""
    try:
        if len(found.features):
            _apply_mask(found, os.path.basename(options.mask or ""))
            _choose_columns(found, options)
            if (value := options.padding_value()) is not None:
                _strip(found, value)
            yield from _mend_non_finite(found, options)
        _attach_extras(found, options)
    except InputError as error:
        yield Bad(str(error), error.settings)
    else:
        found.may_be_padded &= options.padding is None
        yield found


def _keep_rows(found: FoundSet, rows: Any) -> None:
    found.features = np.array(found.features[rows])  # a view would keep the padding in memory
    found.extras = {name: values[rows] for name, values in found.extras.items()}


def _apply_mask(found: FoundSet, name: str) -> None:
    if (mask := found.extras.pop(MASK, None)) is None:
        return
    if not ((mask == 0) | (mask == 1)).all():
        raise unclear(
            "its mask must hold only 1 for a feature and 0 for padding. If it does not mark "
            "padding, give `padding='none'`.",
            padding="none",
            mask=None,
        )
    if "pad" in name.lower() and not mask.flat[0]:
        raise InputError(
            f"its mask {name!r} seems to be true for padding, as PyTorch's are. It must be true "
            "for features: invert it or, if it is right, give it a name without 'pad'."
        )
    whole, found.may_be_padded = found.features, False
    _keep_rows(found, mask.astype(bool).ravel())
    if len(found.features) and not found.features.any() and whole.any():
        raise InputError(
            f"its mask keeps only the all-zero rows of set {found.id!r}. It must be true for "
            "features, not for padding: invert it."
        )


def _choose_columns(found: FoundSet, options: Options) -> None:
    if found.places is not None or not options.names_columns:
        return
    names = found.columns or [""] * found.features.shape[1]
    roles, found.places = assign_roles(names, options, has_extras=False)
    if roles.pop("id_column", None) is not None and "id_column" not in options.reused:
        raise InputError("its sets are apart already. Name their ids' column in `ignore_columns`.")
    if roles:
        naming = SetNames(found.id, options)
        naming.number(
            {r: Coded.of(found.features[:, n]) for r, n in roles.items()}, len(found.features)
        )
        _, label, group = next(naming.rows())
        found.label, found.group = found.label if label is None else label, group or found.group
    found.features = found.features[:, found.places]
    found.columns = found.columns and tuple(found.columns[place] for place in found.places)


def _strip(found: FoundSet, value: float) -> None:
    """Drop the rows at either end that hold only this value."""
    features = found.features
    real = np.flatnonzero(~(np.isnan(features) if math.isnan(value) else features == value).all(1))
    _keep_rows(found, slice(real[0], real[-1] + 1) if len(real) else slice(0))


def _mend_non_finite(found: FoundSet, options: Options) -> Iterator[Note]:
    if first_non_finite_row(found.features) is None:
        return
    is_blank = np.isnan(found.features).all(axis=1)
    if found.may_be_padded and (is_blank[0] or is_blank[-1]) and not is_blank.all():
        _strip(found, math.nan)
        yield Note("Cut rows that hold only NaN or a fill value from the ends of sets, as padding.")
    if options.non_finite == "drop":
        _keep_rows(found, np.isfinite(found.features).all(axis=1))
    elif options.non_finite:
        cap = np.copysign(float(options.non_finite), found.features)
        found.features = np.where(np.isinf(found.features), cap, found.features)
    if (row := first_non_finite_row(found.features)) is not None:
        raise unclear(
            f"set {found.id!r}, row {row} holds NaN, a fill value or an infinite value. Drop such "
            "rows with `non_finite='drop'`, or give that a number to stand for infinity.",
            non_finite="drop",
        )


def _attach_extras(found: FoundSet, options: Options) -> None:
    extras, found.extras = found.extras, {}
    for extra in (
        extra for extra in EXTRA_OPTIONS if extra in extras and not options.leaves_out(extra)
    ):
        try:
            found.features = attach_extras(
                found.features, {extra: extras[extra]}, f"set {found.id!r}"
            )
        except InputError as error:
            cure = f" To do without them, give `{EXTRA_OPTIONS[extra]}='none'`."
            raise InputError(f"{error}{'' if options.source_of(extra) else cure}") from error
