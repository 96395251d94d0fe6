"""Zarr arrays and groups that other tools wrote."""

from collections.abc import Iterator
from typing import Any

import zarr

from dpmk.ingest.arrays.groups import bundles_in
from dpmk.ingest.arrays.views import UNNAMED
from dpmk.ingest.findings import Bundle
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.storage.features.layouts import natural_order


def read(file: SourceFile, options: Options) -> Iterator[Bundle]:
    if isinstance(root := zarr.open(file.path, mode="r"), zarr.Array):
        yield Bundle({UNNAMED: root})
    else:
        yield from bundles_in(root, _members, options)


def _members(group: Any) -> tuple[dict[str, Any], list[str]]:
    arrays = dict(sorted(group.arrays(), key=lambda pair: natural_order(pair[0])))
    return arrays, sorted(group.group_keys(), key=natural_order)
