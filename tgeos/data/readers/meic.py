"""MEIC and DPEC downloads: one grid of tonnes for each year, month, sector and species."""

import calendar
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from tgeos.data.grid import cell_area
from tgeos.data.readers import netcdf
from tgeos.data.readers.species import MOLECULES, mass_share, sector_name, species_name

NAME = re.compile(
    r"(?:.*_)?(?P<year>\d{4})_+(?P<month>0?\d|1[0-2])_+(?P<sector>[a-z]+)_+"
    r"(?:(?P<mechanism>CB\w\w?|SAPRC\d+|RADM2|RACM2?)_+)?(?P<species>[\w.]+)",
    re.IGNORECASE,
)


def list_maps(files: list[Path], molar_masses: Mapping[str, float]) -> Iterator[dict]:
    """What each file holds, from its name. `factor` turns its numbers into kg/s."""
    twins = {path.with_suffix("") for path in files if path.suffix.lower() != ".asc"}
    for path in files:
        if not (name := NAME.fullmatch(path.stem)):
            raise ValueError(f"{path}: expected a name such as 2017_01_power_NOx.nc.")
        if path.suffix.lower() == ".asc" and path.with_suffix("") in twins:
            continue
        year, month, species = int(name["year"]), int(name["month"]), species_name(name["species"])
        days = calendar.monthrange(year, month)[1] if month else 365 + calendar.isleap(year)
        in_moles = species != "VOC" and bool(name["mechanism"] or species in MOLECULES)
        # 10⁶ mol of 1 g/mol are a tonne.
        tonnes = molar_masses.get(species, np.nan) if in_moles else mass_share(name["species"])
        yield {
            "path": path,
            "species": species,
            "sector": sector_name(name["sector"]),
            "time": pd.Timestamp(year, month or 1, 1),
            "month": month,
            "mechanism": (name["mechanism"] or "").upper(),
            "speciated": in_moles,
            "factor": 1e3 * tonnes / (days * 86400),
        }


def read_maps(path: Path, maps: pd.DataFrame) -> Iterator[tuple[np.ndarray, netcdf.Axes]]:
    """The file's one map, per m² and with south first, and its grid."""
    values, shape, corner, step, nodata = (
        _ascii(path) if path.suffix.lower() == ".asc" else _netcdf(path)
    )
    if values.size != shape[0] * shape[1]:
        raise ValueError(
            f"{path} holds {values.size} values where its header says {shape[0]} × {shape[1]}. "
            "Is it truncated?"
        )
    lat, lon = ((corner[i] + step[i] * (np.arange(shape[i]) + 0.5)).round(8) for i in (0, 1))
    if np.abs(lat).max() > 90:
        raise ValueError(f"{path} is not on a latitude-longitude grid.")
    values = np.where(np.isclose(values, nodata), 0, values).reshape(shape)[::-1]
    yield values / cell_area(xr.Dataset(coords={"lat": lat, "lon": lon})).values, (lat, lon)


def _ascii(path: Path) -> tuple:
    with netcdf.naming(f"{path} is not an ESRI ASCII grid"):
        words, header = path.read_text(encoding="utf-8-sig").lower().split(), {}
        while len(words) > 1 and words[0].startswith(("nc", "nr", "xll", "yll", "cell", "nodata")):
            header[words[0]], words = float(words[1]), words[2:]
        try:
            step, shape = header["cellsize"], (int(header["nrows"]), int(header["ncols"]))
            corner = [
                header[f"{a}llcenter"] - step / 2
                if f"{a}llcenter" in header
                else header[f"{a}llcorner"]
                for a in "yx"
            ]
        except KeyError as key:
            raise ValueError(f"its header lacks {key}.") from None
        return (
            np.array(words, float),
            shape,
            corner,
            (step, step),
            header.get("nodata_value", -9999),
        )


def _netcdf(path: Path) -> tuple:
    with netcdf.opened(path) as file:
        if missing := {"x_range", "y_range", "dimension", "z"} - set(file.variables):
            raise ValueError(f"MEIC's variables {', '.join(sorted(missing))} are missing.")
        shape = tuple(int(count) for count in file["dimension"][::-1])
        edges = np.array([file["y_range"][:], file["x_range"][:]], float)
        values = np.ma.filled(file["z"][:].astype(float), 0).ravel()
        nodata = float(getattr(file["z"], "nodata_value", -9999))
        return values, shape, edges.min(axis=1), np.ptp(edges, axis=1) / shape, nodata
