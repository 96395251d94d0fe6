"""The header that a format-1 store would have today. Nothing is written: its members stay put."""

import operator
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash

from dpmk.columns import COLUMNS
from dpmk.errors import DamagedError
from dpmk.storage.files.arrays import (
    METADATA,
    digest_of,
    open_array,
    parsing,
    read_array,
    read_attributes,
)
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.entries import Entry, array_entry, grids_entry, layout_entry
from dpmk.storage.publishing.header import Header

_SETS_PER_PARTITION = 512  # of a model's support and of a metric's basis
_LOST: Entry = {"shape": [], "checksum": "lost"}


def upgrade(root: Location, old: Header) -> Header:
    with parsing(root / METADATA):
        new = _UPGRADES[old["kind"]](root, old)
        if new.get("finished", True) is None:
            return {**old, **new}
        if old["extraction"] is not None:
            list(old["extraction"].get("sources", []))  # a damaged record fails here, not later
        return {**old, "finished": True, "generation": digest_of(old), **new}


def _features(root: Location, old: Header) -> Header:
    if old["writing"] and not operator.index(old["writing"]["whole_sets"]):
        return {"finished": None}
    layout = layout_entry(open_array(root / "features"))
    layout["shape"] = [0, *layout["chunks"][1:]]  # a chunk holds whole features
    return {"manifest": {"features": layout}, "lineage": "format 1"}


def _result(root: Location, old: Header) -> Header:
    if old["finished"] is None:
        return {"finished": None}
    if not (plan := read_attributes(root / f"plans/{old['finished']}")):
        raise DamagedError(f"{root} has lost its plan. Compute it again with `overwrite=True`.")
    sets, shape = f"sets/{plan['sets']}", [plan["n_rows"], plan["n_columns"]]
    manifest = {"grids": grids_entry(plan["grids"]), "sets/hashes": _array(root, f"{sets}/hashes")}
    for name in {"ids", *old["columns"], *old["column_checksums"]}:
        manifest[name] = _column(root, name, shape["column" in name], old["column_checksums"][name])
    if old["kind"] == "gram":
        manifest["gram"] = {"shape": shape, "chunks": [plan["chunk"]] * 2, "dtype": "float32"}
    else:
        manifest |= _neighbours(root, old["checksum"])
    try:
        hashes, edges = (read_array(root / f"{sets}/{name}") for name in ("hashes", "edges"))
        names = [digest_of(plan["grids"], piece) for piece in np.split(hashes, edges[1:-1])]
        manifest |= _blobs(root, "signatures", [f"signatures/{name}" for name in names], edges)
    except DamagedError:
        manifest["sets/hashes"] = {**_LOST, "path": sets}
    return {
        "finished": old["finished"],
        "plan": plan,
        "lineage": plan["digest"],
        "manifest": manifest,
    }


def _column(root: Location, name: str, length: int, checksum: str) -> Entry:
    """A job that died while growing a result may have left its columns longer."""
    with suppress(DamagedError):
        values = read_array(root / name)[:length]
        is_text = values.dtype.kind == "O"
        content = "\0".join(values).encode() if is_text else values.astype(np.float64).tobytes()
        if xxhash.xxh3_64_hexdigest(content) == checksum:
            return {**array_entry(values), "may_be_longer": True}
    return _LOST


def _neighbours(root: Location, checksum: str) -> dict[str, Entry]:
    with suppress(DamagedError):
        both = {name: read_array(root / name) for name in ("neighbours", "scores")}
        if xxhash.xxh3_64_hexdigest(b"".join(a.tobytes() for a in both.values())) == checksum:
            return {name: array_entry(values) for name, values in both.items()}
    return {"neighbours": _LOST, "scores": _LOST}


