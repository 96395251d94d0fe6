"""Point clouds and meshes in PLY, OFF and PCD files. A set is the x, y and z of the vertices."""

from collections.abc import Iterator

import numpy as np

from dpmk.errors import InputError, import_extra
from dpmk.ingest.findings import FoundSet
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile

_AXES = ("x", "y", "z")


def read(file: SourceFile, options: Options) -> Iterator[FoundSet]:
    if file.suffix == ".pcd":
        cloud = import_extra("pypcd4", "points").PointCloud.from_path(file.path)
        points, count = cloud.numpy(_AXES), cloud.metadata.points
    else:
        kind = file.suffix[1:]
        load = getattr(import_extra(f"trimesh.exchange.{kind}", "points"), f"load_{kind}")
        with open(file.path, "rb") as stream:
            mesh = load(stream, fix_texture=False, skip_materials=True)
        points, header = mesh.get("vertices", ()), mesh.get("metadata", {}).get("_ply_raw", {})
        count = header.get("vertex", {}).get("length", len(points))
    if len(points) != count:
        raise InputError(f"it has {len(points):,} of its {count:,} points, and so is cut short.")
    yield FoundSet(file.id, np.reshape(points, (-1, 3)), columns=_AXES)
