"""New sets for an index or a model, whether they come as arrays, as a store or as files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from dpmk.columns import as_column, with_blanks
from dpmk.errors import InputError
from dpmk.ingest.findings import RELEASED, FoundSet, names_option
from dpmk.ingest.options import Options
from dpmk.ingest.sources import is_of_texts
from dpmk.progress import Progress, silent
from dpmk.pyramid.sets import Sets, SetsInMemory, as_sets
from dpmk.storage.features.extraction import Extraction, check_same_extraction
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.header import kind_of

_PATHS = str | os.PathLike | Location


class Taker(Protocol):
    """What new sets are compared with: a store, or something that was made from one."""

    @property
    def extraction(self) -> Extraction | None: ...

    @property
    def location(self) -> Location | None: ...


class FileSets(SetsInMemory):
    """Sets that were read from `files`, with their `ids`, `labels` and `groups`."""

    def __init__(self, found: Sequence[FoundSet]) -> None:
        self.ids = as_column([one.id for one in found], "ids")
        self.files = np.array([one.file for one in found], object)
        self.labels = with_blanks(as_column([one.label for one in found], "labels"))
        self.groups = with_blanks(as_column([one.group for one in found], "groups"))
        super().__init__(one.features for one in found)

    def name(self, position: int) -> str:
        return f"set {self.ids.item(position)!r}"


class Texts:
    """Queries in words, for an index or a model whose sets an encoder made from texts."""

    def __init__(self, *texts: str) -> None:
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise InputError("Give one or more texts, none of them empty.")
        self.texts = texts

    def encoded(self, record: Extraction | None) -> FileSets:
        if not record or not (name := record.get("encoder")):
            raise InputError(
                "These sets were not made by an encoder, so a text cannot be compared with them."
            )
        from dpmk.ingest.encoders.batches import encode
        from dpmk.ingest.encoders.models import Encoder

        version = record["encoder_version"]
        if Encoder.find(name, version).version != version:
            raise InputError(f"The encoder in {name} has changed since it made the stored sets.")
        sets = [FoundSet(text, RELEASED, "", raw=text) for text in self.texts]
        results = encode(sets, False, Options(encoder=name, encoder_version=version))
        return FileSets([one for own in results for one in own if isinstance(one, FoundSet)])


def open_sets(
    given: Any, like: Taker | None, *, positions: bool | None = True, progress: Progress = silent
) -> Sets:
    """Files are read as the sets of `like` were, and a store must have been made in that way.

    With `positions` None, files need not have them; with False, they are not even read.
    """
    if isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype != object:
        raise InputError(
            f"Expected a sequence of sets, not one array of shape {given.shape}. Put a single set "
            "in a list."
        )
    if isinstance(given, Texts):
        return given.encoded(None if like is None else like.extraction)
    paths = [given] if isinstance(given, _PATHS) else given
    if like is not None and is_of_texts(like.extraction) and isinstance(paths, list | tuple):
        for words in (p for p in paths if isinstance(p, str) and not Location.of(p).exists()):
            raise InputError(
                f"There is no file {words!r}. If these are the words themselves, give them with "
                "a command's `text`, or in Python as dpmk.Texts(...)."
            )
    if isinstance(paths, list | tuple) and paths and all(isinstance(p, _PATHS) for p in paths):
        if len(paths) > 1 or not _is_store(Location.of(paths[0])):
            return _open_files(list(map(str, paths)), like, positions, progress)
        given = open_store(paths[0])

    if isinstance(given, FeatureStore) and like is not None:
        name = like.location or "the model"
        check_same_extraction(given.extraction, like.extraction, given.location, name)
    return as_sets(given)


def is_path(given: Any) -> bool:
    return isinstance(given, _PATHS)


def holds_sets(path: Any) -> bool:
    """Whether a path names a feature store or files, and not a result, an index or nothing."""
    kind = kind_of(location := Location.of(path))
    return kind == "features" if kind else bool(location.zarr_mark() or location.exists())


def read_like(sources: Any, like: Taker | None, positions: bool, **options: Any) -> list[FoundSet]:
    from dpmk.ingest.api import read_sets

    if like is None:
        return read_sets(sources, **options)
    if like.extraction and like.extraction.get("n_coordinates") and not positions:
        options = {"positions": "none", **options}
    return read_sets(sources, like.extraction, name=like.location or "the model", **options)


def _is_store(place: Location) -> bool:
    return bool(not place.path or place.zarr_mark() or place.address.endswith(".zarr"))


def _open_files(
    paths: list[str], like: Taker | None, positions: bool | None, progress: Progress
) -> FileSets:
    if positions is None:
        with suppress(InputError):  # which comes again, unless it was about the positions
            return FileSets(read_like(paths, like, True, progress=progress))
    try:
        return FileSets(read_like(paths, like, bool(positions), progress=progress))
    except InputError as error:
        if not names_option(error):
            raise
        model = f" with `like={str(like.location)!r}`" if like is not None and like.location else ""
        raise InputError(
            f"{error} Such options belong to `ingest_files`: run it{model}, and give what it "
            "writes as the `store` here."
        ) from error
