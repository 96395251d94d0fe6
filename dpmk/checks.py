"""Checks on the numbers that users give. Each returns a plain Python number, which suits JSON."""

import math
import numbers
from contextlib import suppress
from typing import Any

from dpmk.errors import InputError


def whole_number(value: Any, title: str, least: int, most: int = 2**31 - 1) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or not least <= value <= most:
        raise InputError(f"{title} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def positive_number(value: Any, title: str) -> float:
    with suppress(TypeError, ValueError):
        if 0 < float(value) < math.inf:
            return float(value)
    raise InputError(f"{title} must be a positive number, not {value!r}.")


def count_of_candidates(given: Any, k: int, n_sets: int) -> int:
    """From a count or a share, and from k to all the sets."""
    if not isinstance(given, numbers.Real) or not 0 < float(given) < math.inf:
        raise InputError(f"The candidates must be a count, or a share below 1, not {given!r}.")
    return min(max(int(float(given) * (n_sets if given < 1 else 1)), k), n_sets)


def checked_seed(value: Any) -> int:
    return whole_number(value, "The seed", 0, 2**63 - 1)
