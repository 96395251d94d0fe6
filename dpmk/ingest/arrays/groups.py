"""The bundles in a tree of groups, such as HDF5's and Zarr's."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from dpmk.columns import as_text
from dpmk.errors import InputError
from dpmk.ingest.arrays.choosing import feature_key
from dpmk.ingest.findings import Bundle
from dpmk.ingest.options import Options

Members: TypeAlias = Callable[[Any], tuple[dict[str, Any], list[str]]]
"""Gives a group's arrays, and the names of its subgroups, which may be too many to hold open."""


def bundles_in(root: Any, members: Members, options: Options) -> Iterator[Bundle]:
    """Arrays at the root, as whole-slide tools write, or a group for each image, as hloc does."""
    parent, slash, name = (key := options.key or "").rpartition("/")
    if slash and hasattr(root.get(key), "shape"):
        arrays = members(root[parent] if parent else root)[0]
        yield Bundle({key if own == name else own: array for own, array in arrays.items()})
        return
    is_empty = True
    for bundle in _walk(root, "", members, options):
        is_empty = False
        yield bundle
    if is_empty:
        raise InputError("it has no array of shape (features, dimension).")


def _walk(group: Any, path: str, members: Members, options: Options) -> Iterator[Bundle]:
    arrays, subgroups = members(group)
    key = feature_key(arrays, options)
    has_matrix = any(len(array.shape) >= 2 for array in arrays.values())
    if key is not None or (has_matrix and not (options.key and subgroups)):
        yield Bundle(arrays, path, transposed=bool(path) and key == "descriptors")
    for name in subgroups if key is None else ():
        below = f"{path}/{as_text(name)}" if path else as_text(name)
        yield from _walk(group[name], below, members, options)
