"""Grids in a Zarr group. The arrays are stored, since NumPy does not promise its random streams."""

from dpmk.errors import DamagedError
from dpmk.pyramid.grids import Grids
from dpmk.storage.arrays import read_arrays, write_arrays
from dpmk.storage.location import Location


def write_grids(group: Location, grids: Grids) -> None:
    write_arrays(group, grids.arrays(), {**grids.attributes(), "digest": grids.digest})


def read_grids(group: Location) -> Grids:
    from dpmk.pyramid.fitting import grids_class  # loads Numba, which most readers never need

    arrays, attributes = read_arrays(group)
    try:
        digest = attributes.pop("digest")
        grids = grids_class(attributes["parameters"]["kind"]).from_parts(arrays, attributes)
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(f"The grids at {group} cannot be read: {error}") from error
    if grids.digest != digest:
        raise DamagedError(f"The grids at {group} fail their checksum.")
    return grids
