"""Time the emulator's public calls on ensembles of several sizes, each in a fresh process.

    python benchmarks/calls.py [SIZE ...]

The larger ensembles repeat the cells or runs of the synthetic `quick` sandbox, so they serve for
timing only. Training is cut to 200 steps; the rest of its cost is the same at any length.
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
    "paper-2x-runs": (74, 102, 82),
}


def enlarged(lats, lons, runs):
    small = tgeos.sandbox("quick")
    picks = {"lat": np.arange(lats) * 37 // lats, "lon": np.arange(lons) * 51 // lons}
    large = small.isel(picks).isel(scenario=np.arange(runs) % 41)
    return large.assign_coords(
        lat=np.linspace(17.5, 54, lats),
        lon=np.linspace(72.5, 135.625, lons),
        scenario=["base", *(f"run {number}" for number in range(1, runs))],
    )


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def write(size, folder):
    ensemble = enlarged(*SIZES[size])
    start = time.perf_counter()
    tgeos.save_ensemble(ensemble, folder / "runs.nc")
    return {"data, GB": ensemble.nbytes / 1e9, "save_ensemble": time.perf_counter() - start}


def use(folder):
    warnings.simplefilter("ignore", tgeos.ExtrapolationWarning)
    row = {}

    def timed(name, call, *arguments, **options):
        start = time.perf_counter()
        result = call(*arguments, **options)
        row[name] = time.perf_counter() - start
        return result

    ensemble = timed("open_ensemble", tgeos.open_ensemble, folder / "runs.nc")
    model = timed("train", tgeos.train, ensemble, steps=200)
    row["memory beyond the data, GB"] = peak_gigabytes() - ensemble.nbytes / 1e9
    cut = timed("scale", tgeos.scale, ensemble.emissions[0], 0.7, "SO2", region="NCP")
    timed("predict", model.predict, cut)
    timed("predict, interval", model.predict, cut, interval=0.9)
    timed("gradient", model.gradient, cut, {"PM25": ensemble.population})
    timed("evaluate", tgeos.evaluate, model, ensemble)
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
    print("Seconds, on synthetic data")
    print(pd.DataFrame({size: measure(size) for size in sys.argv[1:] or SIZES}).round(3))
