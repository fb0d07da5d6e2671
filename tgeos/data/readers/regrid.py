"""Conservative regridding between regular grids, on the sphere."""

from functools import lru_cache

import numpy as np
import pandas as pd
import xarray as xr
from xarray_regrid.utils import overlap

from tgeos.data.grid import Gridded, spacing
from tgeos.data.readers.netcdf import Axes, same_axes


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


def regrid_values(
    values: np.ndarray, source: Axes, target: Axes, cover: bool = False
) -> np.ndarray:
    """Area means of (..., lat, lon) on the target grid, with zero beyond the source grid.

    With `cover`, as for a temperature, the source must reach every cell, and an edge cell takes the
    mean of the part that it reaches.
    """
    if same_axes(source, target):
        return values
    rows = _shares(tuple(source[0].tolist()), tuple(target[0].tolist()), True)
    columns = _shares(tuple(source[1].tolist()), tuple(target[1].tolist()), False)
    reached = np.outer(rows.sum(axis=1), columns.sum(axis=1))
    if (reached.min() if cover else reached.max()) < 1e-3:
        ours, theirs = (
            f"lat {y.min():g} to {y.max():g}, lon {x.min():g} to {x.max():g}"
            for y, x in (source, target)
        )
        raise ValueError(f"its grid ({ours}) does not cover the model grid ({theirs}).")
    return rows @ values @ columns.T / (reached if cover else 1)


def axes_of(like: Gridded) -> Axes:
    return like.lat.values, like.lon.values


def regrid(field: xr.DataArray, like: Gridded, cover: bool = False) -> xr.DataArray:
    """A flux or density on the grid of `like`, keeping its total over the area that both cover."""
    field = field.transpose(..., "lat", "lon")
    values = regrid_values(field.values, axes_of(field), axes_of(like), cover).astype(field.dtype)
    coords = field.isel(lat=0, lon=0, drop=True).coords
    result = xr.DataArray(values, coords, field.dims, field.name, field.attrs)
    return result.assign_coords(lat=like.lat.values, lon=like.lon.values)
