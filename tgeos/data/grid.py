"""Regular latitude-longitude grids."""

from typing import TypeVar

import numpy as np
import xarray as xr

Gridded = xr.Dataset | xr.DataArray
G = TypeVar("G", xr.Dataset, xr.DataArray)

EARTH_RADIUS_KM = 6371.0
TOLERANCE_DEGREES = 1e-3


def spacing(centres: xr.DataArray) -> float:
    """Degrees between cell centres. The median passes over the half cells at the poles."""
    return float(np.median(np.abs(np.diff(centres)))) if centres.size > 1 else 1.0


def wraps(like: Gridded) -> bool:
    """Whether the last longitude is the first one's neighbour."""
    return bool(np.isclose(spacing(like.lon) * like.lon.size, 360, atol=0.01))


def cell_area(like: Gridded) -> xr.DataArray:
    """Area of every cell in m², with dimensions (lat, lon)."""
    lat, half = like.lat.values.astype(float), spacing(like.lat) / 2
    north, south = (np.radians(np.clip(lat + side, -90, 90)) for side in (half, -half))
    band = (1e3 * EARTH_RADIUS_KM) ** 2 * np.radians(spacing(like.lon))
    area = np.outer(band * (np.sin(north) - np.sin(south)), np.ones(like.lon.size))
    coords = {"lat": like.lat.values, "lon": like.lon.values}
    return xr.DataArray(area, coords, ("lat", "lon"), name="area", attrs={"units": "m2"})


def describe_grid(like: Gridded) -> str:
    lat, lon = like.lat.values, like.lon.values
    return (
        f"{lat.size} × {lon.size} cells, lat {lat.min():g} to {lat.max():g}, "
        f"lon {lon.min():g} to {lon.max():g}"
    )


def match_grid(field: G, like: Gridded, name: str) -> G:
    """Put the cells of `field` in the order of `like`. Another grid is an error about `name`."""
    if not {"lat", "lon"} <= set(field.indexes):
        raise ValueError(f"{name} needs the coordinates lat and lon; it has {list(field.coords)}.")
    for axis in ("lat", "lon"):
        ours, theirs = like[axis].values, field[axis].values
        if np.array_equal(ours, theirs):
            continue
        apart = np.abs((ours[:, None] - theirs + 180) % 360 - 180)
        if ours.size != theirs.size or not apart.min(axis=1).max() < TOLERANCE_DEGREES:
            raise ValueError(
                f"{name} is on another grid ({describe_grid(field)}): "
                f"its {axis} does not match the expected grid ({describe_grid(like)})."
            )
        field = field.isel({axis: apart.argmin(axis=1)}).assign_coords({axis: ours})
    return field
