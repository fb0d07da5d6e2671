"""Emissions added up, without counting anything twice."""

import calendar

import numpy as np
import xarray as xr

from tgeos.data.grid import cell_area
from tgeos.data.sources import NO2_PER_NO, family


def family_emissions(emissions: xr.DataArray) -> xr.DataArray:
    """Fluxes by precursor `family` instead of by source, with NOx counted as NO2.

    PM is PM2.5: of the particle species, which overlap, only the one nearest to it is counted.
    """
    families = np.array([family(name) for name in emissions.species.values])
    species = np.char.upper(emissions.species.values.astype(str))
    particles = next((names for names in (["PM25"], ["PM10"]) if names[0] in species), ["BC", "OC"])
    weight = np.where(species == "NO", NO2_PER_NO, (families != "PM") | np.isin(species, particles))
    names = list(dict.fromkeys(families.tolist()))
    members = (weight * (families == np.array(names)[:, None])).astype(emissions.dtype)
    matrix = xr.DataArray(members, {"family": names}, ("family", "source"))
    dims = ["family" if dim == "source" else dim for dim in emissions.dims]
    return xr.dot(matrix, emissions, dim="source").transpose(*dims).assign_attrs(emissions.attrs)


def days_in(month: xr.DataArray) -> xr.DataArray:
    """Days in each month of a common year. Month 0 is the whole year."""
    days = [365, *(calendar.monthrange(2017, number)[1] for number in range(1, 13))]
    return month.copy(data=np.take(days, month.values.astype(int)))


def tonnes(flux: xr.DataArray) -> xr.DataArray:
    """A flux in kg m-2 s-1 as tonnes in each cell and month."""
    per_flux = cell_area(flux) * days_in(flux.month) * 86400 / 1000
    return (flux * per_flux.astype(flux.dtype)).drop_attrs(deep=False).assign_attrs(units="t")
