"""Point clouds and meshes in PLY, OFF and PCD files. A set is the x, y and z of the vertices."""

from collections.abc import Iterator

import numpy as np

from dpmk.errors import import_extra
from dpmk.ingest.findings import FoundSet
from dpmk.ingest.options import Options
from dpmk.ingest.sources import SourceFile

_AXES = ("x", "y", "z")


def read(file: SourceFile, options: Options) -> Iterator[FoundSet]:
    if file.suffix == ".pcd":
        points = import_extra("pypcd4", "points").PointCloud.from_path(file.path).numpy(_AXES)
    else:
        kind = file.suffix[1:]
        load = getattr(import_extra(f"trimesh.exchange.{kind}", "points"), f"load_{kind}")
        with open(file.path, "rb") as stream:
            points = load(stream, fix_texture=False, skip_materials=True).get("vertices", ())
    yield FoundSet(file.id, np.reshape(points, (-1, 3)), columns=_AXES)
