"""Surface fields that are spread over many files, as lazy time series, days and months."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import dask
import dask.array
import dask.bag
import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from dask.tokenize import tokenize

from tgeos.data.readers import netcdf

T = TypeVar("T")
MIN_DAYS = 25
HOUR, DAY, MONTH = 60, 1440, 28 * 1440  # minutes; steps of MONTH or more are monthly
Wanted = Mapping[str, tuple[str, Mapping[str, float]]]  # name in a file: our name, known units
Date = date | str | None
_COLLECTION = re.compile(r"(?<=GEOSChem\.)\w+|(?<=\.)(A1|A3\w+|I3|(tavg|inst)\w+)(?=\.)")
_VALUES_PER_CHUNK = 4_000_000


class Part(NamedTuple):
    """What one file holds of one variable."""

    path: Path
    variable: str
    factor: float
    level: dict[str, int]
    times: pd.DatetimeIndex
    axes: netcdf.Axes
    snapshots: bool
    lone_step: int  # the period that a time stamp stands for if it is the only one


def surface_series(
    files: Sequence[Path], wanted: Wanted, start: Date = None, end: Date = None
) -> dict[str, xr.DataArray]:
    """Check the files' headers; return each wanted variable, lazy, over (time, lat, lon).

    Steps from `start` up to `end` are kept. The attribute `step` is their spacing in minutes.
    """
    collections = defaultdict(list)
    for path in files:
        match = _COLLECTION.search(path.name)
        collections[match[0] if match else ""].append(path)
    scan, series = partial(_scan, wanted=wanted), defaultdict(list)
    for collection, paths in collections.items():
        if collection and not scan(paths[0]) and not scan(paths[-1]):
            continue
        parts = defaultdict(list)
        for found in compute(dask.bag.from_sequence(paths, partition_size=32).map(scan)):
            for name, part in found.items():
                parts[name].append(part)
        for name in parts:
            series[name].append(_join(parts[name], start, end))
    # Where collections repeat a variable, the one with most months serves, and then the finest.
    return {
        name: max(found, key=lambda s: (s.indexes["time"].to_period("M").nunique(), -s.step))
        for name, found in series.items()
    }


def compute(lazy: T) -> T:
    """Compute on the user's cluster or scheduler, if there is one, and else in this thread.

    netCDF serves one thread at a time, and threads that outlive an error can crash it.
    """
    return dask.compute(lazy, scheduler=dask.config.get("scheduler", None) or "sync")[0]


def _scan(path: Path, wanted: Wanted) -> dict[str, Part]:
    with netcdf.opened(path) as file:
        axes = netcdf.axes(file)
        if not (names := [name for name in wanted if name in file.variables]):
            return {}
        times = netcdf.times(file)
        lone_step = _lone_step(file, path, times[0]) if times.size == 1 else DAY
        parts = {}
        for name in reversed(names):  # so that the first of two names for one thing wins
            variable, (ours, units) = file[name], wanted[name]
            factor, level = netcdf.unit_factor(variable, units), _surface(file, variable)
            snapshots = getattr(variable, "averaging_method", "") == "instantaneous"
            parts[ours] = Part(path, name, factor, level, times, axes, snapshots, lone_step)
        return parts


def _lone_step(file: netCDF4.Dataset, path: Path, time: pd.Timestamp) -> int:
    """A single time step is a monthly mean if it opens a month that the run completed."""
    month = time.replace(day=1, hour=0, minute=0)
    stop = pd.Timestamp(getattr(file, "simulation_end_date_and_time", "2200-01-01").rstrip("z"))
    opens_month = time.day == 1 or f"{month:%Y%m%d}" in path.name
    return MONTH if opens_month and (stop - month).days >= 28 else DAY


def _surface(file: netCDF4.Dataset, variable: netCDF4.Variable) -> dict[str, int]:
    """The index of the lowest level. GEOS-Chem counts levels up, GES DISC counts them down."""
    if "time" not in variable.dimensions or variable.ndim != 3 + ("lev" in variable.dimensions):
        raise ValueError(f"{variable.name} is over {variable.dimensions}, not time, lev, lat, lon.")
    if "lev" not in variable.dimensions or "lev" not in file.variables:
        return {"lev": 0}
    lev, levels = file["lev"], netcdf.coordinate(file["lev"])
    if getattr(lev, "units", "") == "hPa" and getattr(lev, "positive", "") == "down":
        raise ValueError(f"{variable.name} is on pressure levels; use a model-level file (_Nv).")
    is_sigma = levels.min() > 0 and levels.max() < 1
    down = is_sigma or getattr(lev, "positive", "") == "down"
    return {"lev": int(levels.argmax()) if down else 0}


def _join(parts: list[Part], start: Date, end: Date) -> xr.DataArray:
    first, chunks, owners = parts[0], [], []
    stamps: list[np.ndarray] = []
    begin, stop = np.datetime64(start or "1800"), np.datetime64(end or "2200")
    for part in sorted(parts, key=lambda part: part.times.values[0]):
        kept = np.flatnonzero((part.times.values >= begin) & (part.times.values < stop))
        if not kept.size:
            continue
        first = first if stamps else part
        if not netcdf.same_axes(part.axes, first.axes):
            raise ValueError(f"{part.path} is on another grid than {first.path}.")
        size = max(1, _VALUES_PER_CHUNK // (part.axes[0].size * part.axes[1].size))
        chunks += [(part, kept[at : at + size]) for at in range(0, kept.size, size)]
        stamps.append(part.times.values[kept])
        owners += [part.path] * kept.size
    if not stamps:
        raise ValueError(f"{first.path.parent} has no {first.variable} between `start` and `end`.")
    time = pd.DatetimeIndex(np.concatenate(stamps))
    if not time.is_unique:
        twice = time[time.duplicated()][0]
        one, other = np.array(owners)[time == twice][:2]
        raise ValueError(f"The time {twice} is a duplicate: it is in both {one} and {other}.")
    gaps = np.diff(time.sort_values()) // np.timedelta64(1, "m")
    step = min(int(gaps.min()), MONTH) if gaps.size else first.lone_step
    if (step < MONTH and DAY % step) or (step >= DAY and first.snapshots):
        raise ValueError(
            f"{first.path}: {first.variable} is {'a snapshot' if first.snapshots else 'a mean'} "
            f"every {step / HOUR:g} hours; expected several steps a day, daily or monthly means."
        )
    lat, lon = first.axes
    name = f"surface-{tokenize(first.variable, time.values, file_states(sorted(set(owners))))}"
    graph = {(name, i, 0, 0): (partial(_load, *chunk),) for i, chunk in enumerate(chunks)}
    sizes = (tuple(steps.size for _, steps in chunks), (lat.size,), (lon.size,))
    data = dask.array.Array(graph, name, sizes, meta=np.empty((0, 0, 0), np.float32))
    attrs = {"step": step, "where": f"{first.path.parent}: {first.variable}"}
    series = xr.DataArray(data, {"time": time, "lat": lat, "lon": lon}, attrs=attrs)
    unsorted = [dim for dim, index in series.indexes.items() if not index.is_monotonic_increasing]
    return series.sortby(unsorted) if unsorted else series


def _load(part: Part, steps: np.ndarray) -> np.ndarray:
    with netcdf.opened(part.path) as file:
        span = slice(steps[0], steps[-1] + 1)
        values = netcdf.read(file[part.variable], time=span, **part.level)
        values = values if len(values) == steps.size else values[steps - steps[0]]
        if not (filled := np.isfinite(values).any(axis=(1, 2))).all():
            raise ValueError(f"{part.variable} has no values at {part.times[steps[~filled][0]]}.")
    return np.multiply(values, part.factor, out=values).astype(np.float32, copy=False)


def file_states(files: Sequence[Path]) -> list[tuple[str, int, int]]:
    """Something that changes whenever one of the files does."""
    with netcdf.naming("A link is broken"):
        return [(str(path), (s := path.stat()).st_size, s.st_mtime_ns) for path in files]


def by_day(series: xr.DataArray, reduce: Callable = np.mean, utc_offset: float = 0) -> xr.DataArray:
    """Reduce each complete day's steps by `reduce(days, axis=1)`. Longer means pass through."""
    if series.step >= DAY:
        period = "M" if series.step == MONTH else "D"
        return series.assign_coords(time=series.indexes["time"].to_period(period).to_timestamp())
    days = (series.indexes["time"] + pd.Timedelta(hours=utc_offset)).floor("D")
    count = DAY // series.step
    whole = np.flatnonzero(days.value_counts()[days] == count)
    touched = days.unique().to_period("M").value_counts()  # a run's ends may touch one more day
    if (lost := touched[touched > 1].index.difference(days[whole].to_period("M"))).size:
        raise ValueError(f"{series.attrs['where']} has steps in {lost[0]}, but no whole day.")
    if not whole.size:
        raise ValueError(f"{series.attrs['where']} covers no whole day.")
    gapless = whole[-1] - whole[0] + 1 == whole.size
    steps = series.data[slice(whole[0], whole[-1] + 1) if gapless else whole]
    grid = steps.shape[1:]
    steps = steps.rechunk((count * max(1, _VALUES_PER_CHUNK // steps[:count].size), *grid))
    data = steps.map_blocks(
        lambda block: reduce(block.reshape(-1, count, *grid), axis=1),
        chunks=(tuple(size // count for size in steps.chunks[0]), *grid),
        meta=steps._meta,
    )
    coords = {"time": days[whole[::count]], "lat": series.lat.values, "lon": series.lon.values}
    return xr.DataArray(data, coords, attrs=series.attrs)


def expected_months(found: Iterable[int]) -> list[int]:
    """Months that lie far apart are a choice; one that lacks between its neighbours is a loss.

    >>> expected_months([1, 4, 7]), expected_months([1, 3])
    ([1, 4, 7], [1, 2, 3])
    """
    held = {int(month) for month in found} - {0}
    return sorted(held | {month + 1 for month in held if month + 2 in held})


def split_months(
    daily: Mapping[str, xr.DataArray], min_days: int, months: Sequence[int] | None
) -> tuple[dict[str, list[xr.DataArray]], xr.Coordinates]:
    """Each variable's days, month by month, and the coordinates `month` and `year`."""
    periods = {name: days.indexes["time"].to_period("M") for name, days in daily.items()}
    where = next(iter(daily.values())).attrs["where"]
    held = sorted({p for index in periods.values() for p in index.unique()}, key=lambda p: p.month)
    held = [period for period in held if months is None or period.month in months]
    numbers = [period.month for period in held]
    if missing := sorted(set(months or expected_months(numbers)) - set(numbers)):
        raise ValueError(f"{where} lacks the month {missing[0]}. Add it, or list the `months`.")
    if twice := [str(period) for period in held if numbers.count(period.month) > 1]:
        raise ValueError(
            f"{where} covers a month in more than one year ({', '.join(sorted(twice))}). "
            "Set `start` to leave out the spin-up, or `end`."
        )
    split: dict[str, list[xr.DataArray]] = {name: [] for name in daily}
    for name, days in daily.items():
        for period in held:
            at, length = np.flatnonzero(periods[name] == period), period.days_in_month
            count = at.size * (length if days.step == MONTH else 1)
            found = f"{days.attrs['where']} has {count} whole days in {period}"
            if count < max(1, min(min_days, length)):
                raise ValueError(f"{found}; `min_days` is {min_days}. Are files missing?")
            # A run that starts at midnight UTC always lacks a part of its first local day.
            if count < length - days.attrs.get("spare_days", 0):
                warnings.warn(f"{found}, of {length}.", stacklevel=3)
            split[name].append(days.isel(time=slice(at[0], at[-1] + 1)))
    return split, xr.Coordinates({"month": numbers, "year": ("month", [p.year for p in held])})
