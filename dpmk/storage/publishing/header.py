"""The header, which marks a store as dpmk's own. It is one file, so writing it is the commit."""

import json
from typing import Any, NamedTuple, TypeAlias

from dpmk.columns import COLUMNS
from dpmk.errors import DamagedError, StoreError
from dpmk.pyramid.feature_set import EXTRAS
from dpmk.storage.files.arrays import METADATA, digest_of, group_metadata, read_attributes
from dpmk.storage.files.location import Location

FORMAT_VERSION = 2
DRAFTS = ".dpmk-drafts"

Header: TypeAlias = dict[str, Any]


class Kind(NamedTuple):
    members: tuple[str, ...]
    """What such a store may hold. dpmk never deletes anything else."""
    to_finish: str
    to_mend: str


_JOB = Kind(
    (
        *("gram", "neighbours", "scores", *COLUMNS, *(f"column_{name}" for name in COLUMNS)),
        *("grids", "signatures", "means", "sets", "candidates", "spares", "plans", "progress"),
    ),
    "Run its `compute_gram` again to resume.",
    "Run its `compute_gram` again to mend it.",
)
STORE_KINDS = {
    "features": Kind(
        ("features", "features.narrow", "offsets", "ledger", *EXTRAS, *COLUMNS),
        "If `ingest_files` was cut off, run it again with `append=True`.",
        "Write it again with `overwrite=True`.",
    ),
    "gram": _JOB,
    "neighbours": _JOB,
    "model": Kind(
        ("grids", "signatures", "machine"),
        "Save the model again.",
        "Save the model again with `overwrite=True`.",
    ),
    "metric": Kind(
        ("grids", "signatures", "metric", "metrics"),
        "Run its `learn_metric` again.",
        "Run its `learn_metric` again with `overwrite=True`.",
    ),
    "index": Kind(
        ("grids", "signatures", "catalogue", "parts", "metric", "metrics", "versions"),
        "Run its `build_index` again to resume.",
        "Run its `build_index` again with `overwrite=True`.",
    ),
}


def header_metadata(root: Location, header: Header) -> bytes:
    """The root's metadata with this header. Attributes that the user gave the store are kept."""
    fields = json.loads(json.dumps({**header, "format": FORMAT_VERSION}))
    signed = {**fields, "checksum": digest_of(fields)}
    return group_metadata({**(read_attributes(root) or {}), "dpmk": signed})


def write_header(root: Location, header: Header) -> None:
    (root / METADATA).write(header_metadata(root, header))


def kind_of(root: Location) -> str | None:
    """What the header says that a store is, even if the rest of it is damaged."""
    header = (read_attributes(root) or {}).get("dpmk")
    return str(header.get("kind")) if isinstance(header, dict) else None


def read_header(root: Location) -> Header | None:
    """The header as it is stored, in any format, or None where dpmk wrote none."""
    if (header := (read_attributes(root) or {}).get("dpmk")) is None:
        return None
    fields = dict(header) if isinstance(header, dict) else {}
    version = fields.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StoreError(
            f"{root} has format {version}, but this dpmk reads up to format {FORMAT_VERSION}. "
            "Upgrade dpmk."
        )
    checksum = fields.pop("checksum", None) if version != 1 else None
    is_sound = "manifest" not in fields if version == 1 else checksum == digest_of(fields)
    if not is_sound or str(fields.get("kind")) not in STORE_KINDS:
        raise DamagedError(f"The header of {root} is damaged. Replace it with `overwrite=True`.")
    return fields


def a_store(*kinds: str) -> str:
    return f"{'an' if kinds[0].startswith('i') else 'a'} {' or '.join(kinds)} store"
