"""HDF5 files, netCDF-4 among them."""

from collections.abc import Iterator
from typing import Any

from dpmk.errors import import_extra
from dpmk.ingest.arrays.groups import bundles_in
from dpmk.ingest.arrays.npy import MOST_COMPRESSION
from dpmk.ingest.findings import BATCH_BYTES, Bundle, check_claim
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.storage.features.layouts import natural_order

h5py = import_extra("h5py", "hdf5")


def read(file: SourceFile, options: Options) -> Iterator[Bundle]:
    with h5py.File(file.path, "r") as root:
        yield from bundles_in(root, _members, options)


def _members(group: Any) -> tuple[dict[str, Any], list[str]]:
    arrays, subgroups = {}, []
    for name in sorted(group, key=natural_order):
        if isinstance(member := group[name], h5py.Group):
            subgroups.append(name)
        elif isinstance(member, h5py.Dataset) and member.shape is not None:
            arrays[name] = checked(member)
    return arrays, subgroups


def checked(dataset: Any) -> Any:
    """HDF5 reads what was never written as zeros, however large."""
    n_bytes, stored = dataset.size * dataset.dtype.itemsize, dataset.id.get_storage_size()
    if n_bytes > BATCH_BYTES and not dataset.is_virtual:
        check_claim(n_bytes, stored * MOST_COMPRESSION, f"array {dataset.name!r}")
    return dataset
