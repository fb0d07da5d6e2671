"""Conservative regridding between regular grids, on the sphere."""

from functools import lru_cache

import numpy as np
import pandas as pd
import xarray as xr
from xarray_regrid.utils import overlap

from tgeos.data.grid import Gridded, describe_grid, spacing
from tgeos.data.readers.netcdf import Axes


@lru_cache(maxsize=16)
def _shares(source: tuple[float, ...], target: tuple[float, ...], is_lat: bool) -> np.ndarray:
    """The share of each target cell that each source cell covers, as (target, source).

    xarray-regrid's accessor overlaps latitudes in degrees and fills partly covered cells, and both
    change the total. Overlaps in the sine of latitude keep it exactly.
    """

    def cells(centres: np.ndarray) -> pd.IntervalIndex:
        half = spacing(xr.DataArray(centres)) / 2
        if is_lat:  # GEOS-Chem's half cells at the poles
            centres = np.where(np.abs(centres) + half > 90.001, 90 * np.sign(centres), centres)
        if not np.allclose(np.diff(np.sort(centres)), 2 * half, rtol=0.01):
            raise ValueError(f"the {'latitudes' if is_lat else 'longitudes'} are unevenly spaced.")
        edges = np.stack([centres - half, centres + half])
        edges = np.sin(np.radians(edges.clip(-90, 90))) if is_lat else edges
        return pd.IntervalIndex.from_arrays(*edges)

    into = cells(np.array(target))
    turns = (0,) if is_lat else (-360, 0, 360)
    shared = sum(overlap(into, cells(np.array(source) + turn)) for turn in turns)
    return shared / into.length.values[:, None]


def regrid_values(values: np.ndarray, source: Axes, target: Axes) -> np.ndarray:
    """Area means of (..., lat, lon) on the target grid, with zero beyond the source grid."""
    rows = _shares(tuple(source[0].tolist()), tuple(target[0].tolist()), True)
    columns = _shares(tuple(source[1].tolist()), tuple(target[1].tolist()), False)
    if not rows.any() or not columns.any():
        raise ValueError("its grid lies wholly outside the model grid.")
    return rows @ values @ columns.T


def axes_of(like: Gridded) -> Axes:
    return like.lat.values, like.lon.values


def regrid(field: xr.DataArray, like: Gridded, cover: bool = False) -> xr.DataArray:
    """A flux or density on the grid of `like`, keeping its total over the area that both cover.

    With `cover`, as for a temperature, the field must reach every cell, and an edge cell takes the
    mean of the part that it reaches.
    """
    field, grids = field.transpose(..., "lat", "lon"), (axes_of(field), axes_of(like))
    maps = field.values.reshape(-1, *field.shape[-2:])
    values = np.array([regrid_values(one, *grids) for one in maps])
    if cover:
        reached = regrid_values(np.ones(field.shape[-2:]), *grids)
        if reached.min() < 0.01:
            raise ValueError(
                f"its grid ({describe_grid(field)}) does not cover the model grid "
                f"({describe_grid(like)})."
            )
        values /= reached
    values = values.reshape(*field.shape[:-2], *values.shape[1:]).astype(field.dtype)
    coords = field.isel(lat=0, lon=0, drop=True).coords
    result = xr.DataArray(values, coords, field.dims, field.name, field.attrs)
    return result.assign_coords(lat=like.lat.values, lon=like.lon.values)
