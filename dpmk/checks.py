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


def checked_seed(value: Any) -> int:
    return whole_number(value, "The seed", 0, 2**63 - 1)
