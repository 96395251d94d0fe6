"""AnnData's .h5ad: X or another of its matrices, with a row for each cell, and obs beside it."""

from collections.abc import Iterator
from typing import Any

from dpmk.errors import import_extra
from dpmk.ingest.arrays.views import dense
from dpmk.ingest.findings import Bundle
from dpmk.ingest.options import Options
from dpmk.ingest.readers.hdf5 import checked, h5py
from dpmk.ingest.source_file import SourceFile

anndata = import_extra("anndata.io", "anndata")


def read(file: SourceFile, options: Options) -> Iterator[Bundle]:
    with h5py.File(file.path, "r") as root:
        paths = ["X", "raw/X", *(f"{g}/{n}" for g in ("obsm", "layers") for n in root.get(g, ()))]
        wanted = {options.key or "X", options.positions, options.feature_weights}
        arrays = {path: _matrix(root[path], path in wanted) for path in paths if path in root}
        key, names = options.key or "X", {}
        if key in arrays and not key.startswith("obsm/"):
            genes = anndata.read_elem(root["raw/var" if key == "raw/X" else "var"])
            names[key] = list(map(str, genes.index))
        yield Bundle(arrays, key="X", columns=_columns(root["obs"]), names=names)


def _columns(obs: Any) -> dict[str, Any]:
    """One at a time where the format allows, since the cells' names alone can fill the memory."""
    if obs.attrs.get("encoding-version") != "0.2.0":
        return dict(anndata.read_elem(obs).items())
    return {name: anndata.read_elem(obs[name]) for name in obs.attrs["column-order"]}


def _matrix(node: Any, is_wanted: bool) -> Any:
    if isinstance(node, h5py.Dataset):
        return checked(node)
    if node.attrs.get("encoding-type") == "dataframe":
        return anndata.read_elem(node).to_numpy()
    matrix = anndata.sparse_dataset(node)
    # Rows of a matrix that is stored by columns would each need a pass over the file.
    return dense(matrix.to_memory() if is_wanted and matrix.format == "csc" else matrix)
