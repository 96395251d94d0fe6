"""A learned metric in a Zarr group: plain arrays, and the signatures of its basis."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from dpmk.errors import StoreError
from dpmk.pyramid.grids import Grids
from dpmk.pyramid.signatures import Signatures
from dpmk.storage import arrays
from dpmk.storage.claim import sole_writer
from dpmk.storage.grids import read_grids, write_grids
from dpmk.storage.location import Location
from dpmk.storage.signatures import read_signatures, write_signatures

KIND, FOLDER = "metric", "metrics"


@dataclass(frozen=True)
class MetricRecord:
    grids: Grids
    basis: list[Signatures]
    values: dict[str, np.ndarray]
    facts: dict[str, Any]

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128(self.grids.digest.encode())
        for _, values in sorted(self.values.items()):
            digest.update(repr(values.tolist()).encode() if values.ndim == 1 else values.tobytes())
        return digest.hexdigest()


def write_record(root: Location, record: MetricRecord) -> None:
    """Add a metric to a store, beside any other. Its header then names the one that counts."""
    group = root / f"{FOLDER}/{record.digest}"
    arrays.write_group(root / FOLDER)
    write_grids(group / "grids", record.grids)
    for number, part in enumerate(record.basis):
        write_signatures(group / f"basis-{number}", part)
    arrays.write_arrays(group, record.values, {"n_parts": len(record.basis), "facts": record.facts})


def read_record(root: Location, digest: str) -> MetricRecord:
    group = root / f"{FOLDER}/{digest}"
    values, attributes = arrays.read_arrays(group)
    basis = [read_signatures(group / f"basis-{number}") for number in range(attributes["n_parts"])]
    return MetricRecord(read_grids(group / "grids"), basis, values, attributes["facts"])


def check_metric_output(root: Location, overwrite: bool) -> None:
    exists = arrays.check_output(root, [KIND], [FOLDER])
    if exists and not overwrite and arrays.require_header(root, KIND)["metric"]:
        raise StoreError(f"{root} holds a metric already. Replace it with --overwrite.")


def write_metric(root: Location, record: MetricRecord, overwrite: bool) -> None:
    """An earlier metric stays whole until the header names the new one."""
    with sole_writer(root):
        check_metric_output(root, overwrite)
        if not arrays.read_header(root):
            arrays.write_header(root, KIND, state="unfinished", metric=None)
        write_record(root, record)
        arrays.write_header(root, KIND, state="finished", metric=record.digest, **record.facts)
        keep_only(root / FOLDER, [record.digest])


def read_metric(root: Location) -> MetricRecord:
    if not (digest := arrays.require_header(root, KIND)["metric"]):
        raise StoreError(f"{root} is unfinished. Run its `dpmk learn` again.")
    return read_record(root, digest)


def keep_only(group: Location, names: Collection[str | None]) -> None:
    for name in set(group.names()) - {arrays.METADATA, *names}:
        (group / name).remove()
