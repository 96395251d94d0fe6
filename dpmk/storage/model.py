"""A trained model as a Zarr group. It holds all that prediction needs, and no pickle."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from dpmk.errors import StoreError
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.signatures import Signatures
from dpmk.storage import arrays
from dpmk.storage.claim import replacement_for, sole_writer
from dpmk.storage.grids import read_grids, write_grids
from dpmk.storage.location import Location, PathLike
from dpmk.storage.signatures import read_signatures, write_signatures

KIND = "model"
_MEMBERS = ("grids", "signatures", "machine")
_ARRAYS = ("coefficients", "intercepts", "classes", "support_ids", "training_hashes")


@dataclass(frozen=True, eq=False)
class StoredModel:
    """Scores are `K(sets, support) @ coefficients + intercepts`. A regressor has no `classes`."""

    C: float
    landmarks: bool
    """Whether the support is a sample of landmarks rather than the support vectors."""
    grids: Grids
    classes: np.ndarray | None = field(repr=False)
    support: list[Signatures] = field(repr=False)
    support_ids: np.ndarray = field(repr=False)
    coefficients: np.ndarray = field(repr=False)
    intercepts: np.ndarray = field(repr=False)
    training_hashes: np.ndarray = field(repr=False)
    extraction: dict[str, Any] | None = field(repr=False)
    location: Location | None = None

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """An earlier model stays until this one is whole."""
        root = Location.of(path)
        check_model_output(root, overwrite)
        with sole_writer(root):
            if check_model_output(root, overwrite) or root.path:
                with replacement_for(root) as draft:
                    self._write(draft)
            else:
                self._write(root)

    def _write(self, root: Location) -> None:
        write_grids(root / "grids", self.grids)
        for number, part in enumerate(self.support):
            write_signatures(root / f"signatures/{number}", part)
        arrays.write_group(root / "signatures")
        machine = {name: getattr(self, name) for name in _ARRAYS}
        arrays.write_arrays(
            root / "machine", {name: a for name, a in machine.items() if a is not None}, {}
        )
        arrays.write_header(
            root,
            KIND,
            kernel=self.grids.parameters.kind,
            task="regression" if self.classes is None else "classification",
            n_classes=None if self.classes is None else len(self.classes),
            n_training_sets=len(self.training_hashes),
            n_support=len(self.support_ids),
            n_partitions=len(self.support),
            landmarks=self.landmarks,
            C=self.C,
            extraction=self.extraction,
        )

    @classmethod
    def open(cls, path: PathLike) -> Self:
        root = Location.of(path)
        header = arrays.require_header(root, KIND)
        parts = [root / f"signatures/{number}" for number in range(header["n_partitions"])]
        machine: dict[str, Any] = {"classes": None, **arrays.read_arrays(root / "machine")[0]}
        return cls(
            grids=read_grids(root / "grids"),
            support=[read_signatures(part) for part in parts],
            location=root,
            **machine,
            **{name: header[name] for name in ("C", "landmarks", "extraction")},
        )


def check_model_output(path: PathLike, overwrite: bool) -> bool:
    """Whether a model is there to replace. Refuses a place that cannot take one."""
    root = Location.of(path)
    if root.path and any((folder / arrays.METADATA).exists() for folder in root.path.parents):
        raise StoreError(f"{root} lies in another Zarr store. Choose another path.")
    if (exists := arrays.check_output(root, (KIND,), _MEMBERS)) and not overwrite:
        raise StoreError(f"{root} holds a model. Pass --overwrite to replace it.")
    return exists
