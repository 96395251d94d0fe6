"""A trained model as a Zarr group. It holds all that prediction needs, and no pickle."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from dpmk.errors import DamagedError
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.storage.files.arrays import parsing
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.publishing.publication import publishing
from dpmk.storage.publishing.published import Published
from dpmk.storage.signatures import (
    SignatureStore,
    publish_signatures,
)

KIND = "model"
_OPTIONAL_ARRAYS = ("classes", "calibration", "training_groups")
_ARRAYS = ("coefficients", "intercepts", "support_ids", "training_hashes", *_OPTIONAL_ARRAYS)
_FACTS = ("C", "landmarks", "extraction")


@dataclass(frozen=True, eq=False)
class StoredModel:
    """Scores are `K(sets, support) @ coefficients + intercepts`. A regressor has no `classes`."""

    C: float
    landmarks: bool
    """Whether the support is a sample of landmarks rather than the support vectors."""
    chosen: str
    """The name of the kernel that training settled on."""
    grids: Grids
    classes: np.ndarray | None = field(repr=False)
    support: list[Signatures] = field(repr=False)
    support_ids: np.ndarray = field(repr=False)
    coefficients: np.ndarray = field(repr=False)
    intercepts: np.ndarray = field(repr=False)
    calibration: np.ndarray | None = field(repr=False)  # a slope, then an offset for each class
    training_hashes: np.ndarray = field(repr=False)  # their fingerprints
    training_groups: np.ndarray | None = field(repr=False)
    extraction: dict[str, Any] | None = field(repr=False)
    location: Location | None = None

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """An earlier model stays until this one is whole."""
        with publishing(Location.of(path), KIND, overwrite=overwrite) as publication:
            publication.write_grids(self.grids)
            publish_signatures(publication, "signatures", self.support)
            publication.write_group("machine", {name: getattr(self, name) for name in _ARRAYS})
            publication.commit(
                kernel=self.grids.parameters.kind,
                chosen=self.chosen,
                task="regression" if self.classes is None else "classification",
                n_classes=None if self.classes is None else len(self.classes),
                n_training_sets=len(self.training_hashes),
                n_support=len(self.support_ids),
                **{name: getattr(self, name) for name in _FACTS},
            )

    @classmethod
    def read(cls, published: Published) -> Self:
        with published.reading(), parsing(published.root):
            machine: dict[str, Any] = dict.fromkeys(_OPTIONAL_ARRAYS) | published.read_group(
                "machine"
            )
            model = cls(
                grids=(grids := published.read("grids")),
                chosen=published.header.get("chosen", grids.parameters.kind),
                support=list(SignatureStore(published)),
                location=published.root,
                **machine,
                **{name: published.header[name] for name in _FACTS},
            )
            n_outputs = (
                1 if model.classes is None or len(model.classes) == 2 else len(model.classes)
            )
            shape = sum(len(part.sizes) for part in model.support), n_outputs
            if (model.coefficients.shape, model.intercepts.shape) != (shape, shape[1:]):
                raise DamagedError(f"The arrays of {published.root} do not fit each other.")
        return model
