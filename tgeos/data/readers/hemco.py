"""Inventories prepared for HEMCO, and HEMCO's diagnostics: fluxes named <species>_<sector>."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tgeos.data.readers import netcdf
from tgeos.data.readers.species import MOLECULES, mass_share, sector_name, species_name

UNDATED = 1900  # the year given to a field that holds in every year
# Inv* diagnostics repeat, by inventory, what Emis* holds by sector.
_NOT_A_SOURCE = re.compile(r"(?i:.*area|.*mask)$|Inv[A-Z]|Hco|Met_")
_VARIABLE = re.compile(r"(?:Emis)?(PM2_5|[^_]+)_*(.*)")
_MONTH_IN_NAME = re.compile(r"(?<!\d)((?:19|20|21)\d\d)[-_.]?(0[1-9]|1[0-2])(?:\d\d){0,3}(?!\d)")


def list_maps(
    files: list[Path], molar_masses: Mapping[str, float], only: Collection[str] = ()
) -> Iterator[dict]:
    """Each variable's time steps. `factor` turns its numbers into kg m-2 s-1."""
    for path in files:
        with netcdf.opened(path) as file:
            netcdf.axes(file)
            variables = netcdf.map_variables(file)
            names = [name for name in variables if not _NOT_A_SOURCE.match(name)]
            if not names:
                raise ValueError("it holds no emissions such as NO_power or EmisNO_Anthro.")
            timed = [name for name in names if "time" in variables[name].dimensions]
            steps = [(time, time.month) for time in netcdf.times(file)] if timed else []
            # With no time axis a field is of the month in the file's name, or else of every month.
            year, month = map(int, [*_MONTH_IN_NAME.findall(path.name), (UNDATED, 0)][0])
            fixed = [(pd.Timestamp(year, month or 1, 1), month)]
            for name in names:
                spelt, sector = _VARIABLE.findall(name)[0]
                if only and species_name(spelt) not in only:
                    continue
                if len(set(dims := variables[name].dimensions) - {"time", "lev"}) != 2:
                    raise ValueError(f"{name} is over {dims}, not time, lev, lat, lon.")
                species = species_name(spelt)
                units = {"kg/m2/s": mass_share(spelt), f"kg{species}/m2/s": 1.0}
                if species in MOLECULES:
                    units["kgC/m2/s"] = molar_masses[species] / (12.011 * MOLECULES[species][1])
                elif species[:2] in ("BC", "OC"):
                    units["kgC/m2/s"] = 1.0
                common = {
                    "path": path,
                    "variable": name,
                    "species": species,
                    "sector": sector_name(sector),
                    "mechanism": "",
                    "speciated": species in MOLECULES and species != "CH4",
                    "factor": netcdf.unit_factor(variables[name], units),
                }
                for step, (time, number) in enumerate(steps if name in timed else fixed):
                    yield common | {"step": step, "time": time, "month": number}


def read_maps(path: Path, maps: pd.DataFrame) -> Iterator[tuple[np.ndarray, netcdf.Axes]]:
    """The listed maps of one file, summed over its levels, and their grid."""
    with netcdf.opened(path) as file:
        axes = netcdf.axes(file)
        for name, step in zip(maps["variable"], maps["step"], strict=True):
            values = netcdf.read(file[name], time=step)
            if np.isnan(values).all():
                raise ValueError(f"{name} has no values in time step {step}.")
            yield np.nansum(values.reshape(-1, *values.shape[-2:]), axis=0, dtype=float), axes
