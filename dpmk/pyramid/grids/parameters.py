"""What a user asks of any kernel, before any data is seen. Each kind of grids adds its own."""

import json
import math
import numbers
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from itertools import pairwise
from typing import Any, ClassVar, Self

from dpmk.checks import checked_seed, whole_number
from dpmk.errors import InputError, StoreError
from dpmk.pyramid.grids.masses import COUNT, MASSES

MAX_LEVELS = 48  # so that a shift stays exact in float64
MAX_PYRAMIDS = 10_000
MAX_GRID_VALUES = 2**27
MAX_RARITY = 4

# The digests of stored grids cover these names, whichever their kind. This never changes.
_ALWAYS_IN_DIGEST = {
    "n_components": 30,
    "n_pyramids": 10,
    "n_levels": 6,
    "finest_side": "auto",
    "weights": None,
    "normalize": True,
    "standardize": False,
    "unit_length": False,
    "max_features": None,
    "seed": 0,
    "branching": 5,
    "binarize": False,
    "balance": 0.0,
}


@dataclass(frozen=True, kw_only=True)
class KernelParameters:
    """Checked parameters. A new one must default to what was done before it existed."""

    kind: ClassVar[str]
    FEWEST_PYRAMIDS: ClassVar[int] = 1
    PYRAMIDS_ARE: ClassVar[str]
    """What users of this kind call its pyramids."""

    n_pyramids: int = 10
    n_levels: int = 6
    weights: tuple[float, ...] | None = None
    normalize: bool = True
    standardize: bool = False
    unit_length: bool = False
    max_features: int | None = None
    seed: int = 0
    mass: str = COUNT
    rarity: float = 0.0
    pooling: float | str = 0.0

    def __post_init__(self) -> None:
        title = f"The number of {self.PYRAMIDS_ARE}"
        self._check_whole("n_pyramids", title, self.FEWEST_PYRAMIDS, MAX_PYRAMIDS)
        self._check_whole("n_levels", "The number of levels", 1, MAX_LEVELS)
        self._set("seed", checked_seed(self.seed))
        if self.max_features is not None:
            self._check_whole("max_features", "The cap on a set's features", 1, 2**63 - 1)
        for name in (field.name for field in fields(self) if field.type is bool):
            if getattr(self, name) not in (True, False):
                raise InputError(f"`{name}` must be True or False, not {getattr(self, name)!r}.")
            self._set(name, bool(getattr(self, name)))
        if self.weights is not None:
            self._set("weights", _checked_weights(self.weights, self.n_levels))
        if self.mass not in MASSES:
            raise InputError(f"`mass` must be one of {', '.join(MASSES)}, not {self.mass!r}.")
        self._check_between("rarity", 0, MAX_RARITY)
        if self.pooling != "auto":
            self._check_between("pooling", 0, 1)
        if self.pooling and not self.normalize:
            raise InputError("A kernel with a pooled part is always normalised. Set `pooling=0`.")

    def record(self) -> dict[str, Any]:
        """For storing. A newer parameter is left out at its default, so it changes no digest."""
        defaults = {field.name: field.default for field in fields(self)} | _ALWAYS_IN_DIGEST
        changed = {name: value for name, value in asdict(self).items() if value != defaults[name]}
        return json.loads(json.dumps({"kind": self.kind, **_ALWAYS_IN_DIGEST, **changed}))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        own = {field.name for field in fields(cls)}
        if unknown := record.keys() - own - {"kind", *_ALWAYS_IN_DIGEST}:
            raise StoreError(f"This dpmk does not know the parameter {min(unknown)}. Upgrade dpmk.")
        return cls(**{name: record[name] for name in own & record.keys()})

    def _check_whole(self, name: str, title: str, least: int, most: int) -> None:
        self._set(name, whole_number(getattr(self, name), title, least, most))

    def _check_between(self, name: str, least: float, most: float) -> None:
        value = getattr(self, name)
        if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
            raise InputError(f"`{name}` must be a number from {least} to {most}, not {value!r}.")
        self._set(name, float(value))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)  # plain types, so that the value survives JSON


def check_grid_size(n_values: int, cure: str) -> None:
    if n_values > MAX_GRID_VALUES:
        raise InputError(f"The grids would hold over {MAX_GRID_VALUES:,} values. {cure}")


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
