"""A job as the user asked for it, and how it differs from what an output already holds."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dpmk.errors import StoreError
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.parameters import KernelParameters
from dpmk.storage.features import FeatureStore
from dpmk.storage.journal import Plan, fingerprint
from dpmk.storage.location import Location
from dpmk.storage.result import Result


@dataclass(frozen=True)
class Request:
    store: FeatureStore
    out: Location
    kernel: KernelParameters | Grids
    against: Result | None
    top_k: int | None
    tile_size: int | None
    overwrite: bool

    @property
    def kind(self) -> str:
        return "neighbours" if self.top_k else "gram"

    @property
    def n_columns(self) -> int:
        return len(self.against or self.store)

    def plan(self, number: int, grids: Grids, hashes: np.ndarray, chunk: int) -> Plan:
        return Plan(
            number=number,
            parameters=_as_json(grids.parameters),
            grids=grids.digest,
            sets=fingerprint(grids.digest, hashes),
            against=self.against.plan.sets if self.against else None,
            n_rows=len(self.store),
            n_columns=self.n_columns,
            chunk=chunk,
            top_k=self.top_k,
        )

    def check_continues(self, earlier: Plan) -> None:
        """Refuse to mix this job with an earlier one that differs in more than appended sets."""
        given = self.kernel if isinstance(self.kernel, Grids) else None
        parameters = given.parameters if given else self.kernel
        now = {**_as_json(parameters), "top_k": self.top_k}
        before = {**earlier.parameters, "top_k": earlier.top_k}
        if (self.against.plan.sets if self.against else None) != earlier.against:
            raise self.conflict("the sets to compare against have changed")
        if changes := [
            f"{_flag(name)} was {_shown(before.get(name))} and is now {_shown(now[name])}"
            for name in now
            if now[name] != before.get(name)
        ]:
            raise self.conflict("; ".join(changes))
        if given and given.digest != earlier.grids:
            raise self.conflict("the grids have changed")
        if len(self.store) < earlier.n_rows:
            raise self.conflict(
                f"the store had {earlier.n_rows} sets and now has {len(self.store)}"
            )

    @property
    def cure(self) -> str:
        """The way out when the output cannot be continued."""
        if self.out.path:
            return "Pass --overwrite to replace it, or choose another --out."
        return "An object store cannot swap it safely, so choose a new --out."

    def conflict(self, change: str) -> StoreError:
        return StoreError(f"{self.out} holds another job: {change}. {self.cure}")


def _flag(parameter: str) -> str:
    name = {"kind": "kernel", "n_pyramids": "projections"}.get(parameter, parameter)
    return "--" + name.removeprefix("n_").replace("_", "-")


def _shown(value: Any) -> Any:
    return "unset" if value is None else value


def _as_json(parameters: Any) -> dict[str, Any]:
    return {**asdict(parameters), "weights": parameters.weights and list(parameters.weights)}
