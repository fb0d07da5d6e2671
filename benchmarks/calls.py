"""Time the emulator's public calls on ensembles of several sizes, each in a fresh process.

    python benchmarks/calls.py [SIZE ...]

The larger ensembles repeat the cells or runs of the synthetic `quick` sandbox, so they serve for
timing only. They are stored as Zarr. Training is cut to 200 steps; the rest of its cost is the same
at any length. Times are CPU seconds.
"""

import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import tgeos

SIZES = {  # latitudes, longitudes, runs
    "quick": (37, 51, 41),
    "10x-cells": (117, 161, 41),
    "10x-runs": (37, 51, 410),
    "15-GB": (74, 102, 335),
}


def finer(ensemble, lats, lons):
    """The same maps on more cells."""
    for axis, count in (("lat", lats), ("lon", lons)):
        degrees = ensemble[axis].values
        ensemble = ensemble.isel({axis: np.arange(count) * len(degrees) // count})
        ensemble = ensemble.assign_coords({axis: np.linspace(degrees[0], degrees[-1], count)})
    return ensemble


def enlarged(lats, lons, runs):
    large = finer(tgeos.sandbox("quick").chunk(scenario=1), lats, lons)
    large = large.isel(scenario=np.arange(runs) % 41)
    large = large.assign_coords({name: large[name].compute() for name in large.coords})
    return large.assign_coords(
        lat=np.linspace(17.5, 54, lats),
        lon=np.linspace(72.5, 135.625, lons),
        scenario=["base", *(f"run {number}" for number in range(1, runs))],
    )


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def write(size, folder):
    ensemble = enlarged(*SIZES[size])
    start = time.process_time()
    tgeos.save_ensemble(ensemble, folder / "runs.zarr")
    return {"data, GB": ensemble.nbytes / 1e9, "save_ensemble": time.process_time() - start}


def use(folder):
    warnings.simplefilter("ignore", tgeos.ExtrapolationWarning)
    row = {}

    def timed(name, call, *arguments, **options):
        start = time.process_time()
        result = call(*arguments, **options)
        row[name] = time.process_time() - start
        return result

    ensemble = timed("open_ensemble", tgeos.open_ensemble, folder / "runs.zarr")
    model = timed("train", tgeos.train, ensemble, steps=200)
    row["peak memory so far, GB"] = peak_gigabytes()
    print(row, file=sys.stderr)
    cut = timed("scale", tgeos.scale, model.base_inputs, 0.7, "SO2", region="NCP")
    timed("predict", model.predict, cut)
    timed("predict, interval", model.predict, cut, interval=0.9)
    timed("gradient", model.gradient, cut, {"PM25": ensemble.population})
    timed("evaluate, 41 runs", tgeos.evaluate, model, ensemble.isel(scenario=slice(41)))
    timed("save", model.save, folder / "model.safetensors")
    timed("load", tgeos.load, folder / "model.safetensors")
    return row


def measure(size):
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        return pool.submit(write, size, Path(name)).result() | pool.submit(use, Path(name)).result()


if __name__ == "__main__":
    print("CPU seconds, on synthetic data")
    print(pd.DataFrame({size: measure(size) for size in sys.argv[1:] or SIZES}).round(3))
