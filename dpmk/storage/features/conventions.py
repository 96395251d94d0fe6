"""What an array's attributes say of its values, as netCDF, HDF5 and xarray write them."""

import base64
from typing import Any

import numpy as np

DECLARED_FILLS = ("_FillValue", "missing_value")


def fill_values(array: Any) -> list[float]:
    """Those that stand for no data. Zarr's own counts too, unless it is 0, the default."""
    attributes = getattr(array, "attrs", {})
    given = [attributes.get(name) for name in DECLARED_FILLS]
    given.append(getattr(array, "fill_value", None) or None)
    # xarray writes a float's bytes in base64.
    found = [np.frombuffer(base64.b64decode(v), "<f8") if isinstance(v, str) else v for v in given]
    values = np.concatenate([[], *(np.ravel(one) for one in found if one is not None)])
    return np.unique(values[~np.isnan(values)]).tolist()


def scaling_of(array: Any) -> tuple[Any, Any] | None:
    attributes = getattr(array, "attrs", {})
    factor, offset = (
        np.array(attributes.get(n, v), float) for n, v in [("scale_factor", 1), ("add_offset", 0)]
    )
    return None if (factor == 1).all() and (offset == 0).all() else (factor, offset)
