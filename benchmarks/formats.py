"""Sources in the formats of other fields, and each one's plainest read through its own library."""

from importlib import import_module
from pathlib import Path

import numpy as np

FORMATS = {
    "safetensors": ("sets.safetensors", []),
    "pt": ("pt", []),
    "h5ad": ("cells.h5ad", ["--id-column", "donor"]),
    "arrow": ("sets.arrow", ["--id-column", "id"]),
    "spark": ("spark.parquet", ["--id-column", "id"]),
    "fcs": ("fcs", []),
    "ply": ("ply", []),
    "off": ("off", []),
    "pcd": ("pcd", []),
    "fvecs": ("fvecs", []),
    "arff": ("bags.arff", []),
}
VALUE_BYTES = {"safetensors": 2, "spark": 8, "arff": 100, "off": 100}
"""Slow parsers count for more, so that they get fewer values."""
_SETS_IN_A_FILE = 32


def make(kind: str, path: Path, sets: np.ndarray) -> None:
    rows, owners = sets.reshape(-1, sets.shape[2]), np.arange(len(sets)).repeat(sets.shape[1])
    if kind == "safetensors":
        tensors = sets.astype(import_module("ml_dtypes").bfloat16)
        import_module("safetensors.numpy").save_file(
            {str(n): t for n, t in enumerate(tensors)}, path
        )
    elif kind == "h5ad":
        cells = import_module("anndata").AnnData(rows, {"donor": (owners // 16).astype(str)})
        cells.write_h5ad(path)
    elif kind in ("arrow", "spark"):
        _make_table(kind, path, rows, owners)
    elif kind == "arff":
        columns = "".join(f"@attribute f{n} numeric\n" for n in range(rows.shape[1]))
        bags = ("\\n".join(",".join(map(str, row)) for row in bag) for bag in sets)
        data = "".join(f'"{bag}",1\n' for bag in bags)
        head = f"@relation r\n@attribute bag relational\n{columns}@end bag\n@attribute class {{1}}"
        path.write_text(f"{head}\n@data\n{data}")
    else:
        path.mkdir()
        for number, own in enumerate(np.split(rows, len(sets) // _SETS_IN_A_FILE)):
            _make_file(kind, path / f"{number}.{kind}", own)


def _make_table(kind: str, path: Path, rows: np.ndarray, owners: np.ndarray) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    if kind == "spark":
        nothing = pa.nulls(len(rows), pa.int32()), pa.nulls(len(rows), pa.list_(pa.int32()))
        fields = np.ones(len(rows), np.int8), *nothing, vectors.cast(pa.list_(pa.float64()))
        vectors = pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])
        return parquet.write_table(pa.table({"id": owners, "features": vectors}), path, 1 << 16)
    sets = pa.ListArray.from_arrays(np.append(0, np.bincount(owners).cumsum()), vectors)
    table = pa.table({"id": np.unique(owners), "features": sets})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 100)


def _make_file(kind: str, path: Path, rows: np.ndarray) -> None:
    points = rows.ravel()[: rows.size // 3 * 3].reshape(-1, 3)
    if kind == "pt":
        torch = import_module("torch")
        torch.save(torch.from_numpy(rows.copy()), path)
    elif kind == "fcs":
        with path.open("wb") as file:
            import_module("flowio").create_fcs(file, rows.ravel(), [f"c{n}" for n in range(16)])
    elif kind == "fvecs":
        np.insert(rows.view(np.int32), 0, rows.shape[1], axis=1).tofile(path)
    elif kind == "pcd":
        module = import_module("pypcd4")
        module.PointCloud.from_xyz_points(points).save(path, module.Encoding.BINARY)
    elif kind == "off":
        np.savetxt(
            path, points, "%.6f", header=f"OFF\n{len(points)} 1 0", footer="3 0 1 2", comments=""
        )
    else:
        import_module("trimesh").PointCloud(points).export(path)


def bare_read(kind: str, path: Path) -> np.ndarray:
    if path.is_dir():
        return np.concatenate([_read_file(kind, file) for file in path.iterdir()])
    if kind == "safetensors":
        import_module("ml_dtypes")
        tensors = import_module("safetensors.numpy").load_file(path)
        return np.concatenate([tensor.astype(np.float32) for tensor in tensors.values()])
    if kind == "h5ad":
        return import_module("anndata").read_h5ad(path).X
    if kind == "arff":
        bags = import_module("scipy.io.arff").loadarff(path)[0]["bag"]
        return np.concatenate([bag.view(float).reshape(len(bag), -1) for bag in bags])
    if kind == "arrow":
        column = import_module("pyarrow").ipc.open_stream(path).read_all()["features"]
        parts = [chunk.flatten() for chunk in column.chunks]
    else:
        column = import_module("pyarrow.parquet").ParquetFile(path).read()["features"]
        parts = [chunk.field("values") for chunk in column.chunks]
    return np.concatenate([part.flatten().to_numpy().reshape(len(part), -1) for part in parts])


def _read_file(kind: str, path: Path) -> np.ndarray:
    if kind == "pt":
        return import_module("torch").load(path, weights_only=True).numpy()
    if kind == "fcs":
        return import_module("flowio").FlowData(str(path)).as_array().astype(np.float32)
    if kind == "fvecs":
        values = np.fromfile(path, np.int32)
        return values.reshape(-1, values[0] + 1)[:, 1:].view(np.float32)
    if kind == "pcd":
        return import_module("pypcd4").PointCloud.from_path(path).numpy(("x", "y", "z"))
    with path.open("rb") as file:
        return getattr(import_module(f"trimesh.exchange.{kind}"), f"load_{kind}")(file)["vertices"]
