"""What is known of some sets besides their features: ids, labels, and the images behind them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from dpmk.columns import as_text, position_of
from dpmk.errors import InputError
from dpmk.formats import KINDS
from dpmk.ingest.source_file import find_image
from dpmk.ingest.sources import is_of_images
from dpmk.storage.features.extraction import Extraction
from dpmk.storage.files.location import Location

Folder: TypeAlias = str | os.PathLike[str] | None


@dataclass(frozen=True, eq=False)
class Listing:
    ids: np.ndarray
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    extraction: Extraction | None = None
    location: Location | None = None
    files: np.ndarray | None = None  # of sets that were read just now

    @classmethod
    def of(cls, sets: Any) -> Self:
        """Of any sets, or of an index, or of a result's rows. Plain arrays' ids are positions."""
        ids, *others = (getattr(sets, name, None) for name in cls.__match_args__)
        return cls(np.arange(len(sets)) if ids is None else ids, *others)

    def take(self, positions: Any) -> Self:
        fields = vars(self).items()
        return replace(self, **{n: v[positions] for n, v in fields if isinstance(v, np.ndarray)})

    def position_of(self, set_id: Any) -> int:
        return position_of(self.ids, set_id, self.location or "The input")

    def label(self, position: int) -> str:
        return "" if self.labels is None else as_text(self.labels.item(position))

    def image(self, position: int, images: Folder = None) -> Path | None:
        """Ids are paths below the folders that `ingest_files` read, or else below `images`."""
        if images is not None and not os.path.isdir(images):
            raise InputError(f"There is no folder {os.fspath(images)}, which `images` names.")
        if self.files is not None:
            file = Path(self.files[position])
            return file if KINDS.get(file.suffix.lower()) == "images" else None
        record = self.extraction or {}
        own = record["sources"] if is_of_images(record) else []
        return find_image([*own, *([] if images is None else [images])], self.ids.item(position))