def _model(root: Location, old: Header) -> Header:
    paths = [f"signatures/{number}" for number in range(old["n_partitions"])]
    manifest = _group(root, "machine", "machine") | _grids(root, "grids")
    facts = {"C": float(old["C"]), "landmarks": bool(old["landmarks"])}
    return facts | {
        "manifest": manifest | _blobs(root, "signatures", paths, _edges(old["n_support"]))
    }


def _metric(root: Location, old: Header) -> Header:
    if not old["metric"]:
        return {"finished": None}
    group = f"metrics/{old['metric']}"
    facts, manifest = _attributes(root, group)["facts"], _group(root, "metric", group)
    edges = _edges(manifest["metric/basis_hashes"]["shape"][0])
    paths = [f"{group}/basis-{number}" for number in range(len(edges) - 1)]
    manifest |= _grids(root, f"{group}/grids") | _blobs(root, "basis", paths, edges)
    return {"metric": {**facts}, "metric_digest": old["metric"], "manifest": manifest}


def _index(root: Location, old: Header) -> Header:
    if not old["version"]:
        return {"finished": None}
    group = f"versions/{old['version']}"
    metric = _attributes(root, group)["metric"]
    new = _metric(root, {"metric": metric}) if metric else {"metric": None, "manifest": {}}
    manifest = new["manifest"] | _group(root, "catalogue", group) | _grids(root, f"{group}/grids")
    for name in ("edges", "seen", "bytes"):
        del manifest[f"catalogue/{name}"]
    hashes, edges, centre = (read_array(root / group / n) for n in ("hashes", "edges", "centre"))
    for name in {f"catalogue/{name}" for name in (*COLUMNS, "sizes", "lists")} & manifest.keys():
        manifest[name]["shape"] = [len(hashes)]
    recipe = digest_of(metric or manifest["grids"]["digest"], centre)
    parts = [f"parts/{digest_of(recipe, piece)}" for piece in np.split(hashes, edges[1:-1])]
    tables = ["signatures"]
    tables += ["codes", "terms"] if len(centre) else []
    tables += ["embeddings", "seen"] if metric else []
    for table in tables:
        manifest |= _blobs(root, table, [f"{part}/{table}" for part in parts], edges)
    measured, kept = old["calibration"], ("candidates", "recall", "recall_without_copies")
    calibration = measured and {
        name: np.array(measured[name], float if "recall" in name else int).tolist() for name in kept
    }
    return {**new, "calibration": calibration, "manifest": manifest}


def _attributes(root: Location, path: str) -> dict[str, Any]:
    if (attributes := read_attributes(root / path)) is None:
        raise DamagedError(f"{root / path} is missing.")
    return attributes


def _array(root: Location, path: str) -> Entry:
    with suppress(DamagedError):
        return {**array_entry(read_array(root / path)), "path": path}
    return {**_LOST, "path": path}


def _group(root: Location, name: str, path: str) -> dict[str, Entry]:
    found = [name for name in (root / path).names() if name.isidentifier() and name != "grids"]
    members = {*_attributes(root, path)["arrays"], *found}
    return {f"{name}/{member}": _array(root, f"{path}/{member}") for member in members}


def _grids(root: Location, path: str) -> dict[str, Entry]:
    return {"grids": {"path": path, "digest": _attributes(root, path)["digest"]}}


def _edges(n_sets: int) -> np.ndarray:
    return np.append(np.arange(0, n_sets, _SETS_PER_PARTITION), n_sets)


def _blobs(root: Location, name: str, paths: list[str], edges: np.ndarray) -> dict[str, Entry]:
    stamps = [(root / f"{path}/c/0").stamp() or (4, "") for path in paths]
    described = zip(paths, stamps, np.diff(edges).tolist(), strict=True)
    return {
        f"{name}/{number}": {"path": path, "bytes": size - 4, "sets": n_sets}
        for number, (path, (size, _), n_sets) in enumerate(described)
    }


_UPGRADES = {
    "features": _features,
    "gram": _result,
    "neighbours": _result,
    "model": _model,
    "metric": _metric,
    "index": _index,
}
