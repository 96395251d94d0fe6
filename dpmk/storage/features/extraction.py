"""The record of how features were extracted, which travels with all that is made from them."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, TypeAlias

from dpmk.errors import InputError
from dpmk.pyramid.feature_set import Carried

Extraction: TypeAlias = Mapping[str, Any]

# Where the files were and how they were laid out has no bearing on what a feature means.
# Nor has the name of an encoder, whose version says which it is.
_NOT_COMPARED = {"sources", "reading", "encoder"}


def carried_in(extraction: Extraction) -> Carried:
    return extraction.get("n_coordinates", 0), extraction.get("is_weighted", False)


def record_carried(extraction: Extraction, carried: Carried) -> Extraction:
    """The record with the features' extras, so that queries can be given the same."""
    facts = zip(("n_coordinates", "is_weighted"), carried, strict=True)
    return {**extraction, **{name: value for name, value in facts if value}}


def check_same_extraction(
    found: Extraction | None,
    expected: Extraction | None,
    found_name: object,
    expected_name: object,
) -> None:
    """Refuse features that were made in another way. What is not recorded cannot disagree."""
    if found is None or expected is None:
        return
    for key in expected:
        if key in found and key not in _NOT_COMPARED and found[key] != expected[key]:
            what, ours, theirs = _difference(key, found[key], expected[key])
            raise InputError(
                f"The features of {found_name} do not match those of {expected_name}: {what} is "
                f"{ours!r}, not {theirs!r}. Ingest them with `like={str(expected_name)!r}`."
            )


def _difference(key: str, found: Any, expected: Any) -> tuple[str, Any, Any]:
    if key != "columns":
        return key.replace("_", " "), found, expected
    pairs = enumerate(zip_longest(found, expected))
    return next(
        (f"feature column {n}", ours, theirs) for n, (ours, theirs) in pairs if ours != theirs
    )
