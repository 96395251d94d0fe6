"""HDF5: arrays at the root, as whole-slide tools write, or a group for each image, as hloc does."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dpmk.columns import as_text
from dpmk.errors import InputError, import_extra
from dpmk.ingest.arrays.bundle import feature_key, read_bundle
from dpmk.ingest.arrays.npy import MOST_COMPRESSION
from dpmk.ingest.findings import BATCH_BYTES, Bad, Finding, check_claim
from dpmk.ingest.options import Options
from dpmk.ingest.sources import SourceFile
from dpmk.storage.features.layouts import natural_order

h5py = import_extra("h5py", "hdf5")


def read(file: SourceFile, options: Options) -> Iterator[Finding]:
    is_empty = True
    with h5py.File(file.path, "r") as root:
        if options.key and "/" in options.key and isinstance(root.get(options.key), h5py.Dataset):
            group = root[options.key].parent
            options = replace(options, key=options.key.rpartition("/")[2])
            yield from read_bundle(_members(group)[0], file.id, options)
            return
        for finding in _walk(root, "", file, options):
            is_empty = False
            yield finding
    if is_empty:
        raise InputError("it has no array of shape (features, dimension).")


def _walk(group: Any, path: str, file: SourceFile, options: Options) -> Iterator[Finding]:
    arrays, subgroups = _members(group)
    key = feature_key(arrays, options)
    has_matrix = any(len(array.shape) >= 2 for array in arrays.values())
    if key is not None or (has_matrix and not (options.key and subgroups)):
        is_hloc = bool(path) and key == "descriptors"
        try:
            yield from read_bundle(arrays, path or file.id, options, bool(path), is_hloc)
        except InputError as error:
            yield Bad(f"in group {path!r}, {error}" if path else str(error))
    if key is None:
        for name in subgroups:
            below = f"{path}/{as_text(name)}" if path else as_text(name)
            yield from _walk(group[name], below, file, options)


def _members(group: Any) -> tuple[dict[str, Any], list[str]]:
    """A group's arrays, and the names of its subgroups, of which there may be too many to hold."""
    arrays, subgroups = {}, []
    for name in sorted(group, key=natural_order):
        if isinstance(member := group[name], h5py.Group):
            subgroups.append(name)
        elif isinstance(member, h5py.Dataset) and member.shape is not None:
            check_dataset(member)
            arrays[name] = member
    return arrays, subgroups


def check_dataset(dataset: Any) -> None:
    """HDF5 reads what was never written as zeros, however large."""
    n_bytes, stored = dataset.size * dataset.dtype.itemsize, dataset.id.get_storage_size()
    if n_bytes > BATCH_BYTES and not dataset.is_virtual:
        check_claim(n_bytes, stored * MOST_COMPRESSION, f"array {dataset.name!r}")
