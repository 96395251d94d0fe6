"""Everything that is decided before binning, as one immutable value."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import xxhash

from dpmk.errors import InputError
from dpmk.pyramid.grids.masses import Masses
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.grids.pooling import Pooling
from dpmk.pyramid.grids.preparation import Preparation
from dpmk.pyramid.grids.sample import Sample, SampleSize
from dpmk.pyramid.grids.scaling import choose_scaling
from dpmk.pyramid.sets import Sets, check_dimension

MAX_SET_SIZE = 2**23 - 1  # a count shares 32 bits with its set's number
_OPTIONAL_PARTS = {"masses": Masses, "pooling": Pooling}


@dataclass(frozen=True, eq=False, repr=False)
class Grids(ABC):
    """A fitted kernel: the bins that features fall in, and what a match in each is worth.

    Take it from a kernel's `grids_` or a result's `grids`, and give it to a kernel as `grids=`.
    Each kind of kernel has a subclass, whose further fields must be arrays, numbers or None.
    """

    SAMPLE_SIZE: ClassVar[SampleSize]
    USES_POSITIONS: ClassVar[bool] = False
    """Whether `fit` gets them."""

    parameters: KernelParameters
    preparation: Preparation
    dimension: int
    weights: np.ndarray
    _: KW_ONLY  # these are left out of the digest where they are None
    masses: Masses | None = None
    pooling: Pooling | None = None
    weight_step: float | None = None
    """Set if the features have weights. For counts, they are rounded to multiples of this."""

    def __post_init__(self) -> None:
        for array in self.arrays().values():
            array.flags.writeable = False

    @classmethod
    @abstractmethod
    def fit(cls, parameters: Any, preparation: Preparation, sample: Sample, n_threads: int) -> Self:
        """Choose grids from a sample of prepared features. The threads must change nothing."""

    @abstractmethod
    def bin_keys(self, features: np.ndarray) -> tuple[np.ndarray, int]:
        """Name each prepared feature's bin in each pyramid, at each level but the top one.

        Gives uint64 keys (pyramids, levels - 1, at least len(features)), finest level first, and
        the first row too large to bin or else -1. Bins must nest: features that share a key share
        all coarser ones. A feature's keys must not depend on the other features or on the CPU.
        """

    def column_scaling(
        self, sample: Sample, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """For the pooled part. Grids that have chosen one already give that."""
        return choose_scaling(sample, rng)

    def misfit(self, fresh: Self, keys_under: Callable[["Grids"], np.ndarray]) -> str | None:
        """How these grids do far worse than `fresh` ones on a sample of features, if they do."""
        return None

    @property
    def n_coordinates(self) -> int:
        """Of the positions that decide a bin. `bin_keys` gets them as `places_of` gives them."""
        return 0

    @property
    def mass_unit(self) -> float:
        """What a mass of 1 in a signature stands for."""
        return 1 / self.masses.scale if self.masses else self.weight_step or 1.0

    @property
    def most_mass(self) -> int:
        """That a set may have at one level of one pyramid."""
        return min(MAX_SET_SIZE, (2**31 - 1) // self.n_pyramids)

    @property
    def n_pyramids(self) -> int:
        return max(self.parameters.n_pyramids, 1)

    @property
    def n_levels(self) -> int:
        return len(self.weights)

    @cached_property
    def level_values(self) -> np.ndarray:
        """What one unit of a level's intersection adds to a pyramid's kernel."""
        return self.weights - np.append(self.weights[1:], 0)

    def capped_sizes(self, sizes: np.ndarray) -> np.ndarray:
        cap = self.parameters.max_features
        return sizes if cap is None else np.minimum(sizes, cap)

    def most_entries(self, sizes: np.ndarray) -> np.ndarray:
        """That the signature of a set of each size can have."""
        return self.capped_sizes(sizes) * self.n_segments

    def check_sets(self, sets: Sets) -> None:
        """Refuse sets that these grids cannot take, without reading any."""
        if not sets.sizes.any():
            return
        name = sets.name(int(np.argmax(sets.sizes > 0)))
        check_dimension(sets.dimension, self.dimension, name)
        if self.n_coordinates not in (0, sets.n_coordinates):
            raise InputError(
                f"The kernel uses {self.n_coordinates}-D positions, and {name} has none such. Give "
                "them, as a store or a dpmk.FeatureSet can."
            )
        if sets.is_weighted != bool(self.weight_step):
            own, other = ("has", "without") if sets.is_weighted else ("has no", "with")
            raise InputError(
                f"{name} {own} weights, but the kernel was fitted to sets {other} them."
            )
        if self.capped_sizes(sets.sizes).max() > (limit := self.most_mass):
            largest = int(np.argmax(sets.sizes))
            raise InputError(
                f"{sets.name(largest)} has {sets.sizes[largest]:,} features; the limit is "
                f"{limit:,}. Sample large sets with `max_features`."
            )

    @property
    def n_segments(self) -> int:
        """A segment is one level of one pyramid. The top level needs none."""
        return self.n_pyramids * (self.n_levels - 1)

    def with_normalize(self, normalize: bool) -> Self:
        return replace(self, parameters=replace(self.parameters, normalize=normalize))

    def arrays(self) -> dict[str, np.ndarray]:
        return {n: v for n, v in self._fields().items() if isinstance(v, np.ndarray)}

    def attributes(self) -> dict[str, Any]:
        """All that is not in `arrays`, ready for JSON."""
        rest = {n: v for n, v in self._fields().items() if not isinstance(v, np.ndarray)}
        return {**rest, "parameters": self.parameters.record()}

    @classmethod
    def from_parts(cls, parameters: KernelParameters, parts: Mapping[str, Any]) -> Self:
        own = {name: value for name, value in parts.items() if name != "parameters"}
        preparation = Preparation(*(own.pop(name) for name in vars(Preparation())))
        for name, kind in _OPTIONAL_PARTS.items():
            if any(key.startswith(f"{name}_") for key in own):
                own[name] = kind(*(own.pop(f"{name}_{field.name}") for field in fields(kind)))
        return cls(parameters, preparation, **own)

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128(json.dumps(self.attributes(), sort_keys=True).encode())
        for name, array in sorted(self.arrays().items()):
            digest.update(f"{name}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()

    def _fields(self) -> dict[str, Any]:
        own: dict[str, Any] = {name: getattr(self, name) for name in self.__match_args__}
        del own["parameters"]
        for name in _OPTIONAL_PARTS:
            if part := getattr(self, name):
                own |= {f"{name}_{field.name}": getattr(part, field.name) for field in fields(part)}
        if self.weight_step:
            own["weight_step"] = self.weight_step
        return {**vars(own.pop("preparation")), **own}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_parts, (self.parameters, self._fields())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grids) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return (
            f"<Grids {self.digest[:8]}: {self.parameters.kind}, {self.n_pyramids} pyramids of "
            f"{self.n_levels} levels, dimension {self.dimension}>"
        )
