"""Time and memory to reduce hourly output on the paper's grid: tgeos against plain xarray.

    python benchmarks/reading.py [--days 365] [--levels 47] [--folder DIR]

The files are synthetic, laid out as GEOS-Chem writes them: one a day and collection, compressed,
a chunk for each hour and level. Each reader runs in its own process, from a warm disk cache.
"""

import argparse
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from tgeos.data import read_geoschem

LAT, LON = 17.5 + 0.5 * np.arange(74), 72.5 + 0.625 * np.arange(102)
FIELDS = {
    "AerosolMass": ("PM25", "ug m-3", 40),
    "SpeciesConc": ("SpeciesConcVV_O3", "mol mol-1 dry", 4e-8),
}


def write_files(folder, days, levels):
    """Upper levels are declared but left empty: neither reader touches them."""
    rng = np.random.default_rng(0)
    for day in pd.date_range("2017-01-01", periods=days):
        for collection, (name, units, typical) in FIELDS.items():
            with netCDF4.Dataset(
                folder / f"GEOSChem.{collection}.{day:%Y%m%d}_0000z.nc4", "w"
            ) as f:
                lev = np.linspace(0.99, 0.01, levels)
                axes = {"time": 60.0 * np.arange(24), "lev": lev, "lat": LAT, "lon": LON}
                for dim, values in axes.items():
                    f.createDimension(dim, values.size)
                    f.createVariable(dim, "f8", dim)[:] = values
                f["time"].units = f"minutes since {day}"
                packing = {"zlib": True, "complevel": 1, "chunksizes": (1, 1, LAT.size, LON.size)}
                field = f.createVariable(name, "f4", tuple(axes), **packing)
                field.units = units
                field[:, 0] = typical * rng.lognormal(0, 0.5, (24, LAT.size, LON.size))


def with_tgeos(folder):
    return read_geoschem(folder, targets=["PM25", "O3"], buffer=0).compute()


def with_tgeos_and_mda8(folder):
    return read_geoschem(folder, buffer=0).compute()


def with_xarray(folder):
    """As a practised user would write it: surface chunks, no comparing, no search for NaN."""
    fields = {}
    for collection, (name, _, _) in FIELDS.items():
        files = xr.open_mfdataset(
            sorted(folder.glob(f"*{collection}*")),
            chunks={"time": 24, "lev": 1},
            combine="nested",
            concat_dim="time",
            data_vars="minimal",
            coords="minimal",
            compat="override",
            join="override",
        )
        daily = files[name].isel(lev=0, drop=True).resample(time="1D").mean(skipna=False)
        months = daily.chunk(time=xr.groupers.TimeResampler("MS")).resample(time="MS")
        mean = months.mean(skipna=False).expand_dims(quantile=[-1.0])
        order = months.quantile([0, 0.25, 0.5, 0.75, 1], skipna=False)
        fields[name] = xr.concat([mean, order], "quantile").transpose("time", ...)
    return xr.Dataset(fields).rename(SpeciesConcVV_O3="O3").compute()


def measure(reader, folder):
    wall, cpu = time.perf_counter(), time.process_time()
    result = reader(folder)
    seconds = {"wall (s)": time.perf_counter() - wall, "CPU (s)": time.process_time() - cpu}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result, seconds | {"peak (GB)": peak / (1e9 if sys.platform == "darwin" else 1e6)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=31, help="whole months; 365 needs 0.5 GB")
    parser.add_argument("--levels", type=int, default=47)
    parser.add_argument("--folder", help="where to put the files for the time being")
    options = parser.parse_args()
    folder, results, rows = Path(tempfile.mkdtemp(dir=options.folder)), {}, {}
    try:
        write_files(folder, options.days, options.levels)
        for reader in (with_xarray, with_tgeos, with_tgeos_and_mda8):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                results[reader], rows[reader.__name__] = pool.apply(measure, (reader, folder))
    finally:
        shutil.rmtree(folder)
    ours, theirs = results[with_tgeos], results[with_xarray]
    np.testing.assert_allclose(ours.PM25, theirs.PM25, rtol=1e-5)
    np.testing.assert_allclose(ours.O3, theirs.O3 * 1.962e9, rtol=1e-5)
    table = pd.DataFrame(rows).T
    table["speed-up"] = table["wall (s)"].iloc[0] / table["wall (s)"]
    print(f"{options.days} days of synthetic hourly output; the statistics agree to 1e-5.")
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
