"""Single files of maps that go with the runs: population, provinces and scale factors."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import xarray as xr

from tgeos.data.grid import Gridded, cell_area, spacing
from tgeos.data.labels import choose
from tgeos.data.readers import netcdf
from tgeos.data.readers.regrid import regrid
from tgeos.data.sources import family

_GPW_YEARS = np.arange(2000, 2021, 5)  # the first five layers of GPW v4's `raster`


def _one_map(path: Path, name: str, year: int | None = None) -> xr.DataArray:
    """The variable called `name`, or else the file's only map."""
    with netcdf.opened(path) as file:
        (lat, lon), found = netcdf.axes(file), netcdf.map_variables(file)
        if name not in found and len(found) != 1:
            raise ValueError(f"expected one map, or one named `{name}`; it holds {list(found)}.")
        variable = found[name] if name in found else found.popitem()[1]
        layer = int(np.abs(_GPW_YEARS - (year or 0)).argmin())
        values = variable[:] if variable.dtype is str else netcdf.read(variable, raster=layer)
        if values.size != lat.size * lon.size:
            raise ValueError(f"{variable.name} is over {variable.dimensions}; expected one map.")
        attrs = {k: v for k, v in vars(variable).items() if k.startswith(("units", "flag_"))}
        return xr.DataArray(values.reshape(lat.size, -1), {"lat": lat, "lon": lon}, attrs=attrs)


def read_population(path: Path, like: Gridded, year: int) -> xr.DataArray:
    """People in each cell, from a map of counts or, if its units say so, of people per km²."""
    people = _one_map(path, "population", year).fillna(0)
    with netcdf.naming(path):
        if people.min() < 0:
            raise ValueError("some cells are negative. Mark missing values with `_FillValue`.")
        per_km2 = any(word in people.attrs.get("units", "").lower() for word in ("km", "kilomet"))
        counts = regrid(people / (1e6 if per_km2 else cell_area(people)), like) * cell_area(like)
    return counts.drop_attrs().assign_attrs(units="people")


def read_provinces(path: Path, like: Gridded) -> xr.DataArray:
    """The name or code at each cell's centre."""
    found, middle = _one_map(path, "province"), like.lon.values.mean()
    found = found.assign_coords(lon=(found.lon - middle + 180) % 360 - 180 + middle)
    for axis in ("lat", "lon"):
        reach = 0.501 * spacing(found.sortby(axis)[axis])
        found = found.sortby(axis).reindex(
            {axis: like[axis].values}, method="nearest", tolerance=reach
        )
    return found.fillna("" if found.dtype == object else 0)


def apply_factor_file(emissions: xr.DataArray, path: Path) -> xr.DataArray:
    """Multiply by a file's maps, each named for a source, a species or a family of species."""
    with netcdf.opened(path) as file:
        coords = dict(zip(("lat", "lon"), netcdf.axes(file), strict=True))
        variables = netcdf.map_variables(file)
        maps = {name: netcdf.read(variable) for name, variable in variables.items()}
        monthly = len(file.dimensions.get("time", ())) > 1
        months = netcdf.times(file).month.tolist() if monthly else []
        for variable in variables.values():
            netcdf.unit_factor(variable, {"1": 1, "unitless": 1, "none": 1, "": 1})
    emissions, meanings = emissions.copy(), defaultdict(list)
    for source in emissions.source.values:
        species, _, sector = source.partition("_")
        for name in {source, species, family(species), f"{family(species)}_{sector}"}:
            meanings[name].append(source)
    with netcdf.naming(path):
        if not maps:
            raise ValueError("it holds no map of factors, such as NO_power.")
        for name, values in maps.items():
            if not (np.isfinite(values) & (values >= 0)).all():
                raise ValueError(f"{name} is negative or missing in some cells.")
            layers = values.reshape(-1, *values.shape[-2:])
            factor = regrid(xr.DataArray(layers, coords, ("month", *coords)), emissions, cover=True)
            if len(layers) == 1:
                factor = factor.squeeze("month")
            elif all(months.count(month) == 1 for month in emissions.month.values):
                factor = factor.assign_coords(month=months).sel(month=emissions.month.values)
            else:
                raise ValueError(f"{name} needs one map, or one for each month of the runs.")
            chosen = meanings[choose("source or species", name, meanings)]
            emissions.loc[{"source": chosen}] *= factor
    return emissions
