"""What a user asks of a kernel, before any data is seen."""

import math
import numbers
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from dpmk.errors import InputError

KINDS = ("dapmk", "pmk", "vocabulary")
MAX_LEVELS = 48  # so that a shift stays exact in float64
MAX_PYRAMIDS = 10_000
MAX_COMPONENTS = 10_000
MAX_BRANCHING = 1024
MAX_GRID_VALUES = 2**27


@dataclass(frozen=True)
class KernelParameters:
    """Checked parameters. `n_pyramids` counts DAPMK's projections, PMK's shifts or the trees.

    Every field is in the digest of stored grids, so adding one is a change of format.
    """

    kind: str = "dapmk"
    n_components: int = 30
    n_pyramids: int = 10
    n_levels: int = 6
    finest_side: float | str = "auto"
    weights: tuple[float, ...] | None = None
    normalize: bool = True
    standardize: bool = False
    unit_length: bool = False
    max_features: int | None = None
    seed: int = 0
    branching: int = 5
    binarize: bool = False
    balance: float = 0.0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f"The kernel must be one of {', '.join(KINDS)}, not {self.kind!r}.")
        self._check_whole("n_components", "The number of components", 1, MAX_COMPONENTS)
        if self.kind == "pmk":
            self._check_whole("n_pyramids", "The number of shifts", 0, MAX_PYRAMIDS)
        else:
            counted = "projections" if self.kind == "dapmk" else "trees"
            self._check_whole("n_pyramids", f"The number of {counted}", 1, MAX_PYRAMIDS)
        self._check_whole("n_levels", "The number of levels", 1, MAX_LEVELS)
        self._check_whole("seed", "The seed", 0, 2**63 - 1)
        if self.max_features is not None:
            self._check_whole("max_features", "The cap on a set's features", 1, 2**63 - 1)
        for name in ("normalize", "standardize", "unit_length", "binarize"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
            self._set(name, bool(getattr(self, name)))
        self._check_vocabulary()
        if self.finest_side != "auto":
            self._set("finest_side", _checked_side(self.finest_side))
        if self.weights is not None:
            self._set("weights", _checked_weights(self.weights, self.n_levels))

    def _check_vocabulary(self) -> None:
        self._check_whole("branching", "The branching", 2, MAX_BRANCHING)
        if not isinstance(self.balance, numbers.Real) or not 0 <= float(self.balance) <= 1:
            raise InputError(f"The balance must be a number from 0 to 1, not {self.balance!r}.")
        self._set("balance", float(self.balance))
        if self.kind != "vocabulary" and (self.binarize or self.balance):
            raise InputError(f"Only the vocabulary can binarize or balance, not {self.kind}.")
        if self.binarize and self.balance:
            raise InputError("Binarized columns are balanced already. Drop one of the two options.")
        if self.kind == "vocabulary" and self.finest_side != "auto":
            raise InputError(
                "A vocabulary has no finest side. More levels or branching make finer bins."
            )

    def _check_whole(self, name: str, title: str, least: int, most: int) -> None:
        self._set(name, whole_number(getattr(self, name), title, least, most))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)  # plain types, so that the value survives JSON


def whole_number(value: Any, title: str, least: int, most: int = 2**31 - 1) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or not least <= value <= most:
        raise InputError(f"{title} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)


def _checked_side(side: Any) -> float:
    if not isinstance(side, numbers.Real) or not 1e-290 < float(side) < 1e290:
        raise InputError(f"The finest side must be 'auto' or a positive number, not {side!r}.")
    return float(side)


def _checked_weights(given: Any, n_levels: int) -> tuple[float, ...]:
    try:
        weights = tuple(float(weight) for weight in given)
    except (TypeError, ValueError):
        raise InputError(f"The weights must be a list of numbers, not {given!r}.") from None
    if len(weights) != n_levels:
        raise InputError(f"There are {len(weights)} weights for {n_levels} levels. Give one each.")
    if not all(0 < weight < math.inf for weight in weights) or any(
        finer < coarser for finer, coarser in pairwise(weights)
    ):
        raise InputError(
            f"The weights {weights} make no kernel: they must be positive and must not increase "
            "from the finest level to the coarsest."
        )
    if not 1e-25 < weights[0] < 1e25:
        raise InputError(f"The first weight, {weights[0]}, would not fit float32. Scale them all.")
    return weights
