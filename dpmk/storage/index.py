"""An index in a Zarr group. Nothing is changed in place, so a killed job harms nothing.

`parts` holds what is known of each partition, named by its content. `versions` holds the lists that
join parts into an index, and the root's header names the version that counts.
"""

import uuid
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from dpmk.errors import DamagedError, StoreError
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.signatures import Signatures
from dpmk.storage import arrays, metric
from dpmk.storage.grids import read_grids, write_grids
from dpmk.storage.journal import Part, fingerprint
from dpmk.storage.location import Location
from dpmk.storage.metric import MetricRecord, keep_only
from dpmk.storage.signatures import read_signatures, write_signatures

KIND = "index"
FOLDERS = ("parts", "versions", metric.FOLDER)
CURE = "Build the index again with --overwrite, or open it again if it was just replaced."


@dataclass(frozen=True)
class Recipe:
    """All that decides what is stored for a set. Appended sets get the same."""

    grids: Grids
    centre: np.ndarray  # the mean projection on each hyperplane; empty if there is no hashing
    metric: MetricRecord | None

    @property
    def n_bits(self) -> int:
        return len(self.centre)

    @cached_property
    def digest(self) -> str:
        source = self.metric.digest if self.metric else self.grids.digest
        return xxhash.xxh3_128_hexdigest(source.encode() + self.centre.tobytes())


@dataclass
class Catalogue:
    """One version of an index. `columns` has the lists of each set, and the codes' filing."""

    root: Location
    recipe: Recipe
    edges: np.ndarray
    columns: dict[str, np.ndarray]
    facts: dict[str, Any]
    version: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __len__(self) -> int:
        return int(self.edges[-1])

    @cached_property
    def parts(self) -> list[Part]:
        hashes = self.columns["hashes"]
        return [
            Part(range(start, stop), fingerprint(self.recipe.digest, hashes[start:stop]))
            for start, stop in pairwise(self.edges.tolist())
        ]

    def folder(self, part: Part) -> Location:
        return self.root / f"parts/{part.name}"

    def signatures(self, part: Part) -> Signatures:
        try:
            return read_signatures(self.folder(part) / "signatures")
        except DamagedError as error:
            raise DamagedError(f"{error} {CURE}") from error

    def read(self, parts: list[Part], name: str, dtype: Any) -> np.ndarray:
        """One of the parts' tables, which have a row for each set."""
        try:
            tables = [read_bytes(self.folder(part) / name).view(dtype) for part in parts]
        except DamagedError as error:
            raise DamagedError(f"{error} {CURE}") from error
        return np.concatenate(tables).reshape(sum(len(part.sets) for part in parts), -1)


def write_bytes(array: Location, values: np.ndarray) -> None:
    """An array of one chunk, which is read without Zarr's cost of a few milliseconds."""
    arrays.write_chunk(array / "c/0", values)
    shape = (values.nbytes,)
    arrays.write_raw_metadata(array, shape=shape, chunks=shape, dtype=np.uint8)


def read_bytes(array: Location) -> np.ndarray:
    return arrays.read_chunk(array / "c/0", np.uint8)


def write_part(folder: Location, signatures: Signatures, tables: dict[str, np.ndarray]) -> None:
    write_signatures(folder / "signatures", signatures)
    for name, values in tables.items():
        write_bytes(folder / name, values)
    arrays.write_group(folder, {"members": ["signatures", *tables]})


def is_whole_part(folder: Location) -> bool:
    try:
        members = (arrays.read_attributes(folder) or {}).get("members", [])
        for name in members:
            arrays.open_array(folder / name)
            read_bytes(folder / name)
    except DamagedError:
        return False
    return bool(members)


def start_index(root: Location) -> None:
    """Mark the output as dpmk's own, before anything else is put in it."""
    if not arrays.read_header(root):
        arrays.write_header(root, KIND, state="unfinished", version=None)
    for folder in ("parts", "versions"):
        arrays.write_group(root / folder)


def commit(catalogue: Catalogue) -> None:
    """Make this version the one that counts, and then drop what only others needed."""
    root, recipe, facts = catalogue.root, catalogue.recipe, catalogue.facts
    group = root / f"versions/{catalogue.version}"
    digest = recipe.metric.digest if recipe.metric else None
    if recipe.metric:
        metric.write_record(root, recipe.metric)
    write_grids(group / "grids", recipe.grids)
    values = {"edges": catalogue.edges, "centre": recipe.centre, **catalogue.columns}
    arrays.write_arrays(group, values, {"metric": digest})
    arrays.write_header(root, KIND, state="finished", version=catalogue.version, **facts)
    keep_only(root / "versions", [catalogue.version])
    keep_only(root / "parts", [part.name for part in catalogue.parts])
    keep_only(root / metric.FOLDER, [digest])


def read_catalogue(root: Location) -> Catalogue:
    facts = arrays.require_header(root, KIND)
    if not (version := facts.pop("version", None)):
        raise StoreError(f"{root} is unfinished. Run its `dpmk index` again to resume.")
    group = root / f"versions/{version}"
    try:
        columns, attributes = arrays.read_arrays(group)
        grids = read_grids(group / "grids")
        record = metric.read_record(root, attributes["metric"]) if attributes["metric"] else None
    except DamagedError as error:
        raise DamagedError(f"{error} {CURE}") from error
    recipe, edges = Recipe(grids, columns.pop("centre"), record), columns.pop("edges")
    facts = {name: facts[name] for name in facts if name not in ("kind", "format", "state")}
    return Catalogue(root, recipe, edges, columns, facts, version)
